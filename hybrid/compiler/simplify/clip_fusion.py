"""Fuses a float ReLU or ReLU6 into the convolution, dense layer or sum before it."""

from msgspec.structs import replace

from hybrid.compiler.simplify.matching import float_kind, is_clipped
from hybrid.compiler.simplify.rewriting import Rewriter, graph_pass
from hybrid.graph import Node, Tensor, ops


@graph_pass
def fuse_clips(edit: Rewriter, node: Node) -> Tensor | None:
    op = node.op
    if not isinstance(op, ops.Clip) or not node.output.is_float or op.low != 0 or op.high not in (None, 6):
        return None
    producer = edit.sole_producer(node.inputs[0])
    if not producer or is_clipped(producer.op):
        return None
    if isinstance(producer.op, ops.Conv | ops.ConvTranspose | ops.Dense) or float_kind(producer) == "add":
        return edit.replace(node, replace(producer.op, low=op.low, high=op.high), producer.inputs, [producer])
    return None
