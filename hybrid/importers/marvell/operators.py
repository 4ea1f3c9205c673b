"""The layer kinds of Marvell's code generator, in our operators."""

import math
from collections.abc import Callable, Mapping

import msgspec
import numpy as np

from hybrid.graph import Graph, Node, Tensor, constant, ops
from hybrid.graph.operators import Pair, Shape
from hybrid.importers.marvell.constants import Bound
from hybrid.importers.marvell.description import Description, Step
from tvm_ext.errors import Error


class _Translation:
    """The nodes for one step."""

    def __init__(self, name: str, step: Step, operands: list[Tensor], constants: Mapping[str, np.ndarray]) -> None:
        self.name = name
        self.step = step
        self.attributes = step.attributes
        self.operands = operands
        self.constants = constants
        self.nodes: list[Node] = []

    def add(self, op: ops.Operator, shape: Shape, *inputs: Tensor | np.ndarray) -> Tensor:
        tensors = tuple(x if isinstance(x, Tensor) else constant(np.asarray(x, np.float32, order="C")) for x in inputs)
        self.nodes.append(Node(op, tensors, (Tensor(self.name, shape, "float32"),), (self.name,)))
        return self.nodes[-1].output

    def binary(self, kind: ops.BinaryKind, x: Tensor, y: Tensor | np.ndarray) -> Tensor:
        try:
            shape = np.broadcast_shapes(x.shape, y.shape)
        except ValueError:
            raise Error(f"the shapes {x.shape} and {y.shape} do not broadcast.") from None
        return self.add(ops.Binary(kind), shape, x, y)

    def transpose(self, x: Tensor, axes: list[int]) -> Tensor:
        if sorted(axes) != list(range(len(x.shape))):
            raise Error(f"{axes} is not an order of {len(x.shape)} axes.")
        return self.add(ops.Transpose(tuple(axes)), tuple(x.shape[axis] for axis in axes), x)

    def operand(self, rank: int | None = None) -> Tensor:
        if len(self.operands) != 1 or rank not in (None, len(self.operands[0].shape)):
            raise Error(f"it cannot take operands of the shapes {[x.shape for x in self.operands]}.")
        return self.operands[0]

    def kernel(self, rank: int) -> np.ndarray:
        if "kernel" not in self.constants or self.constants["kernel"].ndim != rank:
            raise Error(f"it needs a kernel of {rank} axes.")
        return self.constants["kernel"]


def build_graph(symbol: str, description: Description, constants: Bound) -> Graph:
    values = {step: Tensor(f"{symbol}/input_{step.index}", step.shape, "float32") for step in description.inputs}
    nodes: list[Node] = []
    source_ops = {}
    for step in description.operators:
        name = f"{symbol}/{step.kind}_{step.index}"
        translation = _Translation(name, step, [values[operand] for operand in step.operands], constants[step])
        try:
            _translate(translation)
        except Error as error:
            raise Error(f"in {step}, {error}") from error
        nodes += translation.nodes
        values[step] = nodes[-1].output
        source_ops[name] = step.kind
    inputs, outputs = (tuple(values[step] for step in steps) for steps in (description.inputs, description.outputs))
    return Graph(inputs, outputs, tuple(nodes), source_ops, tuple(tensor.name for tensor in outputs))


def _translate(t: _Translation) -> None:
    if t.step.kind not in _KINDS:
        raise Error("the kind of layer is unknown.")
    result = _KINDS[t.step.kind](t)
    if result.shape != t.step.shape:
        # This is also how a fused pad shows, when its widths have replaced the operator's own padding.
        raise Error(f"the attributes give the shape {result.shape}, but {t.step.shape} is recorded.")
    if t.attributes.activation_type:
        last = t.nodes[-1]
        if isinstance(last.op, ops.Clipping):
            t.nodes[-1] = Node(msgspec.structs.replace(last.op, low=0.0), last.inputs, last.outputs, last.sources)
        else:
            t.add(ops.Clip(low=0.0), result.shape, result)


def _axis_order(source: str, target: str) -> list[int]:
    return [source.find(letter) for letter in target]


