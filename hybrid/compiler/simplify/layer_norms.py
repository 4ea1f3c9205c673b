"""Recognises a layer norm that is spelled out as means and products."""

from collections.abc import Sequence

import numpy as np

from hybrid.compiler.simplify.matching import float_kind, is_per_channel, scalar, values_of, variable_and_constant
from hybrid.compiler.simplify.rewriting import Rewriter, graph_pass
from hybrid.graph import Node, Tensor, constant, ops

_DEVIATION = [("sqrt", "add")]
_INVERSE_DEVIATION = [("rsqrt", "add"), ("reciprocal", "sqrt", "add")]


@graph_pass
def recognize_layer_norms(edit: Rewriter, node: Node) -> Tensor | None:
    kind = float_kind(node)
    if kind == "div":
        return _as_pytorch(edit, node, node.inputs[0], node.inputs[1], _DEVIATION)
    for a, b in (node.inputs, node.inputs[::-1]) if kind in ("mul", "add") else ():
        found = _as_pytorch(edit, node, a, b, _INVERSE_DEVIATION) if kind == "mul" else _as_keras(edit, node, a, b)
        if found:
            return found
    return None


def _as_pytorch(
    edit: Rewriter, node: Node, centered: Tensor, factor: Tensor, roots: Sequence[tuple[str, ...]]
) -> Tensor | None:
    """(x - mean) / deviation. Its scale and bias are folded in later."""
    steps = _statistics(edit, factor, roots)
    return _emit(edit, node, steps, np.ones(1), np.zeros(1), []) if steps and steps[1].output is centered else None


def _as_keras(edit: Rewriter, node: Node, scaled: Tensor, offset: Tensor) -> Tensor | None:
    """x * factor + (beta - mean * factor), where factor is gamma / deviation."""
    product, difference = _made_by(edit, scaled, "mul"), _made_by(edit, offset, "sub")
    shift = difference and _made_by(edit, difference.inputs[1], "mul")
    if not (product and difference and shift and is_per_channel(beta := difference.inputs[0])):
        return None
    x, factor = product.inputs
    if not (scaling := _made_by(edit, factor, "mul")) or not is_per_channel(gamma := scaling.inputs[1]):
        return None
    steps = _statistics(edit, scaling.inputs[0], _INVERSE_DEVIATION)
    if not steps or steps[0].inputs != (x,) or set(shift.inputs) != {steps[0].output, factor}:
        return None
    return _emit(edit, node, steps, values_of(gamma), values_of(beta), [scaling, product, shift, difference])


def _emit(
    edit: Rewriter, node: Node, steps: list[Node], gamma: np.ndarray, beta: np.ndarray, others: list[Node]
) -> Tensor | None:
    x, guarded = steps[0].inputs[0], variable_and_constant(steps[4])
    if x.shape != node.output.shape or not guarded or (epsilon := scalar(guarded[1])) is None or not epsilon >= 0:
        return None
    parameters = [
        constant(np.broadcast_to(values.ravel(), x.shape[-1:]).astype(np.float32)) for values in (gamma, beta)
    ]
    return edit.replace(node, ops.LayerNorm(epsilon), [x, *parameters], steps + others)


def _statistics(edit: Rewriter, root: Tensor, spellings: Sequence[tuple[str, ...]]) -> list[Node] | None:
    """The nodes that lead to `root`: mean, centering, square, variance, the sum with epsilon, and a root of that."""
    roots = next(filter(None, (_chain(edit, root, kinds) for kinds in spellings)), None)
    guarded = roots and variable_and_constant(roots[0])
    variance = guarded and _row_mean(edit, guarded[0])
    square = variance and _made_by(edit, variance.inputs[0], "mul")
    if not (roots and variance and square and square.inputs[0] is square.inputs[1]):
        return None
    centering = _made_by(edit, square.inputs[0], "sub")
    mean = centering and _row_mean(edit, centering.inputs[1])
    if centering and mean and mean.inputs[0] is centering.inputs[0]:
        return [mean, centering, square, variance, *roots]
    return None


def _chain(edit: Rewriter, tensor: Tensor, kinds: tuple[str, ...]) -> list[Node] | None:
    """The nodes that lead to a tensor, if they are of these kinds, counted back from it."""
    nodes: list[Node] = []
    for kind in kinds:
        if not (node := _made_by(edit, tensor, kind)):
            return None
        nodes.insert(0, node)
        tensor = node.inputs[0]
    return nodes


def _made_by(edit: Rewriter, tensor: Tensor, kind: str) -> Node | None:
    node = edit.producer(tensor)
    return node if float_kind(node) == kind else None


def _row_mean(edit: Rewriter, tensor: Tensor) -> Node | None:
    node = edit.producer(tensor)
    return node if node and node.op == ops.Reduce("mean", (len(tensor.shape) - 1,)) else None
