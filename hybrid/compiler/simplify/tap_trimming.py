"""Drops the outer rows and columns of a convolution's kernel that only ever meet padding, as on very small images."""

from msgspec.structs import replace

from hybrid.compiler.simplify.rewriting import Rewriter, graph_pass
from hybrid.graph import Node, Tensor, ops
from hybrid.importers.builder import rearranged


@graph_pass
def trim_taps(edit: Rewriter, node: Node) -> Tensor | None:
    op = node.op
    if not isinstance(op, ops.Conv) or not any(op.padding):
        return None
    x, weights, bias = node.inputs
    kept, padding = [], list(op.padding)
    for axis, (stride, dilation) in enumerate(zip(op.strides, op.dilations, strict=True)):
        size, taps, before = x.shape[1 + axis], weights.shape[1 + axis], op.padding[axis]
        last_start = (node.output.shape[1 + axis] - 1) * stride - before
        first, last = max(-(last_start // dilation), 0), min((size - 1 + before) // dilation, taps - 1)
        # No more is dropped than the padding covers, so the result keeps its size.
        last = max(last, taps - 1 - op.padding[2 + axis] // dilation)
        if first > last:
            return None
        kept.append(slice(first, last + 1))
        padding[axis] -= first * dilation
        padding[2 + axis] -= (taps - 1 - last) * dilation
    if tuple(padding) == op.padding or min(padding) < 0:
        return None
    trimmed = rearranged(weights, lambda data: data[:, kept[0], kept[1]])
    return edit.replace(node, replace(op, padding=tuple(padding)), [x, trimmed, bias])
