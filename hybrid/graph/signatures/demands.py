"""The demands that signatures are made of. Each raises an `Error` whose message is a clause."""

from collections.abc import Sequence

import numpy as np

from hybrid.graph.operators import Shape
from hybrid.graph.structure import Tensor
from tvm_ext.errors import Error

FLOAT, QUANTIZED, INTEGER, BOOL = "float", "quantized", "integer", "bool"


def need(condition: object, complaint: str) -> None:
    if not condition:
        raise Error(complaint)


def kind_of(tensor: Tensor) -> str:
    if tensor.quantization:
        return QUANTIZED if tensor.dtype in ("int8", "uint8") else f"quantized {tensor.dtype}"
    return FLOAT if tensor.dtype in ("float16", "float32") else INTEGER if "int" in tensor.dtype else tensor.dtype


def alike(tensors: Sequence[Tensor], *kinds: str) -> str:
    """The kind of value that all the tensors hold, which must be one of `kinds` if there are any."""
    found = {kind_of(tensor) for tensor in tensors}
    kind = min(found)
    need(len(found) == 1, f"it mixes {' and '.join(sorted(found))} values")
    need(not kinds or kind in kinds, f"it does not take {kind} values")
    need(kind != INTEGER or len({tensor.dtype for tensor in tensors}) == 1, "it mixes integer types")
    need(not any(t.quantization and t.quantization.channel_scales for t in tensors), "only weights have many scales")
    return kind


def same_encoding(tensors: Sequence[Tensor], *kinds: str) -> None:
    if alike(tensors, *kinds) != FLOAT:
        need(len({(t.dtype, t.quantization) for t in tensors}) == 1, "its tensors differ in type or quantization")


def shaped(tensor: Tensor, shape: Sequence[int]) -> None:
    if tensor.shape != tuple(shape):
        raise Error(f"{tensor.name!r} must have the shape {list(shape)}, found {list(tensor.shape)}")


def ranked(rank: int, *tensors: Tensor) -> None:
    need(all(len(tensor.shape) == rank for tensor in tensors), f"its tensors must have rank {rank}")


def has_axis(tensor: Tensor, axis: int) -> None:
    need(0 <= axis < len(tensor.shape), f"{tensor.name!r} has no axis {axis}")


def broadcast(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError as error:
        raise Error(f"the shapes {', '.join(str(list(shape)) for shape in shapes)} do not broadcast") from error
