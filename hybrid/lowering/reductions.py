"""The rules for pools and for reductions along axes."""

import dataclasses
import math
from functools import partial

import numpy as np

from hybrid.graph import Node, fixed_point, ops
from hybrid.lowering import conversions, elementwise
from hybrid.lowering.filters import Source
from hybrid.lowering.fusion import Group
from hybrid.lowering.requantize import code_range, requantizer
from hybrid.lowering.rows import finish_rows
from hybrid.lowering.schedule import Schedule, code_shift
from hybrid.lowering.terms import Codes, Epilogue, Term
from hybrid.lowering.views import View
from tvm_ext.codegen.isa import InstructionSet
from tvm_ext.codegen.kernels import rows
from tvm_ext.codegen.kernels.formula import working_type
from tvm_ext.codegen.kernels.pooling import Combination, Pool
from tvm_ext.codegen.kernels.staging import Window


def pool(schedule: Schedule, group: Group) -> None:
    node, op = group.node, group.node.op
    assert isinstance(op, ops.MaxPool | ops.AveragePool)
    source, window = schedule.adjacent(node.inputs[0]), Window(op.kernel, op.strides, op.dilations, op.padding[:2])
    root, shift = Term.root(working_type(source.dtype)), code_shift(node.inputs[0].dtype, source.dtype)
    if isinstance(op, ops.MaxPool):
        _pool(schedule, source, window, "max", group.epilogue(schedule, _bounded(node, root - shift)), "max pool")
        return
    counts = _cells_inside(window, 0, source, node)[:, None, None] * _cells_inside(window, 1, source, node)[:, None]
    if node.output.is_float:
        mean = root * (1 / (math.prod(op.kernel) if op.count_padding else counts))
    else:
        # The quotient of such small integers is rounded too little to reach the next whole number.
        sums, exact_type = root - shift * counts, "float32" if counts.max() < 2**15 else "float64"
        size = ((sums.apply("abs") + counts // 2).cast(exact_type) / counts).cast("int32")
        mean = (sums < 0).select(-size, size)
    _pool(schedule, source, window, "sum", group.epilogue(schedule, _bounded(node, mean)), "average pool")


def reduce(schedule: Schedule, group: Group) -> None:
    node, op = group.node, group.node.op
    assert isinstance(op, ops.Reduce)
    x = node.inputs[0]
    source, count = _as_numbers(schedule.view(x)), x.size // node.output.size
    if op.kind == "mean" and not (x.is_float or x.quantization):
        source = _widened(schedule, source)
    epilogue = group.epilogue(schedule, _reduced(schedule.isa, node, op, source.dtype))
    combination = _COMBINATIONS[op.kind]

    # If the last axis that is kept is adjacent, vectors run along it, as they do along a pool's channels.
    kept = [axis for axis in range(len(x.shape)) if axis not in op.axes]
    order = [*kept[:-1], *op.axes, *kept[-1:]]
    across = source.transpose(order)
    if kept and across.shape[-1] > 1 and across.is_adjacent and epilogue.views[0].transpose(order).is_adjacent:
        outer, columns = across.shape[: len(kept) - 1], x.shape[op.axes[-1]] if op.axes else 1
        shape = (*outer, count // columns, columns, across.shape[-1])
        image = across.try_reshape(shape) or schedule.compact(across).reshape(shape)
        epilogue = epilogue.map(lambda view: view.transpose(order).reshape((*outer, 1, 1, shape[-1])))
        _pool(schedule, image, Window((count // columns, columns)), combination, epilogue, op.kind)
        return
    along, epilogue = _along_rows(schedule, source, op.axes, epilogue)
    finish_rows(schedule, partial(rows.Reduce, combination=combination), op.kind, along, epilogue)


def arg_reduce(schedule: Schedule, group: Group) -> None:
    node, op = group.node, group.node.op
    assert isinstance(op, ops.ArgReduce)
    epilogue = group.epilogue(schedule, conversions.wrapped(Term.root("int32"), node.output.dtype))
    along, epilogue = _along_rows(schedule, _as_numbers(schedule.view(node.inputs[0])), (op.axis,), epilogue)
    finish_rows(schedule, partial(rows.ArgReduce, combination=op.kind), f"arg {op.kind}", along, epilogue)


_COMBINATIONS: dict[str, Combination] = {"mean": "sum", "sum": "sum", "max": "max", "min": "min"}


def _reduced(isa: InstructionSet, node: Node, op: ops.Reduce, stored_type: str) -> Term | Codes:
    """The node's result, from the sum or the extreme of its operand's values as they are stored."""
    x, root = node.inputs[0], Term.root(working_type(stored_type))
    count = x.size // node.output.size
    divisor = count if op.kind == "mean" else 1
    if x.is_float:
        return root / divisor
    if not x.quantization:
        result = elementwise.quotient(root, root.like(divisor)) if op.kind == "mean" else root
        return conversions.cast(result, x.dtype)
    shift = code_shift(x.dtype, stored_type)
    if op.kind in ("max", "min"):
        return _bounded(node, root - shift)
    requantize = requantizer(isa, node, fixed_point.reduce_multiplier(x, node.output, divisor))
    return requantize(root - count * (shift + x.quantization.zero_point))


def _pool(
    schedule: Schedule, source: View, window: Window, combination: Combination, epilogue: Epilogue, label: str
) -> None:
    kernel = Pool(epilogue.shape, Source(source).image, window, combination, epilogue.formula)
    schedule.finish(kernel, label, [source], epilogue, 2 * math.prod(window.kernel))


def _along_rows(schedule: Schedule, source: View, axes: tuple[int, ...], epilogue: Epilogue) -> tuple[View, Epilogue]:
    """With the axes joined as the last one."""
    kept = [size for axis, size in enumerate(source.shape) if axis not in axes]
    moved = source.transpose([*(axis for axis in range(len(source.shape)) if axis not in axes), *axes])
    along = moved.try_reshape((*kept, -1))
    if not along or not along.is_adjacent:
        along = schedule.compact(moved).reshape((*kept, -1))
    return along, epilogue.map(lambda view: view.reshape((*kept, 1)))


def _bounded(node: Node, term: Term) -> Term | Codes:
    return Codes.of(term, *code_range(node)) if node.output.quantization else elementwise.clamped(node, term)


def _as_numbers(view: View) -> View:
    return dataclasses.replace(view, dtype="uint8") if view.dtype == "bool" else view


def _widened(schedule: Schedule, view: View) -> View:
    wide = View.new(view.shape, "uint64" if view.dtype == "uint64" else "int64")
    schedule.evaluate(Epilogue.storing(Term.load(view).cast(wide.dtype), wide))
    return wide


def _cells_inside(window: Window, axis: int, source: View, node: Node) -> np.ndarray:
    """For each result along an axis, the cells of its window that are not padding."""
    taps, stride, gap, padding = window.along(axis)
    starts = np.arange(node.output.shape[1 + axis]) * stride - padding
    first, stop = (np.clip((edge - starts + gap - 1) // gap, 0, taps) for edge in (0, source.shape[1 + axis]))
    return stop - first
