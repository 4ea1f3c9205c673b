"""Published models, compiled as a user compiles them, against their oracles."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import OpResolverType

import hybrid
from tests.support.engines import KERNELS
from tests.support.tflite_models import assert_close, interpreted, litert, micro, pack

TINY_INT8 = ("ad01_int8", "kws_ref_model", "pretrainedResnet_quant", "vww_96_int8", "str_ww_ref_model")
TINY_FLOAT = {"ad01_fp32": 1, "kws_ref_model_float32": 1, "pretrainedResnet": 255, "vww_96_float": 1}
"""With the range of each one's input."""


@pytest.fixture
def read(shared):
    return lambda name: (shared / "models" / f"{name}.tflite").read_bytes()


@pytest.fixture
def photos(shared):
    images = np.load(shared / "models" / "data" / "photos.npz")["x"]

    def resized(size):
        edges = np.arange(size + 1) * images.shape[1] // size
        sums = np.add.reduceat(np.add.reduceat(images.astype(int), edges[:-1], 1), edges[:-1], 2)
        return np.rint(sums / np.outer(np.diff(edges), np.diff(edges))[..., None]).astype(np.uint8)[:, None]

    return resized


def run(model, x):
    return model.run({model.inputs[0].name: x})


def dequantized(content):
    """A dynamic-range model with its weights as floats."""
    model = schema.ModelT.InitFromPackedBuf(content)
    for tensor in model.subgraphs[0].tensors:
        if tensor.type == schema.TensorType.INT8:
            buffer, (scale,) = model.buffers[tensor.buffer], tensor.quantization.scale
            buffer.data = (buffer.data.view(np.int8) * scale).view(np.uint8)
            tensor.type, tensor.quantization = schema.TensorType.FLOAT32, None
    return pack(model)


@pytest.mark.parametrize("name", TINY_INT8)
def test_the_interpreter_reproduces_the_golden_vectors(shared, read, name):
    golden, ours = np.load(shared / "vectors" / "mlperf_tiny_int8.npz"), interpreted(read(name))
    for x, expected in zip(golden[f"{name}/input"], golden[f"{name}/output"], strict=True):
        assert_close(ours([x]), [expected])


@pytest.mark.parametrize("name", TINY_INT8)
def test_an_int8_model_equals_the_vectors_and_tflite_micro_on_every_cpu(shared, read, tmp_path, name):
    golden, oracle = np.load(shared / "vectors" / "mlperf_tiny_int8.npz"), micro(read(name))
    vectors = golden[f"{name}/input"]
    noise = np.random.default_rng(0).integers(-128, 128, vectors.shape, np.int8)
    inputs, expected = [*vectors, *noise], [*golden[f"{name}/output"], *(oracle([x])[0] for x in noise)]
    hybrid.compile(read(name)).save(tmp_path / "model.tar")
    loaded = [hybrid.load(tmp_path / "model.tar", cpu=cpu) for cpu in KERNELS]
    for model in (*loaded, hybrid.compile(read(name), rules="extended")):
        assert_close([model(x) for x in inputs], expected)


@pytest.mark.parametrize(
    ("precision", "tolerance", "rules"),
    [("fp32", 1e-4, "marvell"), ("fp16", 2e-2, "marvell"), ("fp16", 2e-2, "extended")],
)
@pytest.mark.parametrize("name", TINY_FLOAT)
def test_a_small_float_model_agrees_with_litert(read, name, precision, tolerance, rules):
    model, oracle = hybrid.compile(read(name), precision=precision, rules=rules), litert(dequantized(read(name)))
    for x in np.random.default_rng(0).random((5, *model.inputs[0].shape), np.float32) * TINY_FLOAT[name]:
        assert_close(run(model, x), oracle([x]), tolerance)


@pytest.mark.parametrize(("name", "rules"), [("hand_landmark_lite", "marvell"), ("selfie_segmentation", "extended")])
def test_a_mediapipe_model_agrees_with_litert(read, photos, name, rules):
    model, oracle = hybrid.compile(read(name), precision="fp32", rules=rules), litert(read(name), OpResolverType.AUTO)
    for x in photos(model.inputs[0].shape[1]) / np.float32(255):
        assert_close(run(model, x), oracle([x]), 1e-3)


@pytest.mark.parametrize(
    ("name", "rules"), [("mobilenet_v1_0.25_128_quant", "marvell"), ("movenet_single_pose_lightning_ptq", "extended")]
)
def test_a_model_that_tflite_micro_cannot_run_equals_literts_reference(read, photos, name, rules):
    model, oracle = hybrid.compile(read(name), rules=rules), litert(read(name))
    for x in photos(model.inputs[0].shape[1]):
        assert_close(run(model, x), oracle([x]), tolerance=0)


def test_the_float_person_detector_finds_the_people(read, photos):
    scores = hybrid.compile(read("vww_96_float")).map(photos(96) / np.float32(255))
    assert scores.argmax(1).tolist() == [1, 1, 0, 0, 0]


def test_the_wake_word_model_is_as_accurate_as_published(shared, read):
    data, model = np.load(shared / "models" / "data" / "wake_word.npz"), hybrid.compile(read("str_ww_ref_model"))
    (port,) = model.inputs
    codes = np.clip(np.round(data["x"] / port.scale) + port.zero_point, -128, 127).astype(np.int8)
    assert (model.map(codes).argmax(1) == data["y"]).sum() == 41


@pytest.mark.parametrize("rules", ["marvell", "extended"])
def test_the_lstm_equals_tflite_micro_from_call_to_call(shared, read, rules):
    digits, content = np.load(shared / "models" / "data" / "mnist.npz"), read("keras_lstm_mnist_ptq")
    images, labels, model = digits["x"], digits["y"], hybrid.compile(content, rules=rules)
    stream, oracle = model.stream(), micro(content)
    carried = [stream(x[None]) for x in images]
    assert_close(carried, [oracle([x[None]])[0] for x in images])
    afresh = model.map(images)
    assert_close(list(afresh[:20]), [micro(content)([x[None]])[0][0] for x in images[:20]])
    assert (afresh.argmax(1) == labels).sum() == 985
