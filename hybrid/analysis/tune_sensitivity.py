"""Measures how much each node, alone in int8, disturbs a float model's results."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from hybrid.analysis.work import total_multiply_adds
from hybrid.compiler.int8 import Ranges
from hybrid.compiler.precision import with_precisions
from hybrid.compiler.statistics import energy
from hybrid.graph import Graph, Node, Tensor, interpreter, ops

MOST_SAMPLES = 8
_BUDGET_MULTIPLY_ADDS = 10**11


def sensitivities(
    graph: Graph, nodes: Sequence[Node], ranges: Ranges, samples: Sequence[list[np.ndarray]]
) -> dict[Node, float]:
    """The relative error that each of `nodes` causes in the output that it hurts most."""
    watched = _watched(graph)
    alone = {node: _in_int8(node, ranges) for node in nodes}
    noise, signal = {node: np.zeros(len(watched)) for node in nodes}, np.zeros(len(watched))
    for arrays in samples[: max(1, _BUDGET_MULTIPLY_ADDS // max(1, len(nodes) * total_multiply_adds(graph)))]:
        exact = dict(interpreter.trace(graph, arrays))
        signal += [_finite_energy(exact[tensor]) for tensor in watched]
        for node, part in alone.items():
            results = interpreter.run(part, [exact[tensor] for tensor in part.inputs])
            changed = _propagated(graph.nodes, exact, dict(zip(node.outputs, results, strict=True)))
            noise[node] += [_finite_energy(changed[t] - exact[t]) if t in changed else 0 for t in watched]
    return {node: math.sqrt(np.max(noise[node] / np.maximum(signal, 1e-30), initial=0)) for node in nodes}


def _watched(graph: Graph) -> list[Tensor]:
    """The float tensors nearest to the outputs. A softmax hides errors until they flip it, so its operand stands in."""
    producers = graph.producers()
    watched, seen, pending = [], set(), list(graph.outputs)
    while pending:
        tensor = pending.pop()
        if tensor in seen or tensor not in producers:
            continue
        seen.add(tensor)
        if tensor.is_float and not isinstance(producers[tensor].op, ops.Softmax | ops.Reshape | ops.Transpose):
            watched.append(tensor)
        else:
            pending += producers[tensor].inputs
    return watched


def _in_int8(node: Node, ranges: Ranges) -> Graph:
    part = Graph(tuple(dict.fromkeys(t for t in node.inputs if t.data is None)), node.outputs, (node,))
    return with_precisions(part, {node: "int8"}, ranges, converts_boundary=False)


def _propagated(
    nodes: Iterable[Node], exact: Mapping[Tensor, np.ndarray], changed: dict[Tensor, np.ndarray]
) -> dict[Tensor, np.ndarray]:
    """Adds to `changed` every tensor that depends on those in it."""
    for node in nodes:
        if any(tensor in changed for tensor in node.inputs):
            operands = [changed.get(t, exact[t]) if t.data is None else t.data for t in node.inputs]
            changed.update(zip(node.outputs, interpreter.evaluate(node, operands), strict=True))
    return changed


def _finite_energy(values: np.ndarray) -> float:
    return energy(np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0))
