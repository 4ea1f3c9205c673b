"""A tensor seen through any number of reshapes and transposes, none of which has been carried out yet."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hybrid.graph import Tensor
from hybrid.graph.operators import Shape
from hybrid.importers.builder import inverse, permuted

Order = tuple[int, ...]
TO_NHWC = (0, 2, 3, 1)


class Run(NamedTuple):
    """`size` elements that lie `stride` apart."""

    size: int
    stride: int


@dataclasses.dataclass(frozen=True)
class View:
    base: Tensor
    shape: Shape
    runs: tuple[Run, ...]
    """Nested loops, outermost first, that visit the base's elements in the view's order."""
    order: Order
    """The transposition of the view that comes closest to how the base is laid out."""
    reshapes: tuple[str, ...] = ()
    transposes: tuple[str, ...] = ()
    """The source nodes that are waiting to be carried out."""

    @classmethod
    def of(cls, base: Tensor) -> "View":
        return cls(base, base.shape, _merged([Run(base.size, 1)]), identity(len(base.shape)))

    @property
    def is_contiguous(self) -> bool:
        return len(self.runs) <= 1

    def axis_runs(self) -> list[list[Run]] | None:
        """The runs that make up each axis, unless a reshape has cut across them."""
        return _cut(self.runs, self.shape)

    def reshaped(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        axes = None if self.is_contiguous else _cut(self.runs, shape)
        order = identity(len(shape)) if axes is None else _nearest_order(axes)
        return dataclasses.replace(self, shape=shape, order=order)

    def transposed(self, axes: Order) -> "View | None":
        if axes == identity(len(axes)):
            return self
        if (runs := self.axis_runs()) is None:
            return None
        visited = _merged(run for axis in axes for run in runs[axis])
        order = permuted(inverse(axes), self.order)
        return dataclasses.replace(self, shape=permuted(self.shape, axes), runs=visited, order=order)

    def as_transposition(self) -> tuple[Shape, Order]:
        """A shape for the base, its own if possible, and the transposition of that which has the view's order."""
        shape, ranks = self.base.shape, {}
        for axis, size in enumerate(shape):
            stride = math.prod(shape[axis + 1 :])
            holders = [
                i
                for i, run in enumerate(self.runs)
                if not stride % run.stride and not run.size * run.stride % (stride * size)
            ]
            if size > 1 and not holders:
                laid_out = sorted(self.runs, key=lambda run: -run.stride)
                return tuple(run.size for run in laid_out), tuple(map(laid_out.index, self.runs))
            if size > 1:
                ranks[axis] = holders[0]
        moving = sorted(ranks, key=ranks.__getitem__)
        fits = len(shape) == len(self.shape) and permuted(shape, moving) == tuple(n for n in self.shape if n > 1)
        return shape, _among_unit_axes(moving, self.shape if fits else shape)


def identity(rank: int) -> Order:
    return tuple(range(rank))


def _merged(runs: Iterable[Run]) -> tuple[Run, ...]:
    merged: list[Run] = []
    for run in runs:
        if merged and merged[-1].stride == run.size * run.stride:
            merged[-1] = Run(merged[-1].size * run.size, run.stride)
        elif run.size > 1:
            merged.append(run)
    return tuple(merged)


def _cut(runs: Sequence[Run], shape: Shape) -> list[list[Run]] | None:
    waiting, axes = list(reversed(runs)), []
    for left in shape:
        taken = []
        while left > 1:
            run = waiting.pop()
            if run.size > left and run.size % left == 0:
                waiting.append(Run(run.size // left, run.stride))
                run = Run(left, run.stride * (run.size // left))
            if left % run.size:
                return None
            taken.append(run)
            left //= run.size
        axes.append(taken)
    return axes


def _nearest_order(axes: list[list[Run]]) -> Order:
    strides = {axis: max(run.stride for run in runs) for axis, runs in enumerate(axes) if runs}
    moving = sorted(strides, key=lambda axis: -strides[axis])
    if len(axes) == 4 and moving == [axis for axis in TO_NHWC if axis in strides]:
        return TO_NHWC
    return _among_unit_axes(moving, [2 if runs else 1 for runs in axes])


def _among_unit_axes(moving: Sequence[int], shape: Sequence[int]) -> Order:
    """An order of all axes, with the `moving` ones wherever `shape` has a size above 1."""
    others, queue = iter(axis for axis in range(len(shape)) if axis not in moving), iter(moving)
    return tuple(next(queue if size > 1 else others) for size in shape)
