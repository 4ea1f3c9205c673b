"""Turns squares and cubes into products, which are faster and which other passes understand."""

from hybrid.compiler.simplify.matching import float_kind, scalar
from hybrid.compiler.simplify.rewriting import Rewriter, graph_pass
from hybrid.graph import Node, Tensor, ops


@graph_pass
def expand_powers(edit: Rewriter, node: Node) -> Tensor | None:
    if float_kind(node) != "pow":
        return None
    base, exponent = node.inputs[0], scalar(node.inputs[1])
    if exponent not in (2, 3) or base.shape != node.output.shape:
        return None
    return edit.replace(node, ops.Binary("mul"), [base if exponent == 2 else edit.binary("mul", base, base), base])
