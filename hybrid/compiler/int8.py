"""The int8 form of a float operator: the ranges of its tensors, and its weights and bias as integers."""

import copy
import dataclasses
import math
from collections.abc import Iterable, Mapping

import numpy as np

from hybrid.compiler.links import Links
from hybrid.compiler.rules import HEAVY, operator_name
from hybrid.compiler.statistics import Summary
from hybrid.graph import Graph, Node, Quantization, Tensor, constant, fixed_point, ops

Range = tuple[float, float]
STEPS = 255
SMALLEST_SCALE = 1e-30
_ANY: Range = (-math.inf, math.inf)
_LARGEST_BIAS = 2**29
_SMALLEST_MULTIPLIER = 2.0**-24

# Beyond these bounds a function changes by less than a thousandth.
_RESPONSIVE: dict[str, Range] = {
    "sigmoid": (-8, 8),
    "tanh": (-4, 4),
    "erf": (-3, 3),
    "silu": (-10, math.inf),
    "gelu": (-4, math.inf),
    "gelu_tanh": (-4, math.inf),
    "hard_swish": (-3, math.inf),
}
_ARITHMETIC = {"add", "sub", "mul", "clip", "max_pool", "leaky_relu", "hard_sigmoid", "neg", "abs", *_RESPONSIVE}


def has_form(node: Node) -> bool:
    """Whether calibration quantizes this kind of node. Those with steep or unbounded functions are left in float."""
    op = node.op
    if not all(tensor.dtype in ("float16", "float32") and tensor.size for tensor in (node.output, *node.inputs[:1])):
        return False
    if isinstance(op, ops.AveragePool):
        return not (op.count_padding and any(op.padding))
    return operator_name(op) in _ARITHMETIC or (
        isinstance(op, (*HEAVY, ops.Movement, ops.Reduce)) and not isinstance(op, ops.Lstm)
    )


def operator(node: Node) -> ops.Operator:
    """The operator for the int8 node. A global pool becomes a mean, which has a finer scale of its own."""
    op = node.op
    if not isinstance(op, ops.AveragePool):
        return op
    is_global = op.kernel == node.inputs[0].shape[1:3] and not any(op.padding)
    if is_global and (op.low, op.high) == (None, None):
        return ops.Reduce("mean", (1, 2))
    return ops.AveragePool(
        kernel=op.kernel, strides=op.strides, dilations=op.dilations, padding=op.padding, low=op.low, high=op.high
    )


def imposes_quantization(op: ops.Operator) -> bool:
    """Whether the operands must be brought to the result's quantization."""
    return isinstance(op, ops.Concat) or (isinstance(op, ops.Pad) and op.value != 0)


def keeps_quantization(op: ops.Operator) -> bool:
    """Whether the result has its operand's quantization."""
    is_extreme = isinstance(op, ops.Reduce) and op.kind in ("max", "min")
    return is_extreme or isinstance(op, ops.Movement | ops.MaxPool | ops.AveragePool)


def selects(op: ops.Operator) -> bool:
    """Whether each result is one of the operands' values, so that clamping them only clamps it."""
    return keeps_quantization(op) and not isinstance(op, ops.AveragePool | ops.Resize)


def holding_scores(nodes: Iterable[Node]) -> set[Tensor]:
    """The tensors with values on a scale of 0 to 1, however small they happen to be."""
    found: set[Tensor] = set()
    for node in nodes:
        moves_scores = isinstance(node.op, ops.Movement) and not found.isdisjoint(node.inputs)
        if moves_scores or operator_name(node.op) in ("sigmoid", "softmax"):
            found.add(node.output)
    return found


def responsive_range(tensor: Tensor, links: Links) -> Range:
    """The values outside which no reader of a tensor can tell a difference."""
    ranges = [_responsive_range(node.op) for node in links.readers(tensor)]
    if not ranges or tensor in links.outputs:
        return _ANY
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _responsive_range(op: ops.Operator) -> Range:
    if isinstance(op, ops.Clip):
        return -math.inf if op.low is None else op.low, math.inf if op.high is None else op.high
    if isinstance(op, ops.Unary) and op.kind == "hard_sigmoid" and op.alpha > 0:
        return -op.beta / op.alpha, (1 - op.beta) / op.alpha
    return _RESPONSIVE.get(op.kind, _ANY) if isinstance(op, ops.Unary) else _ANY


