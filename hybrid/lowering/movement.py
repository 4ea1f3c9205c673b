"""The rules for operators that move values. Most give a view, or have their operands produced in place."""

import math
from collections.abc import Iterator

import numpy as np

from hybrid.graph import Graph, Node, Tensor, fixed_point, ops
from hybrid.lowering.fusion import Group
from hybrid.lowering.schedule import Schedule, code_shift
from hybrid.lowering.views import View
from tvm_ext.codegen.kernels.gather import Gather
from tvm_ext.codegen.values import itemsize


def wish_for_places(schedule: Schedule, graph: Graph) -> None:
    """Passes the place of each result back to the operands that could be produced there."""
    for node in reversed(graph.nodes):
        wish, places = schedule.wishes.get(node.output), []
        if not node.output.size:
            continue
        if isinstance(node.op, ops.Concat | ops.Pad):
            schedule.wishes[node.output] = schedule.target(node.output)
            places = list(_places(node, schedule.wishes[node.output]))
        elif wish and isinstance(node.op, ops.Transpose):
            places = [(node.inputs[0], wish.transpose(np.argsort(node.op.axes).tolist()))]
        elif wish and isinstance(node.op, ops.Reshape) and (reshaped := wish.try_reshape(node.inputs[0].shape)):
            places = [(node.inputs[0], reshaped)]
        for tensor, place in places:
            if tensor.dtype == node.output.dtype and place.is_adjacent:
                schedule.wishes.setdefault(tensor, place)


def restate(schedule: Schedule, group: Group) -> None:
    """Reshape, Expand, Transpose and Slice."""
    node, shape = group.node, group.node.output.shape
    view = schedule.view(node.inputs[0])
    match node.op:
        case ops.Reshape():
            view = view.try_reshape(shape) or _reshape_by_copy(schedule, view, node.output)
        case ops.Expand():
            view = view.broadcast(shape)
        case ops.Transpose(axes=axes):
            view = view.transpose(axes)
        case ops.Slice(starts=starts, steps=steps):
            for axis, (start, step) in enumerate(zip(starts, steps, strict=True)):
                view = view.slice(axis, start, shape[axis], step)
    if node.output.is_float and view.dtype != node.output.dtype:
        schedule.copy(view, schedule.target(node.output))
    else:
        schedule.views[node.output] = view


def assemble(schedule: Schedule, group: Group) -> None:
    """Concat and Pad."""
    node, target = group.node, schedule.target(group.node.output)
    for tensor, place in _places(node, target):
        if tensor.size:
            schedule.copy(schedule.view(tensor), place)
    if isinstance(node.op, ops.Pad):
        value = fixed_point.quantize_scalar(node.op.value, node.output) if node.output.quantization else node.op.value
        with np.errstate(over="ignore"):
            filler = View.of_constant(np.full((), value + code_shift(node.output.dtype, target.dtype), target.dtype))
        for axis, (before, size) in enumerate(zip(node.op.before, node.inputs[0].shape, strict=True)):
            for border in (target.slice(axis, 0, before), target.slice(axis, before + size, node.op.after[axis])):
                schedule.copy(filler.broadcast(border.shape), border)
            target = target.slice(axis, before, size)


def gather(schedule: Schedule, group: Group) -> None:
    node, op = group.node, group.node.op
    assert isinstance(op, ops.Gather)
    data = schedule.compact(schedule.view(node.inputs[0]))
    indices = schedule.compact(schedule.view(node.inputs[1]), node.inputs[1].dtype)
    # Only the rows that are taken change their width, since only they may overflow.
    converts = node.output.is_float and data.dtype != node.output.dtype
    if converts:
        rows = View.new(node.output.shape, data.dtype)
    else:
        rows = schedule.target(node.output, data.dtype, compact=True)
    row_bytes = math.prod(data.shape[op.axis + 1 :]) * itemsize(data.dtype)
    kernel = Gather(math.prod(data.shape[: op.axis]), data.shape[op.axis], indices.size, row_bytes, indices.dtype)
    schedule.call(kernel, "gather", [data, indices, rows], rows.size // 4)
    if converts:
        schedule.copy(rows, schedule.target(node.output))


def _reshape_by_copy(schedule: Schedule, view: View, result: Tensor) -> View:
    target = schedule.target(result, compact=True)
    schedule.copy(view, target.reshape(view.shape))
    return target


def _places(node: Node, target: View) -> Iterator[tuple[Tensor, View]]:
    """The part of the result that each operand fills."""
    if isinstance(node.op, ops.Pad):
        for axis, (before, size) in enumerate(zip(node.op.before, node.inputs[0].shape, strict=True)):
            target = target.slice(axis, before, size)
        yield node.inputs[0], target
    elif isinstance(node.op, ops.Concat):
        start, axis = 0, node.op.axis
        for tensor in node.inputs:
            yield tensor, target.slice(axis, start, tensor.shape[axis])
            start += tensor.shape[axis]
