"""Where a tensor's elements lie. Reshaping, slicing, transposing and broadcasting a view move nothing."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from hybrid.graph.operators import Shape
from tvm_ext.codegen.kernels.formula import Access
from tvm_ext.codegen.values import itemsize
from tvm_ext.plan import CONSTANTS, SCRATCH


@dataclasses.dataclass(frozen=True, eq=False)
class Buffer:
    space: int
    size_bytes: int
    data: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class View:
    """A quantized tensor may be held in the other 8-bit type, with its codes moved by 128."""

    buffer: Buffer
    dtype: str
    shape: Shape
    strides: tuple[int, ...]
    """In elements, like `offset`."""
    offset: int = 0

    @staticmethod
    def new(shape: Shape, dtype: str, space: int = SCRATCH, data: np.ndarray | None = None) -> View:
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return View(Buffer(space, math.prod(shape) * itemsize(dtype), data), dtype, shape, strides)

    @staticmethod
    def of_constant(data: np.ndarray) -> View:
        return View.new(data.shape, data.dtype.name, CONSTANTS, np.ascontiguousarray(data))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def access(self) -> Access:
        return Access(self.dtype, tuple(s if n > 1 else 0 for n, s in zip(self.shape, self.strides, strict=True)))

    @property
    def is_adjacent(self) -> bool:
        """Whether the elements along the last axis are."""
        return not self.shape or self.shape[-1] == 1 or self.strides[-1] == 1

    @property
    def is_compact(self) -> bool:
        flat = self.try_reshape((self.size,))
        return flat is not None and flat.is_adjacent

    def is_at(self, other: View) -> bool:
        return (self.buffer, self.offset, self.access) == (other.buffer, other.offset, other.access)

    def try_reshape(self, shape: Sequence[int]) -> View | None:
        """None if no strides give this order of the elements."""
        stand_in = np.lib.stride_tricks.as_strided(np.empty(0, np.uint8), self.shape, self.strides)
        try:
            reshaped = stand_in.reshape(shape, copy=False)
        except ValueError:
            return None
        return dataclasses.replace(self, shape=reshaped.shape, strides=reshaped.strides)

    def reshape(self, shape: Sequence[int]) -> View:
        """For a change that is always possible, such as splitting an axis."""
        reshaped = self.try_reshape(shape)
        assert reshaped is not None
        return reshaped

    def transpose(self, axes: Sequence[int]) -> View:
        shape, strides = (tuple(values[axis] for axis in axes) for values in (self.shape, self.strides))
        return dataclasses.replace(self, shape=shape, strides=strides)

    def broadcast(self, shape: Shape) -> View:
        strides = (0,) * (len(shape) - len(self.shape)) + self.access.strides
        return dataclasses.replace(self, shape=shape, strides=strides)

    def slice(self, axis: int, start: int, count: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return View(self.buffer, self.dtype, tuple(shape), tuple(strides), self.offset + start * self.strides[axis])

    def merge_pixels(self, count: int) -> View | None:
        """[..., W, C] as [..., W / count, count * C], if it can be. A constant is repeated to make it so."""
        *outer, width, channels = self.shape
        shape = (*outer, width // count, count * channels)
        if width % count:
            return None
        if (merged := self.try_reshape(shape)) and merged.strides[-1] in (0, 1):
            return merged
        if self.buffer.data is None:
            return None
        split, size = self.reshape((*shape[:-1], count, channels)), itemsize(self.dtype)
        kept = [n if stride else 1 for n, stride in zip(shape[:-1], split.access.strides, strict=False)]
        strides = [stride * size for stride in split.strides]
        values = np.ndarray((*kept, count, channels), self.dtype, self.buffer.data, self.offset * size, strides)
        return View.of_constant(values.reshape(*kept, -1)).broadcast(shape)


def collapse(views: Sequence[View], start: int = 0, stop: int | None = None, at_least: int = 2) -> list[View]:
    """The views with as few axes from `start` to `stop`, where their sizes are equal, as all of them allow."""
    shape, previous = views[0].shape, 0
    sizes: list[int] = []
    axes = range(len(shape))[start:stop]
    for axis in axes:
        if sizes and all(view.strides[previous] == view.strides[axis] * shape[axis] for view in views):
            sizes[-1] *= shape[axis]
        elif shape[axis] > 1:
            sizes.append(shape[axis])
        previous = axis if shape[axis] > 1 else previous
    middle = [1] * (at_least - len(sizes)) + sizes
    return [view.reshape((*view.shape[: axes.start], *middle, *view.shape[axes.stop :])) for view in views]
