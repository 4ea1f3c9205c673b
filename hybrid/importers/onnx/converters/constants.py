"""Operators whose results are known when compiling, since every shape is."""

import numpy as np
import onnx

from hybrid.graph import Tensor, constant, limits
from hybrid.importers.onnx.files import stored_tensor
from hybrid.importers.onnx.source_node import SourceNode, converts, demand, expect, known

_LITERAL_TYPES = {
    onnx.AttributeProto.FLOAT: np.float32,
    onnx.AttributeProto.FLOATS: np.float32,
    onnx.AttributeProto.INT: np.int64,
    onnx.AttributeProto.INTS: np.int64,
    onnx.AttributeProto.STRING: object,
    onnx.AttributeProto.STRINGS: object,
}


@converts("Constant", raw=True)
def literal(node: SourceNode, *_: Tensor) -> Tensor:
    demand(len(node.proto.attribute) == 1, "Constant must have exactly one attribute")
    attribute = node.proto.attribute[0]
    value = node.get(attribute.name)
    if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
        return stored_tensor(value)
    expect(attribute.type in _LITERAL_TYPES)
    return constant(np.array(value, _LITERAL_TYPES[attribute.type]))


@converts("Identity", raw=True)
def identity(node: SourceNode, *operands: Tensor) -> list[Tensor]:
    return list(operands)


@converts("Shape", "Size", raw=True)
def shape_or_size(node: SourceNode, *operands: Tensor) -> Tensor:
    expect(len(operands) == 1 and isinstance(operands[0], Tensor))
    start, end = node.get("start"), node.get("end")
    expect(isinstance(start, int | None) and isinstance(end, int | None))
    return constant(np.array(operands[0].shape[start:end] if node.op_type == "Shape" else operands[0].size, np.int64))


@converts("ConstantOfShape")
def filled(node: SourceNode, shape: Tensor) -> Tensor:
    value = node.get("value")
    fill = np.zeros((), np.float32) if value is None else known(stored_tensor(value))
    demand(fill.size == 1, f"ConstantOfShape must have one value, found {fill.size}")
    return constant(np.broadcast_to(fill.reshape(()), node.shape))


@converts("Range", ignores=("stash_type",))
def counted(node: SourceNode, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    expect(start.size == limit.size == delta.size == 1)
    first, last, step = (known(tensor).item() for tensor in (start, limit, delta))
    demand(step and np.isfinite([first, last, step]).all(), f"Range cannot go from {first} to {last} by {step}")
    limits.check_shape(node.proto.output[0], node.shape, 8)
    return constant((first + np.arange(node.result().size) * step).astype(start.dtype))
