"""Makes one slice of a slice of a slice. Exporters write one for each axis."""

from hybrid.compiler.simplify.matching import same_encoding
from hybrid.compiler.simplify.rewriting import Rewriter, graph_pass
from hybrid.graph import Node, Tensor, ops


@graph_pass
def merge_slices(edit: Rewriter, node: Node) -> Tensor | None:
    inner, producer = node.op, edit.producer(node.inputs[0])
    if not isinstance(inner, ops.Slice) or not producer or not isinstance(outer := producer.op, ops.Slice):
        return None
    if not same_encoding(producer.inputs[0], producer.output):
        return None
    starts = (start + step * index for start, step, index in zip(outer.starts, outer.steps, inner.starts, strict=True))
    steps = (a * b if size > 1 else 1 for a, b, size in zip(outer.steps, inner.steps, node.output.shape, strict=True))
    return edit.replace(node, ops.Slice(tuple(starts), tuple(steps)), producer.inputs, [producer])
