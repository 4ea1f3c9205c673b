"""Recognises a layer norm that is spelled out as means and products. Its scale and bias are folded in later."""

import numpy as np

from hybrid.compiler.simplify.matching import float_kind, scalar, variable_and_constant
from hybrid.compiler.simplify.rewriting import Rewriter, graph_pass
from hybrid.graph import Node, Tensor, constant, ops

_ROOTS = {"div": [("sqrt", "add")], "mul": [("rsqrt", "add"), ("reciprocal", "sqrt", "add")]}


@graph_pass
def recognize_layer_norms(edit: Rewriter, node: Node) -> Tensor | None:
    """(x - mean(x)) / sqrt(mean((x - mean(x)) ** 2) + epsilon), or with a product by the reciprocal root."""
    kind = float_kind(node)
    if kind not in ("div", "mul"):
        return None
    for centered, factor in (node.inputs, node.inputs[::-1])[: 1 if kind == "div" else 2]:
        steps = next(filter(None, (_chain(edit, factor, kinds) for kinds in _ROOTS[kind])), None)
        centering = edit.producer(centered)
        if not steps or not centering or float_kind(centering) != "sub":
            continue
        x, offset = centering.inputs
        guarded = variable_and_constant(steps[-1])
        if not guarded or (epsilon := scalar(guarded[1])) is None or epsilon < 0:
            continue
        mean, variance = _row_mean(edit, offset), _row_mean(edit, guarded[0])
        square = variance and edit.producer(variance.inputs[0])
        if not (mean and variance and square and float_kind(square) == "mul"):
            continue
        if mean.inputs == (x,) and square.inputs == (centered, centered) and x.shape == node.output.shape:
            gamma, beta = (constant(np.full(x.shape[-1], value, np.float32)) for value in (1, 0))
            merged = [mean, centering, square, variance, *reversed(steps)]
            return edit.replace(node, ops.LayerNorm(epsilon), [x, gamma, beta], merged)
    return None


def _chain(edit: Rewriter, tensor: Tensor, kinds: tuple[str, ...]) -> list[Node] | None:
    """The nodes that lead to a tensor, last first, if they are of these kinds."""
    nodes = []
    for kind in kinds:
        node = edit.producer(tensor)
        if not node or float_kind(node) != kind:
            return None
        nodes.append(node)
        tensor = node.inputs[0]
    return nodes


def _row_mean(edit: Rewriter, tensor: Tensor) -> Node | None:
    node = edit.producer(tensor)
    return node if node and node.op == ops.Reduce("mean", (len(tensor.shape) - 1,)) else None
