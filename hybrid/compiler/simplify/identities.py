"""Removes nodes that change nothing, and pairs that undo each other."""

from hybrid.compiler.simplify.matching import float_kind, is_clipped, same_encoding, values_of, variable_and_constant
from hybrid.compiler.simplify.rewriting import Rewriter, graph_pass
from hybrid.graph import Node, Tensor, ops

_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}


@graph_pass
def remove_identities(edit: Rewriter, node: Node) -> Tensor | None:
    x = node.inputs[0]
    if _changes_nothing(node, x):
        return x
    if (kind := float_kind(node)) in _NEUTRAL and (operands := variable_and_constant(node)):
        x, other = operands
        return x if same_encoding(x, node.output) and (values_of(other) == _NEUTRAL[kind]).all() else None
    earlier = edit.producer(x)
    if earlier is None:
        return None
    origin = earlier.inputs[0]
    match earlier.op, node.op:
        case ops.Unary(kind="not"), ops.Where():
            return edit.replace(node, node.op, [origin, *node.inputs[:0:-1]])
        case ops.Dequantize(), ops.Quantize(rounding="even" | "away") if x.dtype == "float32":
            return origin if same_encoding(origin, node.output) else None
        case ops.Reshape(), ops.Reshape() if same_encoding(origin, x):
            pass
        case ops.Cast(), ops.Cast() if origin.dtype == x.dtype or _is_added_rounding(earlier):
            pass
        case _:
            return None
    return origin if _changes_nothing(node, origin) else edit.replace(node, node.op, [origin], [earlier])


def _changes_nothing(node: Node, x: Tensor) -> bool:
    op = node.op
    copies = isinstance(op, ops.Reshape | ops.Expand | ops.Cast | ops.Clip | ops.Pad) and not is_clipped(op)
    copies |= isinstance(op, ops.Slice) and min(op.steps, default=1) > 0
    copies |= isinstance(op, ops.Concat) and len(node.inputs) == 1
    return copies and x.shape == node.output.shape and same_encoding(x, node.output)


def _is_added_rounding(cast: Node) -> bool:
    """The importer rounds each result of a float16 model, which need not happen between two of our operators."""
    return not cast.sources and cast.inputs[0].is_float and cast.output.is_float
