"""Pools with any number of spatial axes. ONNX's reference is wrong for many of them."""

import functools
import math

import numpy as np

from hybrid.graph import Tensor, constant, limits, ops
from hybrid.importers.onnx.converters.images import from_image, to_image
from hybrid.importers.onnx.converters.window_axes import Axis, geometry, rounded_up, sliding_axes
from hybrid.importers.onnx.source_node import SourceNode, converts, demand, expect


@converts("MaxPool", "AveragePool", ignores=("storage_order",), keeps_quantization=True)
def pool(node: SourceNode, x: Tensor) -> Tensor:
    build, (declared, axes) = node.build, _axes(node, x)
    if len(axes) > 2 and node.get("count_include_pad"):
        # In a dilated volume, ONNX's node tests count the cells that `ceil_mode` adds, as its reference does.
        expect(axes == declared or all(axis.dilation == 1 for axis in axes))
    if not (x.is_float or x.quantization):
        return build.cast(_pooled(node, build.cast(x, "float32"), declared, axes), x.dtype)
    return _pooled(node, x, declared, axes)


@converts("MaxPool", any_type=True)
def max_pool_with_indices(node: SourceNode, x: Tensor) -> list[Tensor]:
    """Gathers the cells of all windows, and searches each window for the first of its largest."""
    apply, build, (_, axes) = node.scope.apply, node.build, _axes(node, x)
    planes, sizes = math.prod(x.shape[:2]), x.shape[2:]
    shape = *x.shape[:2], *(axis.positions for axis in axes)
    limits.check_shape(node.op_type, (*shape, math.prod(axis.kernel for axis in axes)), 8)
    cells = functools.reduce(_joined, axes, np.zeros((1, 1), np.int64))
    windows = build.gather(build.reshape(x, (planes, math.prod(sizes))), constant(cells), 1)
    largest = apply("ReduceMax", windows, constant(np.array([2])))
    best = build.binary(
        "add", apply("ArgMax", windows, axis=2), constant(np.arange(0, cells.size, cells.shape[1])[:, None])
    )
    numbers = np.arange(math.prod(sizes)).reshape(sizes, order="F" if node.get("storage_order") else "C").ravel()
    within = build.gather(constant(numbers[cells.ravel()]), best, 0)
    indices = build.binary("add", within, constant(np.arange(planes)[:, None, None] * numbers.size))
    return [build.reshape(largest, shape), build.reshape(indices, shape)]


def _joined(cells: np.ndarray, axis: Axis) -> np.ndarray:
    """Flat indices as [position, cell], with one more spatial axis."""
    joined = cells[:, None, :, None] * axis.size + axis.reads()[None, :, None, :]
    return joined.reshape(len(cells) * axis.positions, -1)


def _axes(node: SourceNode, x: Tensor) -> tuple[list[Axis], list[Axis]]:
    """As declared, and with the padding that `ceil_mode` adds."""
    declared = sliding_axes(node, x, node.get("kernel_shape"))
    axes = [rounded_up(axis) for axis in declared] if node.get("ceil_mode") else declared
    expect(x.size and node.result().size)
    demand(all(axis.positions > 0 for axis in axes), f"the window of {node.op_type} is larger than {list(x.shape)}")
    expect(all(axis.cells().all() for axis in axes))
    return declared, axes


def _pooled(node: SourceNode, x: Tensor, declared: list[Axis], axes: list[Axis]) -> Tensor:
    """A volume is pooled plane by plane, and then across its planes."""
    if len(axes) <= 2:
        return _pooled_image(node, x, declared, axes)
    build, (batch, channels, depth, *plane) = node.build, x.shape
    planes = _pooled(node, build.reshape(x, (batch, channels * depth, *plane)), declared[1:], axes[1:])
    across = Axis(math.prod(planes.shape[2:]))
    stack = build.reshape(planes, (batch, channels, depth, across.size))
    pooled = _pooled_image(node, stack, [declared[0], across], [axes[0], across])
    return build.reshape(pooled, (*pooled.shape[:3], *planes.shape[2:]))


def _pooled_image(node: SourceNode, x: Tensor, declared: list[Axis], axes: list[Axis]) -> Tensor:
    build, (rows, columns, window) = node.build, geometry(axes)
    window["kernel"] = rows.kernel, columns.kernel
    counts_padding = bool(node.get("count_include_pad")) and any(axis.before or axis.after for axis in declared)
    op = ops.MaxPool(**window) if node.op_type == "MaxPool" else ops.AveragePool(count_padding=counts_padding, **window)
    image = build.emit(op, [to_image(build, x)], (x.shape[0], rows.positions, columns.positions, x.shape[1]))
    if counts_padding and axes != declared:
        # The cells that `ceil_mode` adds are never counted.
        shares = [
            Axis(d.before + d.size + d.after, d.kernel, d.stride, d.dilation, 0, a.after - d.after).cells() / d.kernel
            for d, a in zip(geometry(declared)[:2], (rows, columns), strict=True)
        ]
        image = build.binary("div", image, constant(np.outer(*shares).astype(np.float32)[None, :, :, None]))
    return from_image(build, image, len(x.shape))
