"""Reductions and softmax."""

import math
from typing import Literal

import numpy as np

from hybrid.graph import Tensor, constant, ops
from hybrid.importers.builder import inverse, replaced
from hybrid.importers.onnx.source_node import SourceNode, converts, expect

_KINDS: dict[str, Literal["mean", "sum", "max", "min"]] = {
    "ReduceMean": "mean", "ReduceSum": "sum", "ReduceMax": "max", "ReduceMin": "min",
    "GlobalAveragePool": "mean", "GlobalMaxPool": "max",
}  # fmt: skip


def reduced_axes(node: SourceNode, x: Tensor) -> tuple[int, ...]:
    rank = len(x.shape)
    if node.op_type.startswith("Global"):
        return tuple(range(2, rank))
    unlisted = () if node.get("noop_with_empty_axes") else range(rank)
    return tuple(sorted(node.axes(node.get("axes") or unlisted, rank)))


@converts(*_KINDS, ignores=("keepdims",))
def reduce(node: SourceNode, x: Tensor, *_: Tensor) -> Tensor:
    expect(x.size and x.dtype != "bool")
    axes = reduced_axes(node, x)
    return node.build.reshape(node.build.reduce(ops.Reduce(_KINDS[node.op_type], axes), x), node.shape) if axes else x


@converts("ArgMax", "ArgMin", ignores=("keepdims",))
def arg_reduce(node: SourceNode, x: Tensor) -> Tensor:
    expect(x.size)
    build, axis, last = node.build, node.axis(node.get("axis"), len(x.shape)), node.get("select_last_index")
    size = x.shape[axis]
    searched = build.slice(x, {axis: range(size)[::-1]}) if last else x
    op = ops.ArgReduce("max" if node.op_type == "ArgMax" else "min", axis)
    index = build.emit(op, [searched], replaced(x.shape, axis, 1), "int64")
    return build.reshape(build.binary("add", build.unary("neg", index), size - 1) if last else index, node.shape)


@converts("Softmax")
def softmax(node: SourceNode, x: Tensor) -> Tensor:
    build, (rows, axis) = node.build, softmax_rows(node, x)
    order = [*(other for other in range(len(rows.shape)) if other != axis), axis]
    with build.unattributed():
        rows = build.transpose(rows, order)
    result = build.emit(ops.Softmax(), [rows], rows.shape)
    with build.unattributed():
        return build.reshape(build.transpose(result, inverse(order)), x.shape)


@converts("LogSoftmax", any_type=True)
def log_softmax(node: SourceNode, x: Tensor) -> Tensor:
    """The largest value adds exactly 1 to the sum. Summing the rest apart keeps a result near 0 accurate."""
    apply, (rows, axis) = node.scope.apply, softmax_rows(node, x)
    axes, one = constant(np.array([axis])), constant(np.ones((), x.dtype))
    shifted = apply("Sub", rows, apply("ReduceMax", rows, axes))
    powers = apply("Exp", shifted)
    ones = apply("Floor", powers)
    ties = apply("Sub", apply("ReduceSum", ones, axes), one)
    rest = apply("Add", apply("ReduceSum", apply("Sub", powers, ones), axes), ties)
    return node.build.reshape(apply("Sub", shifted, apply("Log1p", rest, opset=29)), x.shape)


def softmax_rows(node: SourceNode, x: Tensor) -> tuple[Tensor, int]:
    """A softmax's operand and axis. Opsets before 13 take all the axes from `axis` on as one."""
    expect(x.size)
    axis = node.axis(node.get("axis"), len(x.shape))
    if node.version >= 13 or math.prod(x.shape[axis + 1 :]) == 1:
        return x, axis
    return node.build.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:]))), axis
