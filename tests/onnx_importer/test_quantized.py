"""What ONNX Runtime's quantizer makes of one small network, in each of its forms."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from hybrid.compiler.simplify import simplify
from hybrid.graph import Quantization
from hybrid.importers import import_model
from tests.support.onnx_models import assert_agrees, checked, is_native, model_of, normal, operators

INPUTS = {"x": (1, 3, 8, 8)}
NETWORK = """
    a = Conv<pads=[1, 1, 1, 1]>(x, w1, b1)  r = Relu(a)  s = Sigmoid(r)  m = Mul(r, s)
    p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(m)  c = Conv(p, w2)  l = LeakyRelu(c)  t = Add(l, p)
    j = Concat<axis=1>(t, p)  v = AveragePool<kernel_shape=[2, 2]>(j)  g = GlobalAveragePool(v)  f = Flatten(g)
    d = Gemm<transB=1>(f, w3, b3)  y = MatMul(d, w4)
"""


def saved(model, path):
    onnx.save(onnx.shape_inference.infer_shapes(model), path)
    return path


@pytest.fixture
def source(tmp_path):
    weights = {"w1": normal(6, 3, 3, 3) / 4, "w2": normal(6, 6, 1, 1), "w3": normal(5, 12), "w4": normal(5, 4)}
    return saved(model_of(NETWORK, INPUTS, b1=normal(6), b3=normal(5), **weights), tmp_path / "float.onnx")


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"x": normal(*INPUTS["x"], seed=seed)} for seed in range(4))

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("form", "activations", "weights"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QInt8),
    ],
)
def test_a_statically_quantized_model_runs_in_integers_throughout(source, form, activations, weights, per_channel):
    path = source.with_name("int8.onnx")
    options = {"activation_type": activations, "weight_type": weights, "per_channel": per_channel}
    quantization.quantize_static(source, path, Samples(), form, **options)
    # Three steps of the result, whose 255 steps span at most twice its largest magnitude.
    graph = assert_agrees(onnx.load(path), INPUTS, tolerance=3 * 2 / 255)
    assert [node.precision for node in graph.nodes] == ["int8"] * (len(graph.nodes) - 1) + ["fp32"]


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantized_model_has_plain_convolutions(source, per_channel):
    path = source.with_name("dynamic.onnx")
    quantization.quantize_dynamic(source, path, per_channel=per_channel, weight_type=QuantType.QUInt8)
    graph = assert_agrees(onnx.load(path), INPUTS, tolerance=1e-4)
    assert is_native(graph)
    assert [name for name in operators(graph) if name in ("conv", "dense")] == ["conv", "conv", "dense", "dense"]


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantized_lstm_runs_in_float(tmp_path, per_channel):
    inputs, weights = {"x": (4, 1, 3)}, {"w": normal(1, 8, 3) / 2, "r": normal(1, 8, 2) / 2}
    source = saved(model_of("y = LSTM<hidden_size=2>(x, w, r)", inputs, **weights), tmp_path / "lstm.onnx")
    quantization.quantize_dynamic(source, tmp_path / "dynamic.onnx", per_channel=per_channel)
    model = onnx.load(tmp_path / "dynamic.onnx")
    assert model.graph.node[0].op_type == "DynamicQuantizeLSTM"
    assert operators(assert_agrees(model, inputs, tolerance=1e-2)) == ["dense", "lstm"]


def test_a_bias_that_fills_int32_does_not_keep_its_convolution_in_float():
    body = """
        q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)  w = DequantizeLinear<axis=0>(wq, ws)
        c = Conv(a, w, b)  y = QuantizeLinear(c, s, z)
    """
    constants = {"wq": np.full((2, 3, 1, 1), 100, np.int8), "ws": [0.003, 1e-9], "b": [0.1, 2.0]}
    graph = checked(body, INPUTS, s=0.05, z=np.int8(0), tolerance=0.011, **constants)
    assert all(node.precision == "int8" for node in graph.nodes)


def test_integer_arithmetic_on_quantized_values_ignores_their_scale():
    checked("q = QuantizeLinear(x, s, z) y = Add(q, q)", INPUTS, s=0.1, z=np.int8(3), tolerance=0)


def test_values_can_be_dequantized_with_another_scale():
    checked("q = QuantizeLinear(x, s) y = DequantizeLinear(q, t)", INPUTS, s=0.1, t=0.3)


def test_activations_can_have_a_scale_for_each_channel():
    body = "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)"
    assert is_native(checked(body, INPUTS, s=[0.01, 0.1, 0.5], z=np.array([1, -2, 3], np.int8)))


def test_an_integer_input_takes_the_scale_with_which_it_is_read():
    model = model_of("y = DequantizeLinear(x, s, z)", {"x": np.zeros(4, np.uint8)}, s=0.5, z=np.uint8(7))
    assert simplify(import_model(model)).inputs[0].quantization == Quantization(0.5, 7)
