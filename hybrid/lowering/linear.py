"""The rules for operators with constant weights."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from hybrid.graph import Node, Tensor, fixed_point, ops
from hybrid.lowering import convolution, depthwise, winograd
from hybrid.lowering.elementwise import clamped
from hybrid.lowering.filters import Filters, Source, sum_range
from hybrid.lowering.fusion import Group
from hybrid.lowering.requantize import requantizer
from hybrid.lowering.schedule import Schedule, code_shift
from hybrid.lowering.terms import Epilogue, Term
from hybrid.lowering.views import View
from tvm_ext.codegen.kernels.staging import Window, WindowAxis
from tvm_ext.sizes import ceil_div

_LONGEST_PROVEN_SUM = 1200
"""After more products than this, a faster requantize saves too little to be worth its proof."""


def source_of(schedule: Schedule, tensor: Tensor) -> Source:
    view = schedule.adjacent(tensor)
    return Source(view, fixed_point.quantization_of(tensor).zero_point + code_shift(tensor.dtype, view.dtype))


def dense(schedule: Schedule, group: Group) -> None:
    source, filters, epilogue = _prepare(schedule, group)
    convolution.convolve(schedule, source, filters, Window(), epilogue, f"dense {group.node.precision}")


def conv(schedule: Schedule, group: Group) -> None:
    op = group.node.op
    assert isinstance(op, ops.Conv)
    source, filters, epilogue = _prepare(schedule, group)
    window = Window(_kernel_of(filters), op.strides, op.dilations, op.padding[:2])
    _convolve(schedule, source, filters, window, epilogue, group.node.precision)


def conv_transpose(schedule: Schedule, group: Group) -> None:
    """The results of each phase, those with equal remainders by the strides, are an ordinary convolution."""
    op = group.node.op
    assert isinstance(op, ops.ConvTranspose)
    source, filters, epilogue = _prepare(schedule, group)
    rows, columns = _phases(group.node, op, 0), _phases(group.node, op, 1)
    # Phases that read the same pixels can run as one with all their channels, which fills vectors better.
    alike = op.groups == 1 and len({(phase.first, len(phase.taps)) for phase in columns}) == 1
    merged = epilogue.merge_pixels(op.strides[1]) if alike else None
    taps = np.pad(filters.weights, [(0, 0), (0, 1), (0, 1), (0, 0)])
    for top, row in enumerate(rows):
        for left, phases in enumerate([columns] if merged else [[phase] for phase in columns]):
            part = _every(merged or epilogue, 1, top, op.strides[0])
            part = part if merged else _every(part, 2, left, op.strides[1])
            weights = np.concatenate([taps[:, row.taps][:, :, phase.taps] for phase in phases])
            phase_filters = Filters(weights, np.tile(filters.bias, len(phases)), op.groups)
            view = phases[0].crop(row.crop(source.view, 1), 2)
            padding = max(-row.first, 0), max(-phases[0].first, 0)
            window = Window(_kernel_of(phase_filters), (1, 1), (row.gap, phases[0].gap), padding)
            _convolve(schedule, Source(view, source.zero_point), phase_filters, window, part, group.node.precision)


@dataclasses.dataclass(frozen=True)
class _Phase:
    """Along one axis, result i of the phase is the sum over j of source[i + first + j * gap] * weights[taps[j]]."""

    first: int
    gap: int
    taps: list[int]
    """-1 stands for a weight of zero."""

    def crop(self, view: View, axis: int) -> View:
        return view.slice(axis, max(self.first, 0), view.shape[axis] - max(self.first, 0))


def _phases(node: Node, op: ops.ConvTranspose, axis: int) -> list[_Phase]:
    """One for each remainder of a result's position along the axis."""
    size, kernel, results = (tensor.shape[1 + axis] for tensor in (*node.inputs[:2], node.output))
    stride, dilation, phases = op.strides[axis], op.dilations[axis], []
    for remainder in range(min(stride, results)):
        start = remainder + op.padding[axis]
        taps = [tap for tap in reversed(range(kernel)) if (start - tap * dilation) % stride == 0]
        if taps and (first := (start - taps[0] * dilation) // stride) < size:
            phases.append(_Phase(first, dilation // math.gcd(stride, dilation), taps))
        else:
            phases.append(_Phase(first=0, gap=1, taps=[-1]))
    return phases


def _every(epilogue: Epilogue, axis: int, start: int, step: int) -> Epilogue:
    return epilogue.map(lambda view: view.slice(axis, start, ceil_div(view.shape[axis] - start, step), step))


def _kernel_of(filters: Filters) -> tuple[int, int]:
    return filters.weights.shape[1], filters.weights.shape[2]


def _prepare(schedule: Schedule, group: Group) -> tuple[Source, Filters, Epilogue]:
    node = group.node
    (x, weight_tensor, bias_tensor), groups = node.inputs, getattr(node.op, "groups", 1)
    weights, bias = np.asarray(weight_tensor.data), np.asarray(bias_tensor.data)
    weights = weights if weights.ndim == 4 else weights[:, None, None]
    source = source_of(schedule, x)
    if not node.output.quantization:
        return source, Filters(weights, bias, groups), group.epilogue(schedule, clamped(node, Term.root("float32")))

    weights = weights.astype(np.int16) - fixed_point.quantization_of(weight_tensor).zero_point
    bias = bias.astype(np.int64)
    span = None
    if weights[0].size <= _LONGEST_PROVEN_SUM:
        limits, zero_point = np.iinfo(x.dtype), fixed_point.quantization_of(x).zero_point
        least, most = sum_range(weights, limits.min - zero_point, limits.max - zero_point)
        span = bias + least, bias + most
    requantize = requantizer(schedule.isa, node, fixed_point.linear_multipliers(x, weight_tensor, node.output), span)
    filters = Filters(weights, bias + requantize.offset, groups)
    return source, filters, group.epilogue(schedule, requantize.finish(Term.root("int32")))


def _convolve(
    schedule: Schedule, source: Source, filters: Filters, window: Window, epilogue: Epilogue, precision: str
) -> None:
    label, outputs = f"{window.kernel[0]}x{window.kernel[1]} {precision}", len(filters.weights)
    source, window = _skip_unread(source, window, epilogue.shape[1:3])
    if window.kernel[0] == source.view.shape[1] == epilogue.shape[1] == 1 and not window.padding[0]:
        # Images of one row become the rows of one image, so that a tile can span several.
        source, epilogue = source.map(_batch_as_rows), epilogue.map(_batch_as_rows)
    if not depthwise.suits(schedule.isa, filters):
        _convolve_channels(schedule, source, filters, window, epilogue, label)
        return
    if outputs > filters.groups:
        shape = source.view.shape
        repeated = source.view.reshape((*shape, 1)).broadcast((*shape, outputs // filters.groups))
        source = Source(schedule.compact(repeated).reshape((*shape[:3], outputs)), source.zero_point)
    if filters.weights.dtype.kind != "f" and window.kernel[0] == 1 < window.kernel[1]:
        # An integer product takes taps from several rows, but from only one column.
        source, epilogue = source.map(_columns_as_rows), epilogue.map(_columns_as_rows)
        filters = dataclasses.replace(filters, weights=filters.weights.swapaxes(1, 2))
        window = Window.of(window.along(1), window.along(0))
    depthwise.convolve(schedule, source, filters, window, epilogue, f"depthwise {label}")


def _convolve_channels(
    schedule: Schedule, source: Source, filters: Filters, window: Window, epilogue: Epilogue, label: str
) -> None:
    """Takes the method that is estimated to be fastest. Groups too narrow to fill a vector may be joined."""
    most = min(filters.groups, 2 * schedule.isa.lanes * filters.groups // len(filters.weights))
    options = [filters, *(filters.joined(count) for count in range(2, most + 1) if filters.groups % count == 0)]
    costs = [convolution.estimate(schedule.isa, source, option, window, epilogue) for option in options]
    if not winograd.try_convolve(schedule, source, filters, window, epilogue, label, min(costs)):
        convolution.convolve(schedule, source, options[np.argmin(costs)], window, epilogue, f"conv {label}")


def _columns_as_rows(view: View) -> View:
    return view.transpose((0, 2, 1, 3))


def _batch_as_rows(view: View) -> View:
    return view.transpose((1, 0, 2, 3))


def _skip_unread(source: Source, window: Window, result_size: Sequence[int]) -> tuple[Source, Window]:
    """Along an axis with one tap, a stride becomes a view of the pixels that are read."""
    view, axes = source.view, [window.along(0), window.along(1)]
    for axis, count in enumerate(result_size):
        if window.kernel[axis] == 1 and not window.is_padded(axis, count, view.shape[1 + axis]):
            view, axes[axis] = view.slice(1 + axis, 0, count, window.strides[axis]), WindowAxis()
    return Source(view, source.zero_point), Window.of(*axes)
