"""A TFLite flatbuffer as plain records."""

import contextlib
import dataclasses
import functools
import inspect
import math
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import tflite

from hybrid.graph import Quantization, Tensor, limits, validation
from hybrid.graph.operators import Shape
from hybrid.importers.tflite.sparsity import densify
from tvm_ext.errors import Error


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if isinstance(number, int)}


_KINDS, _TYPES = _names(tflite.BuiltinOperator), _names(tflite.TensorType)
_OPTIONS, _NEWER_OPTIONS = _names(tflite.BuiltinOptions), _names(tflite.BuiltinOptions2)
_WIDENED = {"int4": "int8", "bfloat16": "float32"}


@dataclasses.dataclass(frozen=True, eq=False)
class Declaration:
    """What the file says of a tensor."""

    name: str
    shape: Shape
    open_axes: tuple[int, ...]
    dtype: str
    data: np.ndarray | None
    scales: np.ndarray
    """Empty if it is not quantized, else one or one for each index of `scale_axis`."""
    zero_points: np.ndarray
    scale_axis: int
    is_variable: bool

    @property
    def quantization(self) -> Quantization | None:
        """Only if it has one scale, and a type in which activations are quantized."""
        if self.scales.size != 1 or self.dtype not in ("int8", "uint8", "int16"):
            return None
        return Quantization(float(self.scales[0]), int(self.zero_points[0]))

    @functools.cached_property
    def tensor(self) -> Tensor:
        tensor = Tensor(self.name, self.shape, self.dtype, self.quantization, self.data)
        validation.check_tensor(tensor)
        return tensor


@dataclasses.dataclass(frozen=True)
class Operation:
    kind: str
    """A built-in operator's name, such as CONV_2D, or a custom one's."""
    inputs: tuple[int, ...]
    """Indices of tensors, with -1 for an omitted one."""
    outputs: tuple[int, ...]
    options: defaultdict[str, Any]
    """By the schema's names. As in TFLite, an option that is absent is 0."""
    custom_options: bytes


