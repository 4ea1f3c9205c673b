"""Folds a pad of an image's height and width into the convolution or pool behind it."""

import math

from msgspec.structs import replace

from hybrid.compiler.simplify.matching import same_encoding
from hybrid.compiler.simplify.rewriting import Rewriter, graph_pass
from hybrid.graph import Node, Tensor, ops


@graph_pass
def fold_pads(edit: Rewriter, node: Node) -> Tensor | None:
    op, producer = node.op, edit.producer(node.inputs[0])
    if not isinstance(op, ops.Conv | ops.MaxPool | ops.AveragePool) or not producer:
        return None
    pad, x = producer.op, producer.inputs[0] if producer.inputs else None
    if not isinstance(pad, ops.Pad) or x is None or not x.size or not same_encoding(x, producer.output):
        return None
    if any(pad.before[axis] or pad.after[axis] for axis in (0, 3)):
        return None
    padding = tuple(own + added for own, added in zip(op.padding, (*pad.before[1:3], *pad.after[1:3]), strict=True))
    folded = replace(op, padding=padding)
    if isinstance(op, ops.Conv):
        fits = pad.value == 0
    elif op.dilations != (1, 1) or any(cells >= size for cells, size in zip(padding, op.kernel * 2, strict=True)):
        fits = False  # a window might hold only padding
    elif isinstance(op, ops.MaxPool):
        fits = x.is_float and pad.value <= _least_value(edit, x)
    else:
        fits = x.is_float and pad.value == 0 and (op.count_padding or not any(op.padding))
        folded = replace(folded, count_padding=True)
    return edit.replace(node, folded, [x, *node.inputs[1:]], [node, producer]) if fits else None


def _least_value(edit: Rewriter, x: Tensor) -> float:
    producer = edit.producer(x)
    if producer and isinstance(producer.op, ops.Clipping) and producer.op.low is not None:
        return producer.op.low
    return -math.inf