def _window_counts(t: _Translation, x: Tensor, size: Pair) -> tuple[Pair, Pair]:
    """The result's height and width, and how far the last windows reach past the padding."""
    a, counts, excess = t.attributes, [], []
    for axis in (0, 1):
        room = x.shape[1 + axis] + a.padding[axis] + a.padding[2 + axis] - (size[axis] - 1) * a.dilation[axis] - 1
        excess.append(-room % a.strides[axis] if a.ceil_mode[0] else 0)
        counts.append((room + excess[-1]) // a.strides[axis] + 1)
    return (counts[0], counts[1]), (excess[0], excess[1])


def _affine_steps(t: _Translation, rank: int) -> list[tuple[ops.BinaryKind, np.ndarray]]:
    """The bias and the batch norm that follow a product with `rank` axes."""
    a, c = t.attributes, t.constants
    steps: list[tuple[ops.BinaryKind, np.ndarray]] = [("add", c["bias"])] if "bias" in c else []
    statistics = [c[role].astype(np.float64) for role in ("gamma", "beta", "mean", "var") if role in c]
    if statistics:
        if len(statistics) < 4 or len({s.size for s in statistics}) > 1 or not -rank <= a.axis[0] < rank:
            raise Error("the batch norm is incomplete.")
        gamma, beta, mean, var = (s.reshape(-1, *[1] * (rank - 1 - a.axis[0] % rank)) for s in statistics)
        factor = (gamma if a.scale[0] else 1) / np.sqrt(var + a.epsilon[0])
        steps += [("mul", factor), ("add", (beta if a.center[0] else 0) - mean * factor)]
    return steps


def _product(t: _Translation, op: ops.Operator, shape: Shape, x: Tensor, weights: np.ndarray) -> Tensor:
    """A convolution or a dense layer. What follows it is folded in for as long as that varies by channel only."""
    steps, channels = _affine_steps(t, len(shape)), len(weights)
    factor, bias = np.ones(channels), np.zeros(channels)
    while steps and (value := steps[0][1]).ndim <= len(shape) and (value.size == 1 or _is_row(value, channels)):
        if steps.pop(0)[0] == "mul":
            factor, bias = factor * value.ravel(), bias * value.ravel()
        else:
            bias = bias + value.ravel()
    if (factor != 1).any():
        weights = weights * factor.reshape(-1, *[1] * (weights.ndim - 1))
    result = t.add(op, shape, x, weights, bias)
    for kind, value in steps:
        result = t.binary(kind, result, value)
    return result


def _is_row(array: np.ndarray, length: int) -> bool:
    return array.size == array.shape[-1] == length


def _convolution(t: _Translation) -> Tensor:
    a, x = t.attributes, t.operand(4)
    if sorted(a.kernel_layout[0]) != sorted("OHWI"):
        raise Error(f"the kernel's layout {a.kernel_layout[0]!r} is unknown.")
    weights = t.kernel(4).transpose(_axis_order(a.kernel_layout[0], "OHWI"))
    counts, _ = _window_counts(t, x, (weights.shape[1], weights.shape[2]))
    op = ops.Conv(strides=a.strides, dilations=a.dilation, padding=a.padding, groups=a.groups[0])
    return _product(t, op, (x.shape[0], *counts, len(weights)), x, weights)


def _fully_connected(t: _Translation) -> Tensor:
    weights = t.kernel(2)
    outputs, width = weights.shape
    if not t.attributes.weights_need_transform:
        return _product(t, ops.Dense(), (*t.operand().shape[:-1], outputs), t.operand(), weights)
    # The weights expect a flattened NCHW tensor. If a row is one image, they are reordered in its place.
    x = t.operand(4)
    _, rows, columns, channels = x.shape
    if width == rows * columns * channels:
        weights = weights.reshape(outputs, channels, rows, columns).transpose(0, 2, 3, 1).reshape(outputs, width)
    else:
        x = t.transpose(x, [0, 3, 1, 2])
    leading = t.step.shape[:-1]
    return _product(t, ops.Dense(), (*leading, outputs), t.add(ops.Reshape(), (*leading, width), x), weights)


def _pool(t: _Translation) -> Tensor:
    a, x = t.attributes, t.operand(4)
    if a.pool_size is None:
        raise Error("the window has no size.")
    counts, excess = _window_counts(t, x, a.pool_size)
    batch, rows, columns, channels = x.shape
    top, left, bottom, right = a.padding
    average = t.step.kind == "Avgpool2D"
    count_padding = average and a.count_include_pad[0]
    if count_padding and any(excess):
        # The padding counts towards the mean, but what ceil_mode adds to it does not.
        padded = (batch, top + rows + bottom, left + columns + right, channels)
        x = t.add(ops.Pad((0, top, left, 0), (0, bottom, right, 0)), padded, x)
        top = left = bottom = right = 0
        count_padding = False
    padding = (top, left, bottom + excess[0], right + excess[1])
    op: ops.Operator = ops.MaxPool(kernel=a.pool_size, strides=a.strides, dilations=a.dilation, padding=padding)
    if average:
        op = ops.AveragePool(**msgspec.structs.asdict(op), count_padding=count_padding)
    return t.add(op, (batch, *counts, channels), x)


def _global_pool(t: _Translation) -> Tensor:
    x = t.operand(4)
    op = ops.Reduce("mean" if t.step.kind == "GlobalAvgpool2D" else "max", (1, 2))
    return t.add(op, (x.shape[0], 1, 1, x.shape[3]), x)


def _sum(t: _Translation) -> Tensor:
    if "input" in t.constants:
        return t.binary("add", t.operand(), t.constants["input"])
    if len(t.operands) == 1 and t.attributes.num_inputs == 1:  # an operand used twice is listed once
        return t.binary("add", t.operand(), t.operand())
    if len(t.operands) != 2:
        raise Error(f"a sum cannot have {len(t.operands)} operands.")
    return t.binary("add", *t.operands)


def _concatenation(t: _Translation) -> Tensor:
    parts, rank = t.operands, len(t.step.shape)
    if not parts or t.attributes.num_inputs not in (None, len(parts)):
        raise Error("an operand is a constant, whose place the description omits.")
    if not -rank <= t.attributes.axis[0] < rank or any(len(x.shape) != rank for x in parts):
        raise Error("the axis or the operands do not fit the result.")
    axis = t.attributes.axis[0] % rank
    if len(parts) == 1:  # as for a sum
        parts = parts * min(max(t.step.shape[axis] // parts[0].shape[axis], 1), _MOST_REPEATS)
    shape = (*parts[0].shape[:axis], sum(x.shape[axis] for x in parts), *parts[0].shape[axis + 1 :])
    return t.add(ops.Concat(axis), shape, *parts)


def _reshape(t: _Translation) -> Tensor:
    if t.operand().size != math.prod(t.step.shape):
        raise Error(f"{t.operand().shape} cannot be reshaped to {t.step.shape}.")
    return t.add(ops.Reshape(), t.step.shape, t.operand())


def _transposition(t: _Translation) -> Tensor:
    x = t.operand()
    rank = len(x.shape)
    numbers = {str(axis): axis % rank for axis in range(-rank, rank)}
    axes = [numbers.get(text, -1) for text in t.attributes.axes if text]
    return t.transpose(x, axes or list(reversed(range(rank))))


_MOST_REPEATS = 1024
_KINDS: dict[str, Callable[[_Translation], Tensor]] = {
    "Conv2D": _convolution,
    "FC": _fully_connected,
    "Maxpool2D": _pool,
    "Avgpool2D": _pool,
    "GlobalMaxpool2D": _global_pool,
    "GlobalAvgpool2D": _global_pool,
    "Sum2D": _sum,
    "Concat": _concatenation,
    "reshape": _reshape,
    "nn.batch_flatten": _reshape,
    "squeeze": _reshape,
    "transpose": _transposition,
    "layout_transform": lambda t: t.transpose(
        t.operand(), _axis_order(t.attributes.src_layout[0], t.attributes.dst_layout[0])
    ),
}
