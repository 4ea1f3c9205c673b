"""Finds the nodes that int8 would destroy, and says why."""

import math

import numpy as np

from hybrid.compiler import int8
from hybrid.compiler.rules import HEAVY, WEIGHTED, operator_name
from hybrid.compiler.statistics import Summary, energy
from hybrid.graph import Graph, Node, Tensor, ops

FEWEST_STEPS = 8
"""What the median channel and the median sample must span, of int8's 255 steps."""
FEWEST_STEPS_OF_A_PART = 16
"""What each operand of a concat, and the result of a slice, must span."""
MOST_NOISE = 0.1
"""The relative error that the rounding of an operand may cause in a convolution or a matrix product."""
_ENOUGH_ROWS = 16
_LARGEST_SUM = 2**31 - 1


def obstacle(node: Node, ranges: int8.Ranges) -> str | None:
    """Why a float node cannot be int8 even on request."""
    label = ranges.links.label
    if not int8.has_form(node):
        return f"calibration has no int8 form of {operator_name(node.op)}"
    for tensor in _activations(node):
        if not ranges.summary(tensor).is_finite:
            return f"int8 needs finite values, and {label(tensor)} has others"
    if isinstance(node.op, WEIGHTED) and not all(np.isfinite(np.asarray(t.data)).all() for t in node.inputs[1:]):
        return "int8 needs finite weights"
    if _largest_sum(node, ranges) > _LARGEST_SUM:
        return "its int8 sums could overflow 32 bits"
    return None


def losses(graph: Graph, ranges: int8.Ranges) -> dict[Node, str]:
    """The nodes that make or read a tensor whose values one int8 scale would wipe out."""
    fragile, label = dict[Tensor, str](), ranges.links.label
    tensors = dict.fromkeys(t for node in graph.nodes if int8.has_form(node) for t in _activations(node))
    for tensor in tensors:
        if loss := _loss_within(tensor, ranges):
            fragile[tensor] = loss
    for node in filter(int8.has_form, graph.nodes):
        for x, noise in _noises(node, ranges).items():
            if noise > MOST_NOISE:
                cause = f"rounding {label(x)} to int8 would change the results of {node.name!r} by {noise:.0%}"
                # An activation hands on the rounding of its operand, whose steps are as coarse.
                producer = ranges.links.producers.get(x)
                before = producer.inputs if producer and isinstance(producer.op, ops.Unary | ops.Clip) else ()
                fragile |= {tensor: cause for tensor in (x, *before) if tensor not in fragile}
        for whole, part in _shared_scales(node):
            steps = _steps(_width(ranges, part), _width(ranges, whole))
            if 0 < steps < FEWEST_STEPS_OF_A_PART:
                fragile[whole] = f"{label(part)} would keep {steps:.2g} of int8's 255 steps within {label(whole)}"
    for node in graph.nodes:
        # Moving values about hides their channels from us, but mends nothing.
        moves = isinstance(node.op, ops.Movement) and not isinstance(node.op, ops.Slice)
        if moves and (inherited := next((fragile[t] for t in node.inputs if t in fragile), None)):
            fragile.setdefault(node.output, inherited)
    causes = ((node, [fragile[t] for t in (node.output, *node.inputs) if t in fragile]) for node in graph.nodes)
    return {node: found[0] for node, found in causes if found}


def _shared_scales(node: Node) -> list[tuple[Tensor, Tensor]]:
    """Pairs of a tensor and a part of it that must have the same quantization."""
    if int8.imposes_quantization(node.op):
        return [(node.output, part) for part in node.inputs]
    return [(node.inputs[0], node.output)] if isinstance(node.op, ops.Slice) else []


