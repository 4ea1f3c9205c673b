"""Where the windows of convolutions and pools lie along each spatial axis."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid.graph import Tensor
from hybrid.importers.onnx.source_node import SourceNode, demand, expect

_MAX_STEP = 2**20


@dataclasses.dataclass(frozen=True)
class Axis:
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

    def padded(self, total: int, extra_after: bool) -> "Axis":
        before = total // 2 if extra_after else total - total // 2
        return dataclasses.replace(self, before=before, after=total - before)

    def reads(self) -> np.ndarray:
        """The index of each window's cells, as [position, cell]. The nearest cell inside stands in for padding."""
        cells = np.arange(self.positions)[:, None] * self.stride - self.before + np.arange(self.kernel) * self.dilation
        first = cells[:, :1] % self.dilation
        return np.clip(cells, first, self.size - 1 - (self.size - 1 - first) % self.dilation)

    def cells(self) -> np.ndarray:
        """How many of each window's cells lie inside the image."""
        starts = np.arange(self.positions) * self.stride - self.before
        first, last = np.maximum(-(starts // self.dilation), 0), (self.size - 1 - starts) // self.dilation
        return np.maximum(np.minimum(last, self.kernel - 1) - first + 1, 0)


def declared_axes(node: SourceNode, x: Tensor, kernel: Sequence[int]) -> list[Axis]:
    rank = len(x.shape) - 2
    expect(rank > 0)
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
        Axis(*values) for values in zip(x.shape[2:], kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)
    ]


def sliding_axes(node: SourceNode, x: Tensor, kernel: Sequence[int]) -> list[Axis]:
    axes, mode = declared_axes(node, x, kernel), node.get("auto_pad")
    if mode in ("SAME_UPPER", "SAME_LOWER"):
        axes = [
            a.padded(max((a.size - 1) // a.stride * a.stride + a.span - a.size, 0), mode == "SAME_UPPER") for a in axes
        ]
    return axes


def geometry(axes: list[Axis]) -> tuple[Axis, Axis, dict[str, Any]]:
    """The rows, the columns, and the attributes of `ops.Windowed`."""
    expect(len(axes) <= 2)
    rows, columns = [Axis(), *axes][-2:]
    padding = rows.before, columns.before, rows.after, columns.after
    window = {
        "strides": (rows.stride, columns.stride),
        "dilations": (rows.dilation, columns.dilation),
        "padding": padding,
    }
    return rows, columns, window


def spreading_axes(node: SourceNode, x: Tensor, kernel: Sequence[int]) -> list[Axis]:
    axes, mode = declared_axes(node, x, kernel), node.get("auto_pad")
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


def rounded_up(axis: Axis) -> Axis:
    """With the padding that `ceil_mode` implies: one more window, if it starts before the image ends."""
    reach = axis.positions * axis.stride - axis.before
    exact = (axis.before + axis.size + axis.after - axis.span) % axis.stride == 0
    return axis if exact or reach >= axis.size else dataclasses.replace(axis, after=reach + axis.span - axis.size)
