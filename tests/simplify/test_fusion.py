"""What is folded and recognised, and what must not be. ONNX Runtime judges every result."""

import itertools
import math

import numpy as np
import pytest

from tests.support.onnx_models import checked, normal, operators

IMAGE = {"x": (1, 4, 6, 6)}
ROWS = {"x": (2, 3, 8)}
NUMBERS = {
    "zero": 0.0, "half": 0.5, "one": 1.0, "two": 2.0, "three": 3.0, "six": 6.0, "sixth": 1 / 6, "epsilon": 1e-5,
    "root": math.sqrt(2), "slope": math.sqrt(2 / math.pi), "cubic": 0.044715,
}  # fmt: skip
CONVOLUTION = {"w": normal(4, 4, 3, 3), "c": normal(4, 1, 1), **NUMBERS}
NORM = """
    m = ReduceMean<axes=[-1]>(x)  d = Sub(x, m)  s = Pow(d, two)  v = ReduceMean<axes=[-1]>(s)
    e = Add(v, epsilon)  r = Sqrt(e)
"""

SPELLINGS = [
    ("silu", "s = Sigmoid(x) y = Mul(s, x)"),
    ("hard_swish", "a = Add(x, three) c = Clip(a, zero, six) m = Mul(x, c) y = Div(m, six)"),
    ("hard_swish", "a = Add(three, x) c = Clip(a, zero, six) m = Mul(c, sixth) y = Mul(x, m)"),
    ("hard_swish", "s = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, s)"),
    ("hard_sigmoid", "a = Add(x, three) c = Clip(a, zero, six) y = Div(c, six)"),
    ("gelu", "d = Div(x, root) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)"),
    ("gelu", "h = Mul(x, half) d = Div(x, root) e = Erf(d) a = Add(one, e) y = Mul(h, a)"),
    (
        "gelu_tanh",
        "p = Pow(x, three) q = Mul(cubic, p) s = Add(x, q) u = Mul(s, slope) "
        "t = Tanh(u) a = Add(t, one) h = Mul(half, x) y = Mul(h, a)",
    ),
    ("layer_norm", f"{NORM} n = Div(d, r) k = Mul(n, gamma) y = Add(k, gamma)"),
    ("layer_norm", f"{NORM} i = Reciprocal(r) again = Sub(x, m) y = Mul(i, again)"),
    (
        "layer_norm",
        f"{NORM} i = Reciprocal(r) f = Mul(i, gamma) a = Mul(x, f) b = Mul(m, f) c = Sub(two, b) y = Add(a, c)",
    ),
]


@pytest.mark.parametrize(("name", "body"), SPELLINGS)
def test_a_spelled_out_function_is_one_operator(name, body):
    graph = checked(body, ROWS, gamma=normal(8), **NUMBERS)
    assert operators(graph) == [name]


@pytest.mark.parametrize(
    "body",
    [
        "t = Tanh(x) s = Sigmoid(t) y = Mul(s, x)",
        "s = HardSigmoid(x) y = Mul(x, s)",
        "a = Add(x, two) c = Clip(a, zero, six) m = Mul(x, c) y = Div(m, six)",
        "d = Div(x, two) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)",
        f"{NORM} y = Div(x, r)",
        f"{NORM.replace('-1', '1')} y = Div(d, r)",
    ],
)
def test_a_near_miss_is_left_alone(body):
    assert not {name for name, _ in SPELLINGS} - {"hard_sigmoid"} & set(operators(checked(body, ROWS, **NUMBERS)))


def between_transposes(body, outputs="y", **constants):
    return [
        name for name in operators(checked(body, IMAGE, outputs, **CONVOLUTION, **constants)) if name != "transpose"
    ]


def test_pad_bias_batch_norm_and_relu6_join_their_convolution():
    body = """
        [pad] p = Pad(x, pads)  [conv] a = Conv(p, w)  [bias] b = Add(a, c)
        [norm] n = BatchNormalization(b, g, g, g, variance)  [relu] y = Clip(n, zero, six)
    """
    graph = checked(body, IMAGE, pads=[0, 0, 1, 0, 0, 0, 1, 2], g=normal(4), variance=normal(4) ** 2, **CONVOLUTION)
    assert [node.sources for node in graph.nodes] == [(), ("conv", "bias", "norm", "pad", "relu"), ()]