def median_of_live(spans: np.ndarray) -> float:
    """The median of the channels that are not constant; the lower one, if there are two. Infinite if there are none."""
    live = np.sort(spans[spans > 0])
    return float(live[(len(live) - 1) // 2]) if len(live) else math.inf


def _median_channel_span(summary: Summary, low: float, high: float) -> float:
    lows, highs = summary.lows.clip(low, high).astype(np.float64), summary.highs.clip(low, high)
    return median_of_live(highs - lows if summary.rows >= _ENOUGH_ROWS else np.maximum(-lows, highs))


def _activations(node: Node) -> list[Tensor]:
    """The tensors that get one scale each."""
    operands = node.inputs[:1] if isinstance(node.op, WEIGHTED) else node.inputs
    return [tensor for tensor in (*operands, node.output) if tensor.is_float]


def _width(ranges: int8.Ranges, tensor: Tensor) -> float:
    low, high = ranges.own(tensor)
    return high - low


def _steps(span: float, width: float) -> float:
    return int8.STEPS * span / width if width else int8.STEPS


def _loss_within(tensor: Tensor, ranges: int8.Ranges) -> str | None:
    summary, (low, high), label = ranges.summary(tensor), ranges.own(tensor), ranges.links.label
    if high - low < int8.STEPS * int8.SMALLEST_SCALE:
        return None if tensor.data is not None else f"calibration saw only zeros in {label(tensor)}"
    for what, span in (("channel", _median_channel_span(summary, low, high)), ("sample", summary.typical_peak)):
        if (steps := _steps(span, high - low)) < FEWEST_STEPS:
            return f"the median {what} of {label(tensor)} would keep {steps:.2g} of int8's 255 steps"
    return None


def _noises(node: Node, ranges: int8.Ranges) -> dict[Tensor, float]:
    """The relative error that rounding each operand causes in a product.

    It is large if weights amplify channels that have few steps, or if the result is a small difference of large values.
    """
    if not isinstance(node.op, HEAVY) or not (result := ranges.summary(node.output)).energy:
        return {}
    if isinstance(node.op, ops.MatMul):
        a, b = node.inputs
        terms = a.shape[-1]
        gains = {a: terms * ranges.summary(b).mean_square, b: terms * ranges.summary(a).mean_square}
    else:
        weights = np.asarray(node.inputs[1].data, np.float32)
        taps_used = 1 / math.prod(node.op.strides) if isinstance(node.op, ops.ConvTranspose) else 1
        gains = {node.inputs[0]: taps_used * energy(weights) / len(weights)}
    # A rounding error is uniform over one step. A zero has none, and a ReLU that gives zero passes none on.
    variances = {x: (_width(ranges, x) / int8.STEPS) ** 2 / 12 * ranges.summary(x).density for x in gains}
    return {x: math.sqrt(variances[x] * gain * result.density / result.mean_square) for x, gain in gains.items()}


def _largest_sum(node: Node, ranges: int8.Ranges) -> float:
    """A bound on the integers that the node forms, whatever its input. A multiplier above 1 first shifts them left."""
    op, x = node.op, node.inputs[0]
    scale, result_scale = (int8.covering(*ranges.own(t)).scale for t in (x, node.output))
    if isinstance(op, WEIGHTED):
        weights, bias = (np.abs(np.asarray(t.data, np.float32)) for t in node.inputs[1:])
        rows = weights.reshape(len(weights), -1)
        sums = rows.sum(1, dtype=np.float64)
        in_codes = int8.STEPS * 127 * (sums / np.maximum(rows.max(1), int8.SMALLEST_SCALE)).max()
        return max(2 * in_codes, 4 * (int8.STEPS * scale * sums + bias).max() / result_scale)
    if isinstance(op, ops.MatMul | ops.Binary):
        other_scale = int8.covering(*ranges.own(node.inputs[1])).scale
        if operator_name(op) in ("add", "sub"):
            return 8 * int8.STEPS * max(scale, other_scale) / result_scale
        terms = x.shape[-1] if isinstance(op, ops.MatMul) else 1
        return terms * int8.STEPS**2 * max(1, 4 * scale * other_scale / result_scale)
    terms = x.size // node.output.size if isinstance(op, ops.Reduce | ops.AveragePool) else 1
    return terms * int8.STEPS * (1 if int8.keeps_quantization(op) else max(1, 4 * scale / result_scale))