class Ranges:
    """The range that int8 is to cover for each float tensor of a calibrated graph. It always includes zero."""

    def __init__(self, graph: Graph, summaries: Mapping[Tensor, Summary]) -> None:
        self.links = Links(graph)
        self._summaries = dict(summaries)
        self._scores = holding_scores(graph.nodes)
        self._ranges: dict[Tensor, Range] = {}
        self._shared: dict[Tensor, Tensor] = {}

    def summary(self, tensor: Tensor) -> Summary:
        if tensor.data is not None and tensor not in self._summaries:
            self._summaries[tensor] = Summary.of(tensor.data)
        return self._summaries[tensor]

    def own(self, tensor: Tensor) -> Range:
        if tensor not in self._ranges:
            low, high = self._expected(tensor)
            least, most = responsive_range(tensor, self.links)
            self._ranges[tensor] = max(low, min(least, 0)), min(high, max(most, 0))
        return self._ranges[tensor]

    def _expected(self, tensor: Tensor) -> Range:
        """A score may be high although it seldom or never was in calibration, so it and its logit get room for that."""
        (low, high), reader = self.summary(tensor).robust_range(), self.links.only_reader(tensor)
        if tensor in self._scores:
            return low, max(high, 1.0)
        return low, max(high, -low) if reader and operator_name(reader.op) == "sigmoid" else high

    def for_nodes(self, nodes: set[Node]) -> "Ranges":
        """These ranges, given the nodes that are int8: a tensor that one of them only selects from takes its range."""
        result = copy.copy(self)
        result._shared = {}
        for node in reversed(self.links.nodes):
            if node in nodes and selects(node.op):
                owner = result._shared.get(node.output, node.output)
                operands = (t for t in node.inputs if t.is_float and self.links.only_reader(t))
                result._shared.update(dict.fromkeys(operands, owner))
        return result

    def quantization(self, tensor: Tensor) -> Quantization:
        return covering(*self.own(self._shared.get(tensor, tensor)))

    def channel_means(self, tensor: Tensor) -> np.ndarray | None:
        """None if outliers or infinities make them meaningless."""
        summary = self.summary(tensor)
        means = summary.sums / max(summary.rows, 1)
        has_outliers = summary.robust_range() != (-summary.below.ranked(0), summary.above.ranked(0))
        return means if summary.is_finite and not has_outliers and np.isfinite(means).all() else None


def covering(low: float, high: float) -> Quantization:
    """The int8 quantization of a range that includes zero."""
    scale = float(np.float32(max((high - low) / STEPS, SMALLEST_SCALE) if high > low else 1 / STEPS))
    return Quantization(scale, min(round(-low / scale), STEPS) - 128)


def encoded(tensor: Tensor, quantization: Quantization) -> Tensor:
    """The int8 tensor that stands for a float one."""
    data = tensor.data
    if data is not None:
        steps = fixed_point.round_away(np.nan_to_num(data.astype(np.float64) / quantization.scale))
        data = np.asarray(np.clip(steps + quantization.zero_point, -128, 127), np.int8)
    return dataclasses.replace(tensor, dtype="int8", quantization=quantization, data=data)


def weights_and_bias(node: Node, x: Tensor, result: Quantization, means: np.ndarray | None) -> tuple[Tensor, Tensor]:
    """Symmetric weights with a scale for each output channel, and the int32 bias, given the quantized operand `x`.

    With the `means` of x's channels, the bias makes up for what rounding the weights adds on average.
    """
    _, weights, bias = node.inputs
    assert weights.data is not None and bias.data is not None and x.quantization is not None
    rows = weights.data.astype(np.float32, copy=False).reshape(len(weights.data), -1)
    offsets, x_scale = bias.data.astype(np.float64), x.quantization.scale
    # A channel of tiny or zero weights gets a coarser scale, so that its bias fits and its multiplier is not zero.
    floors = np.maximum(np.abs(offsets) / _LARGEST_BIAS, result.scale * _SMALLEST_MULTIPLIER) / x_scale
    scales = np.maximum(np.abs(rows).max(1) / 127, floors).clip(SMALLEST_SCALE, 1 / SMALLEST_SCALE).astype(np.float32)
    codes = np.rint(rows / scales[:, None]).clip(-127, 127)
    if means is not None and not isinstance(node.op, ops.ConvTranspose):
        groups = len(means) // weights.shape[-1]
        errors = (codes * scales[:, None] - rows).reshape(groups, len(rows) // groups, -1, weights.shape[-1]).sum(2)
        offsets = offsets - np.einsum("goc,gc->go", errors, means.reshape(groups, -1)).ravel()
    steps = np.rint(offsets / (x_scale * scales.astype(np.float64))).clip(-2 * _LARGEST_BIAS, 2 * _LARGEST_BIAS)
    quantization = Quantization(float(scales.max()), 0, tuple(scales.tolist()))
    return (
        constant(codes.astype(np.int8).reshape(weights.shape), weights.name, quantization),
        constant(steps.astype(np.int32), bias.name),
    )