@pytest.mark.parametrize(
    ("body", "outputs", "expected"),
    [
        ("a = Conv(x, w) y = Relu(a)", "y a", ["conv", "clip"]),
        ("a = Conv(x, w) y = Mul(a, c)", "y a", ["conv", "mul"]),
        ("a = Conv(x, w) r = Relu(a) y = Add(r, c)", "y", ["conv", "add"]),
        ("a = Conv(x, w) y = Sub(c, a)", "y", ["conv", "sub"]),
        ("a = Conv(x, w) y = Add(a, columns)", "y", ["conv", "add"]),
        ("a = Conv(x, w) y = Clip(a, half, one)", "y", ["conv", "clip"]),
        ("p = Pad(x, pads, one) y = Conv(p, w)", "y", ["pad", "conv"]),
        ("p = Pad(x, pads) y = MaxPool<kernel_shape=[3, 3]>(p)", "y", ["pad", "max_pool"]),
        ("r = Relu(x) p = Pad(r, pads) y = MaxPool<kernel_shape=[3, 3]>(p)", "y", ["clip", "max_pool"]),
        ("p = Pad(x, pads) y = AveragePool<kernel_shape=[3, 3]>(p)", "y", ["average_pool"]),
        ("p = Pad(x, pads) y = AveragePool<kernel_shape=[3, 3], pads=[1, 1, 1, 1]>(p)", "y", ["pad", "average_pool"]),
    ],
)
def test_folding_keeps_to_what_is_exact(body, outputs, expected):
    assert between_transposes(body, outputs, columns=normal(4), pads=[0, 0, 1, 1, 0, 0, 1, 1]) == expected


def test_a_convolution_of_a_signal_takes_its_batch_norm_and_relu():
    body = "a = Conv(x, w) n = BatchNormalization(a, g, g, g, v) r = Relu(n) y = Conv(r, w)"
    graph = checked(body, {"x": (1, 4, 9)}, w=normal(4, 4, 3), g=normal(4), v=normal(4) ** 2)
    assert operators(graph) == ["transpose", "conv", "conv", "transpose"]


def test_a_causal_pad_joins_the_convolution_of_a_signal():
    body = "a = Conv(x, w) t = Tanh(a) p = Pad(t, pads) y = Conv<dilations=[2]>(p, w)"
    graph = checked(body, {"x": (1, 4, 9)}, w=normal(4, 4, 3), pads=[0, 0, 4, 0, 0, 0])
    assert operators(graph) == ["transpose", "conv", "tanh", "conv", "transpose"]


def test_the_scale_of_attention_joins_the_weights_of_the_queries():
    body = """
        q = MatMul(x, w)  heads = Reshape(q, shape)  a = Transpose<perm=[0, 2, 1, 3]>(heads)
        k = Reshape(x, shape)  b = Transpose<perm=[0, 2, 3, 1]>(k)  s = MatMul(a, b)  y = Div(s, two)
    """
    assert "div" not in operators(checked(body, ROWS, w=normal(8, 8), shape=[2, 3, 2, 4], two=2.0))


@pytest.mark.parametrize("phases", [[(0, 0), (1, 0), (0, 1), (1, 1)], [(1, 1), (0, 0), (0, 1), (1, 0)]])
def test_slices_that_move_pixels_into_channels_join_their_convolution(phases):
    slices = " ".join(f"p{i} = Slice(x, start{i}, ends, axes, steps)" for i in range(4))
    body = f"{slices} j = Concat<axis=1>(p0, p1, p2, p3) y = Conv<pads=[1, 0, 1, 2]>(j, wide)"
    starts = {f"start{i}": phase for i, phase in enumerate(phases)}
    found = between_transposes(body, ends=[9, 9], axes=[2, 3], steps=[2, 2], wide=normal(5, 16, 3, 3), **starts)
    assert found == ["conv"]


def test_quantized_elementwise_operators_become_one_exact_table():
    body = """
        a = DequantizeLinear(x, s)  g = Sigmoid(a)  q = QuantizeLinear(g, fine)  b = DequantizeLinear(q, fine)
        m = Mul(a, b)  y = QuantizeLinear(m, s, z)
    """
    graph = checked(body, {"x": np.arange(-128, 128, dtype=np.int8)}, s=0.03, fine=1 / 255, z=np.int8(-9), tolerance=0)
    assert operators(graph) == ["table"]


def test_large_max_pools_are_taken_from_smaller_ones():
    pools = " ".join(f"p{r} = MaxPool<kernel_shape={[2 * r + 1] * 2}, pads={[r] * 4}>(x)" for r in (2, 4, 6, 1))
    graph = checked(f"{pools} y = Concat<axis=1>(p1, p2, p4, p6)", {"x": (1, 2, 11, 9)}, tolerance=0)
    assert [node.op.kernel[0] for node in graph.nodes if hasattr(node.op, "kernel")] == [5, 5, 5, 3]


def test_taps_that_only_meet_padding_are_dropped():
    graph = checked("y = Conv<pads=[2, 2, 2, 2]>(x, w)", {"x": (1, 3, 2, 9)}, w=normal(4, 3, 5, 5))
    assert graph.nodes[1].inputs[1].shape == (4, 3, 5, 3)


@pytest.mark.parametrize(("size", "stride", "dilation"), list(itertools.product((1, 2, 3), repeat=3)))
@pytest.mark.parametrize("pads", [[7, 3], [2, 9], [5, 5]])
def test_dropping_taps_keeps_the_result(size, stride, dilation, pads):
    body = f"y = Conv<pads={pads}, strides=[{stride}], dilations=[{dilation}]>(x, w)"
    checked(body, {"x": (1, 2, size)}, w=normal(3, 2, 4))
