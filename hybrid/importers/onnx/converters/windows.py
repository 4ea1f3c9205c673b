"""Convolutions and pools with one or two spatial axes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid.graph import Tensor, constant, ops
from hybrid.importers.builder import rearranged
from hybrid.importers.onnx.converters.images import from_image, to_image
from hybrid.importers.onnx.source_node import SourceNode, converts, demand, expect, known

_MAX_STEP = 2**20


@dataclasses.dataclass(frozen=True)
class _Axis:
    """A window's path along one spatial axis."""

    size: int = 1
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def positions(self) -> int:
        return (self.before + self.size + self.after - self.span) // self.stride + 1

    @property
    def spread(self) -> int:
        """The size of a transposed convolution's result."""
        return (self.size - 1) * self.stride + self.span - self.before - self.after

    def padded(self, total: int, extra_after: bool) -> "_Axis":
        before = total // 2 if extra_after else total - total // 2
        return dataclasses.replace(self, before=before, after=total - before)

    def cells(self) -> np.ndarray:
        """How many of each window's cells lie inside the image."""
        starts = np.arange(self.positions) * self.stride - self.before
        first, last = np.maximum(-(starts // self.dilation), 0), (self.size - 1 - starts) // self.dilation
        return np.maximum(np.minimum(last, self.kernel - 1) - first + 1, 0)


def _declared_axes(node: SourceNode, x: Tensor, kernel: Sequence[int]) -> list[_Axis]:
    rank = len(x.shape) - 2
    expect(rank in (1, 2))
    strides, dilations = node.get("strides") or [1] * rank, node.get("dilations") or [1] * rank
    pads = node.get("pads") or [0] * 2 * rank
    demand(
        len(kernel) == len(strides) == len(dilations) == rank and len(pads) == 2 * rank,
        f"the attributes of {node.op_type} do not fit {list(x.shape)}",
    )
    demand(
        all(0 < n < _MAX_STEP for n in (*kernel, *strides, *dilations)),
        f"{node.op_type} has a window of size or step 0, or above {_MAX_STEP}",
    )
    expect(all(0 <= n < _MAX_STEP for n in pads) and (node.get("auto_pad") in ("NOTSET", "") or not any(pads)))
    return [
        _Axis(*values) for values in zip(x.shape[2:], kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)
    ]


def _sliding_axes(node: SourceNode, x: Tensor, kernel: Sequence[int]) -> list[_Axis]:
    axes, mode = _declared_axes(node, x, kernel), node.get("auto_pad")
    if mode in ("SAME_UPPER", "SAME_LOWER"):
        axes = [
            a.padded(max((a.size - 1) // a.stride * a.stride + a.span - a.size, 0), mode == "SAME_UPPER") for a in axes
        ]
    return axes


def _geometry(axes: list[_Axis]) -> tuple[_Axis, _Axis, dict[str, Any]]:
    """The rows, the columns, and the attributes of `ops.Windowed`."""
    rows, columns = [_Axis(), *axes][-2:]
    padding = rows.before, columns.before, rows.after, columns.after
    window = {
        "strides": (rows.stride, columns.stride),
        "dilations": (rows.dilation, columns.dilation),
        "padding": padding,
    }
    return rows, columns, window


def _bias(node: SourceNode, bias: Tensor | None, channels: int) -> Tensor:
    if bias is None:
        return constant(np.zeros(channels, np.float32))
    demand(bias.shape == (channels,), f"{node.op_type} has a bias of shape {list(bias.shape)} for {channels} channels")
    return constant(known(bias), bias.name)


def _check_weights(node: SourceNode, x: Tensor, weights: Tensor, channels_fit: bool) -> None:
    fits = channels_fit and list(node.get("kernel_shape") or weights.shape[2:]) == list(weights.shape[2:])
    demand(
        fits,
        f"{node.op_type} has weights of shape {list(weights.shape)} for {list(x.shape)} in {node.get('group')} groups",
    )
    expect(weights.data is not None and weights.size)


@converts("Conv")
def conv(node: SourceNode, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    rows, columns, window = _geometry(_sliding_axes(node, x, weights.shape[2:]))
    groups, channels = node.get("group"), weights.shape[0]
    _check_weights(node, x, weights, groups > 0 and weights.shape[1] * groups == x.shape[1] and channels % groups == 0)
    demand(min(rows.positions, columns.positions) > 0, f"the window of Conv is larger than {list(x.shape)}")
    operands = [to_image(node.build, x), to_image(node.build, weights), _bias(node, bias, channels)]
    shape = x.shape[0], rows.positions, columns.positions, channels
    return from_image(node.build, node.build.emit(ops.Conv(groups, **window), operands, shape), len(x.shape))


@converts("ConvTranspose")
def conv_transpose(node: SourceNode, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    rows, columns, window = _geometry(_spreading_axes(node, x, weights.shape[2:]))
    groups = node.get("group")
    _check_weights(node, x, weights, groups > 0 and weights.shape[0] == x.shape[1] and x.shape[1] % groups == 0)
    expect(min(rows.before, columns.before) >= 0 and min(rows.spread, columns.spread) > 0)
    channels = weights.shape[1] * groups

    def outputs_first(data: np.ndarray) -> np.ndarray:
        grouped = data.reshape(groups, -1, weights.shape[1], rows.kernel, columns.kernel)
        return grouped.transpose(0, 2, 3, 4, 1).reshape(channels, rows.kernel, columns.kernel, -1)

    operands = [to_image(node.build, x), rearranged(weights, outputs_first), _bias(node, bias, channels)]
    shape = x.shape[0], rows.spread, columns.spread, channels
    return from_image(node.build, node.build.emit(ops.ConvTranspose(groups, **window), operands, shape), len(x.shape))


def _spreading_axes(node: SourceNode, x: Tensor, kernel: Sequence[int]) -> list[_Axis]:
    axes, mode = _declared_axes(node, x, kernel), node.get("auto_pad")
    extras = node.get("output_padding") or [0] * len(axes)
    sizes = node.get("output_shape") or ([a.size * a.stride for a in axes] if mode.startswith("SAME") else None)
    expect(len(extras) == len(axes) and (sizes is None or len(sizes) >= len(axes)))
    if sizes is not None:
        totals = [
            a.padded(0, True).spread + extra - size
            for a, extra, size in zip(axes, extras, sizes[-len(axes) :], strict=True)
        ]
        axes = [a.padded(total, mode == "SAME_UPPER") for a, total in zip(axes, totals, strict=True)]
    return [dataclasses.replace(a, after=a.after - extra) for a, extra in zip(axes, extras, strict=True)]


def _rounded_up(axis: _Axis) -> _Axis:
    """With the padding that `ceil_mode` implies: one more window, if it starts before the image ends."""
    reach = axis.positions * axis.stride - axis.before
    exact = (axis.before + axis.size + axis.after - axis.span) % axis.stride == 0
    return axis if exact or reach >= axis.size else dataclasses.replace(axis, after=reach + axis.span - axis.size)


@converts("MaxPool", "AveragePool", ignores=("storage_order",), keeps_quantization=True)
def pool(node: SourceNode, x: Tensor) -> Tensor:
    build, declared = node.build, _sliding_axes(node, x, node.get("kernel_shape"))
    axes = [_rounded_up(axis) for axis in declared] if node.get("ceil_mode") else declared
    expect(all(axis.positions > 0 and axis.cells().all() for axis in axes) and (x.is_float or x.quantization))
    rows, columns, window = _geometry(axes)
    window["kernel"] = rows.kernel, columns.kernel
    counts_padding = bool(node.get("count_include_pad")) and any(axis.before or axis.after for axis in declared)
    op = ops.MaxPool(**window) if node.op_type == "MaxPool" else ops.AveragePool(count_padding=counts_padding, **window)
    image = build.emit(op, [to_image(build, x)], (x.shape[0], rows.positions, columns.positions, x.shape[1]))
    if counts_padding and axes != declared:
        # The cells that `ceil_mode` adds are never counted.
        shares = [
            _Axis(d.before + d.size + d.after, d.kernel, d.stride, d.dilation, 0, a.after - d.after).cells() / d.kernel
            for d, a in zip(_geometry(declared)[:2], (rows, columns), strict=True)
        ]
        image = build.binary("div", image, constant(np.outer(*shares).astype(np.float32)[None, :, :, None]))
    return from_image(build, image, len(x.shape))
