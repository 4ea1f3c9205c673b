"""Reductions and softmax."""

import math
from typing import Literal

from hybrid.graph import Tensor, ops
from hybrid.importers.builder import Builder, inverse, replaced
from hybrid.importers.onnx.source_node import SourceNode, converts, expect

_KINDS: dict[str, Literal["mean", "sum", "max", "min"]] = {
    "ReduceMean": "mean", "ReduceSum": "sum", "ReduceMax": "max", "ReduceMin": "min",
    "GlobalAveragePool": "mean", "GlobalMaxPool": "max",
}  # fmt: skip


def _reduced_axes(node: SourceNode, x: Tensor) -> tuple[int, ...]:
    rank = len(x.shape)
    if node.op_type.startswith("Global"):
        return tuple(range(2, rank))
    unlisted = () if node.get("noop_with_empty_axes") else range(rank)
    return tuple(sorted(node.axes(node.get("axes") or unlisted, rank)))


@converts(*_KINDS, ignores=("keepdims",))
def reduce(node: SourceNode, x: Tensor, *_: Tensor) -> Tensor:
    expect(x.size and x.dtype != "bool")
    axes = _reduced_axes(node, x)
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


@converts("Softmax", "LogSoftmax")
def softmax(node: SourceNode, x: Tensor) -> Tensor:
    expect(x.size)
    build, axis = node.build, node.axis(node.get("axis"), len(x.shape))
    along = _softmax if node.op_type == "Softmax" else _log_softmax
    if node.version >= 13 or math.prod(x.shape[axis + 1 :]) == 1:
        return along(build, x, axis)
    # Older opsets take all the axes from `axis` on as one.
    return build.reshape(along(build, build.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:]))), axis), x.shape)


def _softmax(build: Builder, x: Tensor, axis: int) -> Tensor:
    order = [*(other for other in range(len(x.shape)) if other != axis), axis]
    with build.unattributed():
        rows = build.transpose(x, order)
    result = build.emit(ops.Softmax(), [rows], rows.shape)
    with build.unattributed():
        return build.transpose(result, inverse(order))


def _log_softmax(build: Builder, x: Tensor, axis: int) -> Tensor:
    shifted = build.binary("sub", x, build.reduce(ops.Reduce("max", (axis,)), x))
    total = build.reduce(ops.Reduce("sum", (axis,)), build.unary("exp", shifted))
    return build.binary("sub", shifted, build.unary("log", total))
