"""Folds a pad of an image's height and width into the convolution or pool behind it."""

import dataclasses
import math

from msgspec.structs import replace

from hybrid.compiler.simplify.matching import same_encoding
from hybrid.compiler.simplify.rewriting import Rewriter, graph_pass
from hybrid.graph import Node, Tensor, ops
from hybrid.importers.builder import permuted

_MAX_DISTANCE = 4


@dataclasses.dataclass(frozen=True)
class _Padded:
    """A tensor as `inner` padded by `op`, which comes from the node `origin`."""

    inner: Tensor
    op: ops.Pad
    origin: Node


@graph_pass
def fold_pads(edit: Rewriter, node: Node) -> Tensor | None:
    op = node.op
    if not isinstance(op, ops.Conv | ops.MaxPool | ops.AveragePool):
        return None
    padded = _as_padded(edit, node.inputs[0], _MAX_DISTANCE)
    if not padded or any(padded.op.before[axis] or padded.op.after[axis] for axis in (0, 3)):
        return None
    x, pad = padded.inner, padded.op
    padding = tuple(own + added for own, added in zip(op.padding, (*pad.before[1:3], *pad.after[1:3]), strict=True))
    folded = replace(op, padding=padding)
    if isinstance(op, ops.Conv):
        fits = pad.value == 0
    elif op.dilations != (1, 1) or any(cells >= size for cells, size in zip(padding, op.kernel * 2, strict=True)):
        fits = False  # a window might hold only padding
    elif isinstance(op, ops.MaxPool):
        fits = x.is_float and pad.value <= _least_value(edit, padded.origin.inputs[0])
    else:
        fits = x.is_float and pad.value == 0 and (op.count_padding or not any(op.padding))
        folded = replace(folded, count_padding=True)
    return edit.replace(node, folded, [x, *node.inputs[1:]], [node, padded.origin]) if fits else None


def _as_padded(edit: Rewriter, tensor: Tensor, distance: int) -> _Padded | None:
    """Looks through transposes, and reshapes that add or drop axes of size 1, emitting them for the unpadded tensor."""
    node = edit.producer(tensor)
    if not node or not distance or not isinstance(node.op, ops.Pad | ops.Transpose | ops.Reshape):
        return None
    x = node.inputs[0]
    if not x.size or not same_encoding(x, tensor):
        return None
    if isinstance(node.op, ops.Pad):
        return _Padded(x, node.op, node)
    if not (padded := _as_padded(edit, x, distance - 1)):
        return None
    if isinstance(node.op, ops.Transpose):
        before, after = permuted(padded.op.before, node.op.axes), permuted(padded.op.after, node.op.axes)
    else:
        old, new = ([axis for axis, size in enumerate(t.shape) if size > 1] for t in (x, tensor))
        if permuted(x.shape, old) != permuted(tensor.shape, new):
            return None
        before, after = (
            tuple(amounts[old[new.index(axis)]] if axis in new else 0 for axis in range(len(tensor.shape)))
            for amounts in (padded.op.before, padded.op.after)
        )
    shape = tuple(size - head - tail for size, head, tail in zip(tensor.shape, before, after, strict=True))
    (inner,) = edit.add(Node(node.op, (padded.inner,), (Tensor("", shape, x.dtype, x.quantization),), node.sources))
    return _Padded(inner, ops.Pad(before, after, padded.op.value), padded.origin)


def _least_value(edit: Rewriter, x: Tensor) -> float:
    producer = edit.producer(x)
    if producer and isinstance(producer.op, ops.Clipping) and producer.op.low is not None:
        return producer.op.low
    return -math.inf
