"""Sequences and optional values, whose length and presence must be known while importing.

A sequence is a tuple of tensors. An optional value is the value itself, or `_NOTHING`.
"""

import numpy as np

from hybrid.graph import Tensor, constant, limits
from hybrid.importers.onnx.converters.subgraphs import converts_checked
from hybrid.importers.onnx.source_node import SourceNode, demand

Tensors = tuple[Tensor, ...]

_NOTHING = object()


def _sequence(node: SourceNode, value: object) -> Tensors:
    demand(isinstance(value, tuple), f"{node.op_type} needs a sequence")
    assert isinstance(value, tuple)
    return value


def _integers(node: SourceNode, value: object) -> np.ndarray:
    demand(isinstance(value, Tensor) and "int" in value.dtype, f"{node.op_type} needs an operand of integers")
    assert isinstance(value, Tensor)
    demand(value.data is not None, f"the shape of {node.op_type}'s result depends on the data")
    assert value.data is not None
    return value.data


def _position(node: SourceNode, value: object, length: int, past_end: int = 0) -> int:
    found = _integers(node, value)
    demand(found.size == 1 and -length <= found.item() < length + past_end, f"{node.op_type} has no such position")
    return found.item() + (length if found.item() < 0 else 0)


def _tensors(node: SourceNode, *values: object) -> Tensors:
    tensors = tuple(value for value in values if isinstance(value, Tensor))
    demand(len(tensors) == len(values), f"{node.op_type} needs a tensor")
    return tensors


@converts_checked("SequenceEmpty", "SequenceConstruct")
def _construct(node: SourceNode, *parts: object) -> Tensors:
    return _tensors(node, *parts)


@converts_checked("SequenceLength")
def _length(node: SourceNode, parts: Tensors) -> Tensor:
    return constant(np.array(len(_sequence(node, parts)), np.int64))


@converts_checked("SequenceAt")
def _at(node: SourceNode, parts: Tensors, position: Tensor) -> Tensor:
    return _sequence(node, parts)[_position(node, position, len(parts))]


@converts_checked("SequenceInsert")
def _insert(node: SourceNode, parts: Tensors, part: Tensor, position: Tensor | None = None) -> Tensors:
    length = len(_sequence(node, parts))
    at = length if position is None else _position(node, position, length, past_end=1)
    return parts[:at] + _tensors(node, part) + parts[at:]


@converts_checked("SequenceErase")
def _erase(node: SourceNode, parts: Tensors, position: Tensor | None = None) -> Tensors:
    at = _position(node, position or constant(np.array(-1)), len(_sequence(node, parts)))
    return parts[:at] + parts[at + 1 :]


@converts_checked("SplitToSequence")
def _split(node: SourceNode, x: Tensor, split: Tensor | None = None) -> Tensors:
    _tensors(node, x)
    axis = node.axis(node.get("axis"), len(x.shape))
    limits.check_node_count(x.shape[axis] if split is None else 0)
    if split is None and not node.get("keepdims"):
        return tuple(node.build.pick(x, axis, i) for i in range(x.shape[axis]))
    sizes = np.array(1) if split is None else _integers(node, split)
    if sizes.ndim == 0:
        demand(sizes > 0, "SplitToSequence needs a positive size")
        limits.check_node_count(x.shape[axis] // sizes.item())
        starts = range(0, x.shape[axis], sizes.item())
        sizes = np.array([min(sizes.item(), x.shape[axis] - start) for start in starts], np.int64)
    demand(sizes.ndim == 1 and (sizes >= 0).all() and sizes.sum() == x.shape[axis], "the sizes do not fit the axis")
    return tuple(node.build.split(x, axis, sizes.tolist()))


@converts_checked("ConcatFromSequence")
def _concatenate(node: SourceNode, parts: Tensors) -> Tensor:
    parts, axis = _sequence(node, parts), node.get("axis")
    if node.get("new_axis"):
        parts = tuple(node.scope.apply("Unsqueeze", part, constant(np.array([axis]))) for part in parts)
    return node.scope.apply("Concat", *parts, axis=axis)


@converts_checked("Optional")
def _optional(node: SourceNode, value: object = None) -> object:
    return _NOTHING if value is None else value


@converts_checked("OptionalHasElement")
def _has_element(node: SourceNode, value: object = None) -> Tensor:
    return constant(np.array(value is not None and value is not _NOTHING))


@converts_checked("OptionalGetElement")
def _get_element(node: SourceNode, value: object) -> object:
    demand(value is not _NOTHING, "the optional value is empty")
    return value
