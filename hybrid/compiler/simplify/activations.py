"""Recognises SiLU, GELU, hard-sigmoid and hard-swish where they are spelled out in smaller operators."""

import math

from hybrid.compiler.simplify import polynomials
from hybrid.compiler.simplify.matching import float_kind
from hybrid.compiler.simplify.polynomials import Polynomial
from hybrid.compiler.simplify.rewriting import Rewriter, graph_pass
from hybrid.graph import Node, Tensor, ops

_TANH_SLOPE = math.sqrt(2 / math.pi)
_TANH_CUBE = 0.044715


@graph_pass
def recognize_activations(edit: Rewriter, node: Node) -> Tensor | None:
    whole = polynomials.of_node(edit, node) if float_kind(node) else None
    if whole is None or len(whole.variables) > 2:
        return None
    for gate in whole.variables:
        producer = edit.sole_producer(gate)
        others = [tensor for tensor in whole.variables if tensor is not gate]
        if producer and (argument := _argument(edit, producer)) and len(argument.variables) == 1:
            x = argument.variables[0]
            op = _activation(whole, gate, producer.op, argument, x) if others in ([], [x]) else None
            if op and x.shape == node.output.shape:
                return edit.replace(node, op, [x], [*argument.nodes, producer, *whole.nodes])
    return None


def _argument(edit: Rewriter, gate: Node) -> Polynomial | None:
    """What a function or a clip is applied to."""
    if isinstance(gate.op, ops.Unary | ops.Clip) and gate.output.is_float:
        return polynomials.of_tensor(edit, gate.inputs[0])
    return polynomials.of_node(edit, gate) if isinstance(gate.op, ops.Binary) else None


def _activation(whole: Polynomial, gate: Tensor, op: ops.Operator, argument: Polynomial, x: Tensor) -> ops.Unary | None:
    is_gated = whole.equals({(x, gate): 1}, 1e-6) and argument.equals({(x,): 1}, 1e-6)
    is_half_gated = whole.equals({(x, gate): 0.5, (x,): 0.5}, 1e-6)
    match op:
        case ops.Unary(kind="sigmoid") if is_gated:
            return ops.Unary("silu")
        case ops.Unary(kind="hard_sigmoid", beta=0.5) if is_gated and math.isclose(op.alpha, 1 / 6, rel_tol=3e-4):
            return ops.Unary("hard_swish")
        case ops.Unary(kind="erf") if is_half_gated and argument.equals({(x,): math.sqrt(0.5)}):
            return ops.Unary("gelu")
        case ops.Unary(kind="tanh") if is_half_gated:
            fits = argument.equals({(x,): _TANH_SLOPE, (x, x, x): _TANH_SLOPE * _TANH_CUBE})
            return ops.Unary("gelu_tanh") if fits else None
        case ops.Clipping(low=0, high=6) if argument.equals({(x,): 1, (): 3}, 0):
            if whole.equals({(x, gate): 1 / 6}):
                return ops.Unary("hard_swish")
            if list(whole.terms) == [(gate,)] and whole.equals({(gate,): 1 / 6}):
                return ops.Unary("hard_sigmoid", 1 / 6, 0.5)
    return None
