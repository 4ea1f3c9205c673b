"""Builds the large models that `benchmarks/` times: `python -m models.benchmark_models FOLDER`.

The weights are downloaded from Hugging Face. The ResNets are written as PyTorch exports them, without PyTorch.
"""

import argparse
import pathlib
import shutil
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from onnxruntime import quantization
from safetensors.numpy import load_file

RESNETS = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
MINILM = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
IMAGE_SHAPE = (1, 3, 224, 224)
_MEAN, _DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)[..., None, None]


class ResNet:
    """Writes the ONNX graph of a ResNet from its weights, which have torchvision's names."""

    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self._weights = weights
        self._nodes: list[onnx.NodeProto] = []
        self._initializers: list[onnx.TensorProto] = []

    def model(self) -> onnx.ModelProto:
        x = self._node("Relu", "relu", self._conv("conv1", "bn1", "image", stride=2))
        x = self._node("MaxPool", "maxpool", x, kernel_shape=(3, 3), strides=(2, 2), pads=(1, 1, 1, 1))
        for stage in range(1, 5):
            index = 0
            while f"layer{stage}.{index}.conv1.weight" in self._weights:
                x = self._block(f"layer{stage}.{index}", x, stride=2 if stage > 1 and index == 0 else 1)
                index += 1
        x = self._node("Flatten", "flatten", self._node("GlobalAveragePool", "avgpool", x))
        self._node(
            "Gemm", "logits", x, *self._store("fc", self._weights["fc.weight"], self._weights["fc.bias"]), transB=1
        )
        image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, IMAGE_SHAPE)
        logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, (1, len(self._weights["fc.bias"])))
        graph = helper.make_graph(self._nodes, "resnet", [image], [logits], self._initializers)
        return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])

    def _block(self, name: str, x: str, stride: int) -> str:
        """The stride belongs to the block's first 3x3 convolution."""
        strides = (1, stride, 1) if f"{name}.conv3.weight" in self._weights else (stride, 1)
        y = x
        for number, step in enumerate(strides, 1):
            y = self._conv(f"{name}.conv{number}", f"{name}.bn{number}", y, step)
            if number < len(strides):
                y = self._node("Relu", f"{name}.relu{number}", y)
        if f"{name}.downsample.0.weight" in self._weights:
            x = self._conv(f"{name}.downsample.0", f"{name}.downsample.1", x, stride)
        return self._node("Relu", f"{name}.relu", self._node("Add", f"{name}.add", y, x))

    def _conv(self, name: str, norm: str, x: str, stride: int) -> str:
        """With its batch norm folded in."""
        gamma, beta, mean, variance = (
            self._weights[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gamma / np.sqrt(variance + 1e-5)
        weights = self._weights[f"{name}.weight"] * scale[:, None, None, None]
        window = {"kernel_shape": weights.shape[2:], "strides": (stride, stride), "pads": [weights.shape[2] // 2] * 4}
        return self._node("Conv", name, x, *self._store(name, weights, beta - mean * scale), **window)

    def _store(self, name: str, weights: np.ndarray, bias: np.ndarray) -> tuple[str, str]:
        names = f"{name}.weight", f"{name}.bias"
        self._initializers += map(numpy_helper.from_array, (weights, bias), names)
        return names

    def _node(self, op_type: str, name: str, *inputs: str, **attributes: object) -> str:
        self._nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name


def synthetic_images(count: int) -> Iterator[np.ndarray]:
    """Noise with the spectrum of photographs. It calibrates well enough to time a model, not to score one."""
    random, size = np.random.default_rng(0), IMAGE_SHAPE[-1]
    frequencies = np.maximum(np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size)), 1 / size)
    for _ in range(count):
        noise = np.fft.irfft2(np.fft.rfft2(random.normal(size=IMAGE_SHAPE)) / frequencies)
        yield (np.clip(0.45 + noise / noise.std() / 4, 0, 1).astype(np.float32) - _MEAN) / _DEVIATION


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self) -> None:
        self._feeds = ({"image": image} for image in synthetic_images(8))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def build(folder: pathlib.Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, repository in RESNETS.items():
        path = folder / f"{name}.onnx"
        onnx.save(ResNet(load_file(hf_hub_download(repository, "model.safetensors"))).model(), path)
        # Unsigned activations are the form that ONNX Runtime runs fastest on x86-64.
        options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(path, folder / f"{name}_qdq.onnx", _Calibration(), **options)
    shutil.copyfile(hf_hub_download(*MINILM), folder / "minilm.onnx")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path)
    build(parser.parse_args().folder)
