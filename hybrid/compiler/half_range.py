"""Finds the nodes whose values fp16 cannot hold, from the constant that causes it until they are bounded again."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from hybrid.compiler.links import Links
from hybrid.compiler.rules import HEAVY, WEIGHTED, operator_name
from hybrid.graph import Graph, Node, Tensor, ops

HALF_MAX = 65504.0
HALF_FAINT = 2.0**-21
"""Below this, fp16 keeps fewer than four bits of a value."""

_BOUNDING = {"softmax", "layer_norm", "lstm", "sigmoid", "tanh", "erf", "hard_sigmoid", "log"}
_KEEPS_FAINT = {"sqrt", "rsqrt", "reciprocal"}


@dataclasses.dataclass(frozen=True)
class _Excess:
    """A tensor beyond fp16: its estimated magnitude, given operands of about 1, and where that came from."""

    magnitude: float
    cause: str


def beyond_half(graph: Graph, peaks: Mapping[Tensor, float]) -> dict[Node, str]:
    """The reason for each such node. `peaks` holds the largest magnitudes that calibration saw, if there was any."""
    label = Links(graph).label
    excess = {
        tensor: _Excess(peak, f"calibration saw {peak:.3g} in {label(tensor)}")
        for tensor, peak in peaks.items()
        if peak > HALF_MAX
    }
    reasons = {}
    for node in graph.nodes:
        constants = _constant_magnitudes(node)
        found = [excess[tensor] for tensor in node.inputs if tensor in excess]
        found += [
            _Excess(magnitude, f"{node.name!r} has a constant of {magnitude:.3g}")
            for position, magnitude in constants.items()
            if magnitude > HALF_MAX or (0 < magnitude < HALF_FAINT and not _is_bias(node, position))
        ]
        measured = node.output in peaks and isinstance(node.op, HEAVY)
        if found and not measured and (result := _result(node, found, constants, excess)):
            excess.update({tensor: result for tensor in node.outputs if tensor.is_float})
        found += [excess[tensor] for tensor in node.outputs if tensor in excess]
        if found:
            reasons[node] = f"values must fit fp16 (up to {HALF_MAX:g}), but {found[0].cause}"
    return reasons


def _is_bias(node: Node, position: int) -> bool:
    return position == 2 and isinstance(node.op, (*WEIGHTED, ops.LayerNorm))


def _constant_magnitudes(node: Node) -> dict[int, float]:
    """By operand position; -1 is for an attribute. Infinities are exact in fp16, so they do not count."""
    magnitudes = {i: _largest(t.data) for i, t in enumerate(node.inputs) if t.data is not None and t.is_float}
    if isinstance(node.op, ops.Pad) and node.output.is_float:
        magnitudes[-1] = _largest(np.array(node.op.value))
    elif isinstance(node.op, ops.Clip) and node.output.is_float:
        magnitudes[-1] = max(node.op.low or 0.0, -(node.op.high or 0.0), 0.0)
    elif isinstance(node.op, ops.Dequantize) and (quantization := node.inputs[0].quantization):
        magnitudes[-1] = max(255 * quantization.scale, 1.0)
    return magnitudes


def _largest(data: np.ndarray) -> float:
    largest = max(float(data.max(initial=0)), -float(data.min(initial=0)))
    return largest if np.isfinite(largest) else float(np.abs(data[np.isfinite(data)]).max(initial=0))


def _result(
    node: Node, found: list[_Excess], constants: Mapping[int, float], excess: Mapping[Tensor, _Excess]
) -> _Excess | None:
    """What a node makes of operands beyond fp16."""
    name, worst = operator_name(node.op), max(found, key=lambda item: item.magnitude)
    if name in _BOUNDING or (isinstance(node.op, ops.Clipping) and _is_bounded(node.op)):
        return None
    if worst.magnitude < HALF_FAINT:
        # A guard such as x + 1e-12 matters until the division that it protects.
        guards = name in ("add", "max", "clip") and all(tensor not in excess for tensor in node.inputs)
        return worst if guards or name in _KEEPS_FAINT or isinstance(node.op, ops.Movement) else None
    sizes = [excess[t].magnitude if t in excess else constants.get(i, 1.0) for i, t in enumerate(node.inputs)]
    magnitude = worst.magnitude
    if name == "mul" or isinstance(node.op, HEAVY):
        magnitude = max([sizes[0] * sizes[1], *sizes[2:]])
    elif name == "div":
        magnitude = sizes[0] / max(sizes[1], HALF_FAINT)
    return _Excess(magnitude, worst.cause) if magnitude > HALF_MAX else None


def _is_bounded(op: ops.Clipping) -> bool:
    return all(bound is not None and abs(bound) <= HALF_MAX for bound in (op.low, op.high))
