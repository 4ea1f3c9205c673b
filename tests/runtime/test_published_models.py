"""MLPerf Tiny and MNIST, from the file to the result, against TFLite Micro, LiteRT and golden vectors."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from numpy.testing import assert_array_equal

import hybrid
from tests.support import tflite_models
from tests.support.archives import in_new_process
from tests.support.nets import relative_error
from tvm_ext import cpus

INT8 = ["ad01_int8", "kws_ref_model", "pretrainedResnet_quant", "vww_96_int8", "str_ww_ref_model"]
FLOAT = {"ad01_fp32": 1, "kws_ref_model_float32": 20, "pretrainedResnet": 255, "vww_96_float": 1}
"""With the range of each one's input."""

LOAD_AND_RUN = """
import pathlib, sys
import numpy as np
import hybrid

for archive in pathlib.Path(sys.argv[1]).glob("*.tar"):
    samples = np.load(archive.with_suffix(".npy"))
    for cpu in sys.argv[2:]:
        np.save(archive.with_suffix(f".{cpu}.npy"), hybrid.load(archive, cpu=cpu).map(samples))
"""


def random_samples(shape, count):
    """Noise of many strengths around many levels, since noise at full strength drives a softmax to one answer."""
    generator, per_sample = np.random.default_rng(0), (count, *[1] * len(shape))
    values = generator.normal(
        generator.uniform(-100, 100, per_sample), generator.uniform(2, 90, per_sample), (count, *shape)
    )
    return values.clip(-128, 127).astype(np.int8)


@pytest.fixture(scope="module")
def int8_runs(shared, tmp_path_factory):
    """The folder of each model's results on each CPU, and the right ones by model."""
    folder, expected = tmp_path_factory.mktemp("tiny"), {}
    with np.load(shared / "vectors/mlperf_tiny_int8.npz") as golden:
        for name in INT8:
            content = (shared / f"models/{name}.tflite").read_bytes()
            model, micro = hybrid.compile(content), tflite_models.micro(content)
            model.save(folder / f"{name}.tar")
            samples = random_samples(model.inputs[0].shape, 300)
            np.save(folder / f"{name}.npy", np.concatenate([golden[f"{name}/input"], samples]))
            expected[name] = np.concatenate([*golden[f"{name}/output"], *(micro([sample])[0] for sample in samples)])
    in_new_process(LOAD_AND_RUN, folder, *(cpu.name for cpu in cpus.available()))
    return folder, expected


@pytest.mark.parametrize("cpu", [cpu.name for cpu in cpus.available()])
@pytest.mark.parametrize("name", INT8)
def test_an_int8_model_loaded_in_a_new_process_equals_tflite_micro(int8_runs, name, cpu):
    folder, expected = int8_runs
    assert_array_equal(np.load(folder / f"{name}.{cpu}.npy"), expected[name], strict=True)


def test_mnist_in_fp16_keeps_its_accuracy(shared):
    with np.load(shared / "models/data/mnist.npz") as digits:
        scores = hybrid.compile(shared / "models/mnist.onnx").map(digits["x"][:, None] / np.float32(255))
        assert scores.shape == (1000, 10)
        assert abs((scores.argmax(1) == digits["y"]).sum() - 994) <= 2


def with_float_weights(content):
    """A dynamic-range model's int8 weights as floats. LiteRT would otherwise quantize the activations too."""
    model = schema.ModelT.InitFromPackedBuf(content)
    for tensor in model.subgraphs[0].tensors:
        if tensor.type == schema.TensorType.INT8:
            buffer, scales = model.buffers[tensor.buffer], tensor.quantization.scale
            weights = np.moveaxis(
                buffer.data.view(np.int8).reshape(tensor.shape), tensor.quantization.quantizedDimension, -1
            )
            real = np.moveaxis(weights * scales, -1, tensor.quantization.quantizedDimension)
            buffer.data, tensor.type, tensor.quantization = (
                np.frombuffer(real.tobytes(), np.uint8),
                schema.TensorType.FLOAT32,
                None,
            )
    return tflite_models.pack(model)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 2e-2)])
@pytest.mark.parametrize("name", FLOAT)
def test_a_float_model_agrees_with_litert(shared, name, precision, tolerance):
    content = (shared / f"models/{name}.tflite").read_bytes()
    model, litert = hybrid.compile(content, precision=precision), tflite_models.litert(with_float_weights(content))
    samples = (random_samples(model.inputs[0].shape, 8) + np.float32(128)) * np.float32(FLOAT[name] / 255)
    error = max(relative_error(model(sample), litert([sample])[0]) for sample in samples)
    print(f"{name} in {precision}: {error:.1e}")
    assert error <= tolerance
