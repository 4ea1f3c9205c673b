"""Reads an ONNX file, and the tensors that it stores."""

import pathlib

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from hybrid.graph import Tensor, constant, limits
from tvm_ext.errors import Error


def parse(raw: bytes, path: pathlib.Path | None) -> onnx.ModelProto:
    """The model in these bytes, with the weights of any external files beside `path`."""
    try:
        model = onnx.load_model_from_string(raw)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.HasField("graph"):
        raise Error(f"{path or 'The data'} is not an ONNX or TFLite model: {_likely_cause(raw)}.")
    if path:
        try:
            _load_linked_weights(model, path)
            onnx.load_external_data_for_model(model, str(path.parent))
        except (OSError, RuntimeError, ValueError, TypeError, onnx.checker.ValidationError) as error:
            raise Error(f"Cannot read the external weights of {path}: {error}") from error
    return model


def _load_linked_weights(model: onnx.ModelProto, path: pathlib.Path) -> None:
    """ONNX follows no links. In Hugging Face's cache, a model and its weights are both links into one folder."""
    folder = path.resolve().parent
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location" and (target := (path.parent / entry.value).resolve()).parent == folder:
                entry.value = target.name
                onnx.external_data_helper.load_external_data_for_tensor(tensor, str(folder))
                break


def _likely_cause(raw: bytes) -> str:
    if not raw:
        return "it is empty"
    if raw.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, which `git lfs pull` replaces with the model"
    if raw.startswith(b"PK\x03\x04"):
        return "it is a zip file, such as PyTorch and Keras save; export the model to ONNX or TFLite"
    if raw[257:262] == b"ustar":
        return "it is a tar file; a compiled archive is opened with `load`"
    return "it has another format, or is damaged or cut short"


def dtype_of(element_type: int, name: str) -> np.dtype:
    try:
        return helper.tensor_dtype_to_np_dtype(element_type)
    except KeyError:
        raise Error(f"Tensor {name!r} has the unknown element type {element_type}.") from None


def stored_tensor(proto: onnx.TensorProto | onnx.SparseTensorProto) -> Tensor:
    if isinstance(proto, onnx.SparseTensorProto):
        return _sparse_tensor(proto)
    return constant(_array(proto), proto.name)


def initializers(graph: onnx.GraphProto) -> dict[str, Tensor]:
    tensors = map(stored_tensor, (*graph.initializer, *graph.sparse_initializer))
    return {tensor.name: tensor for tensor in tensors}


def _array(proto: onnx.TensorProto) -> np.ndarray:
    limits.check_shape(proto.name, proto.dims, dtype_of(proto.data_type, proto.name).itemsize)
    if onnx.external_data_helper.uses_external_data(proto):
        raise Error(f"Tensor {proto.name!r} is stored in an external file. Pass the model's path, so that it is found.")
    try:
        return numpy_helper.to_array(proto)
    except (ValueError, TypeError) as error:
        raise Error(f"Tensor {proto.name!r} is damaged: {error}") from error


def _sparse_tensor(proto: onnx.SparseTensorProto) -> Tensor:
    name, values, indices = proto.values.name, _array(proto.values), _array(proto.indices)
    limits.check_shape(name, proto.dims, values.itemsize)
    dense = np.zeros(proto.dims, values.dtype)
    try:
        dense.put(indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape), values)
    except (ValueError, TypeError, IndexError) as error:
        raise Error(f"Tensor {name!r} is damaged: {error}") from error
    return constant(dense, name)