@dataclasses.dataclass(frozen=True, eq=False)
class Subgraph:
    tensors: tuple[Declaration, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operations: tuple[Operation, ...]


class ModelFile:
    """Reads each subgraph when it is first needed."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._subgraphs: dict[int, Subgraph] = {}
        with _reading():
            self._model = tflite.Model.GetRootAs(content)
            codes = [self._model.OperatorCodes(i) for i in range(self._model.OperatorCodesLength())]
            self._kinds = [_kind(code) for code in codes]

    def subgraph(self, index: int) -> Subgraph:
        if index not in self._subgraphs:
            with _reading():
                _require_indices("subgraph", (index,), self._model.SubgraphsLength())
                self._subgraphs[index] = self._read_subgraph(self._model.Subgraphs(index))
        return self._subgraphs[index]

    def _read_subgraph(self, table: tflite.SubGraph) -> Subgraph:
        limits.check_node_count(table.OperatorsLength())
        tensors = tuple(self._read_tensor(table.Tensors(i), f"tensor_{i}") for i in range(table.TensorsLength()))
        operations = tuple(self._read_operation(table.Operators(i)) for i in range(table.OperatorsLength()))
        subgraph = Subgraph(tensors, _numbers(table.InputsAsNumpy()), _numbers(table.OutputsAsNumpy()), operations)
        _require_indices("tensor", (*subgraph.inputs, *subgraph.outputs), len(tensors))
        for operation in operations:
            _require_indices("tensor", (*(i for i in operation.inputs if i != -1), *operation.outputs), len(tensors))
        return subgraph

    def _read_tensor(self, table: tflite.Tensor, default_name: str) -> Declaration:
        name, shape = _text(table.Name()) or default_name, _numbers(table.ShapeAsNumpy())
        limits.check_shape(name, shape, 1)
        signature = _numbers(table.ShapeSignatureAsNumpy())[: len(shape)]
        stored_type = _TYPES.get(table.Type(), f"number {table.Type()}").lower()
        scales, zero_points, axis = _read_quantization(table.Quantization(), name, shape, stored_type)
        data = None if table.IsVariable() else self._read_data(table, name, shape, stored_type)
        open_axes = tuple(axis for axis, size in enumerate(signature) if size < 0)
        dtype = _WIDENED.get(stored_type, stored_type)
        return Declaration(name, shape, open_axes, dtype, data, scales, zero_points, axis, bool(table.IsVariable()))

    def _read_data(self, table: tflite.Tensor, name: str, shape: Shape, stored_type: str) -> np.ndarray | None:
        dtype = _WIDENED.get(stored_type, stored_type)
        if dtype not in validation.DTYPES:
            return None
        stored = self._read_buffer(table.Buffer())
        if not stored.size and not table.Sparsity():
            return np.empty(shape, dtype) if 0 in shape else None
        validation.check_type(name, shape, dtype)
        values = _decode(stored, stored_type)
        if table.Sparsity():
            return densify(values, table.Sparsity(), shape)
        if values.size < math.prod(shape):
            raise ValueError(f"tensor {name!r} of shape {list(shape)} holds only {values.size} values")
        return values[: math.prod(shape)].reshape(shape)

    def _read_buffer(self, index: int) -> np.ndarray:
        if index == 0:
            return np.empty(0, np.uint8)
        _require_indices("buffer", (index,), self._model.BuffersLength())
        buffer = self._model.Buffers(index)
        # Large models keep their weights after the flatbuffer, whose offsets have 32 bits.
        if buffer.Offset() > 1:
            return np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset())
        return _vector(buffer.DataAsNumpy()).view(np.uint8)

    def _read_operation(self, table: tflite.Operator) -> Operation:
        _require_indices("operator code", (table.OpcodeIndex(),), len(self._kinds))
        options = _read_options(_OPTIONS.get(table.BuiltinOptionsType(), ""), table.BuiltinOptions())
        options.update(_read_options(_NEWER_OPTIONS.get(table.BuiltinOptions2Type(), ""), table.BuiltinOptions2()))
        inputs, outputs = _numbers(table.InputsAsNumpy()), _numbers(table.OutputsAsNumpy())
        custom_options = _vector(table.CustomOptionsAsNumpy()).tobytes()
        return Operation(self._kinds[table.OpcodeIndex()], inputs, outputs, options, custom_options)


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    """Python's flatbuffers have no verifier: a bad offset shows as one of these exceptions where it is followed."""
    try:
        yield
    except (struct.error, TypeError, ValueError, IndexError, OverflowError) as error:
        raise Error(f"The TFLite file is damaged or cut short: {error}.") from error


def _require_indices(what: str, indices: tuple[int, ...], count: int) -> None:
    for index in indices:
        if not 0 <= index < count:
            raise ValueError(f"it refers to {what} {index} of {count}")


def _text(encoded: bytes | None) -> str:
    return (encoded or b"").decode(errors="replace")


def _vector(field: np.ndarray | int) -> np.ndarray:
    """The schema's accessors give 0 for a vector that is absent."""
    return field if isinstance(field, np.ndarray) else np.empty(0, np.int32)


def _numbers(field: np.ndarray | int) -> tuple[int, ...]:
    return tuple(_vector(field).tolist())


def _kind(code: tflite.OperatorCode) -> str:
    if code.BuiltinCode() == tflite.BuiltinOperator.CUSTOM:
        return _text(code.CustomCode())
    return _KINDS.get(code.BuiltinCode(), f"number {code.BuiltinCode()}")


def _decode(stored: np.ndarray, stored_type: str) -> np.ndarray:
    if stored_type == "int4":
        return np.stack([stored << 4, stored], axis=1).view(np.int8).ravel() >> 4
    if stored_type == "bfloat16":
        return (stored.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return stored != 0 if stored_type == "bool" else stored.view(stored_type)


def _read_quantization(
    table: tflite.QuantizationParameters | None, name: str, shape: Shape, stored_type: str
) -> tuple[np.ndarray, np.ndarray, int]:
    scales = _vector(table.ScaleAsNumpy() if table else 0)
    if table is None or "int" not in stored_type or not scales.any():
        return scales[:0], scales[:0], 0
    zero_points = _vector(table.ZeroPointAsNumpy())
    # Older converters give a bias the axis of its weights.
    axis = table.QuantizedDimension() if len(shape) > 1 else 0
    if scales.size > 1 and (axis < 0 or shape[axis : axis + 1] != scales.shape):
        raise ValueError(f"tensor {name!r} of shape {list(shape)} has {scales.size} scales along axis {axis}")
    return scales, np.broadcast_to(zero_points if zero_points.size else 0, scales.shape), axis


def _read_options(class_name: str, table: Any) -> defaultdict[str, Any]:
    options: defaultdict[str, Any] = defaultdict(int)
    if table is not None and hasattr(tflite, class_name):
        record = getattr(tflite, class_name)()
        record.Init(table.Bytes, table.Pos)
        for name, accessor in vars(type(record)).items():
            if inspect.isfunction(accessor) and accessor.__code__.co_argcount == 1:
                value = accessor(record)
                options[name.removesuffix("AsNumpy")] = _numbers(value) if name.endswith("AsNumpy") else value
    return options
