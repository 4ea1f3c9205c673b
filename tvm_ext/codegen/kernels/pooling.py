"""Combines the cells of a window, channel by channel."""

import dataclasses
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np

from tvm_ext.codegen.builder import Builder, Variable
from tvm_ext.codegen.kernels import runs
from tvm_ext.codegen.kernels.formula import Cell, Formula, Writer, load_elements, maximum, minimum, working_type
from tvm_ext.codegen.kernels.staging import Image, Window
from tvm_ext.codegen.kernels.sums import add_to, summing_loop
from tvm_ext.codegen.values import Index, Pointer, Value, greatest, itemsize, least, unravel

Combination = Literal["sum", "max", "min"]
COMBINE: dict[Combination, Callable[[Value, Value], Value]] = {"sum": operator.add, "max": maximum, "min": minimum}


def identity(combination: Combination, dtype: str) -> float:
    """The value that changes no other when it is combined with it."""
    if combination == "sum":
        return 0
    low, high = (-math.inf, math.inf) if dtype.startswith("float") else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if combination == "max" else high


@dataclasses.dataclass(frozen=True)
class Pool:
    """Operands: image, then the formula's. Cells outside the image are left out. An item is a row of results."""

    shape: tuple[int, ...]
    """Of the result: any outer axes, then rows, columns and channels."""
    image: Image
    window: Window
    combination: Combination
    formula: Formula

    @property
    def items(self) -> int:
        return math.prod(self.shape[:-2])

    def emit(self, k: Builder) -> None:
        image, writer, dtype = k.operand(), Writer(k, self.formula), working_type(self.image.access.dtype)
        start = k.constant(identity(self.combination, dtype), dtype, k.isa.lanes)
        for item in k.items():
            *outer, row = unravel(item, self.shape[:-2])
            top, rows = self._inside(0, row, self.image.height)
            for column in k.loop(self.shape[-2]):
                left, columns = self._inside(1, column, self.image.width)
                for channel, pieces in runs.groups(k, self.shape[-1], k.isa.lanes):
                    corner = image + self.image.access.offset_bytes([*outer, top, left, channel])
                    totals = [k.variable(start) for _ in pieces]
                    for y, x, parts in self._cells(k, rows, columns, totals, start):
                        self._combine(k, corner + y + x, pieces, parts)
                    origin = [*outer, row, column, channel]
                    cells = [
                        Cell((*[0] * (len(origin) - 1), at), count, total.get())
                        for total, (at, count) in zip(totals, pieces, strict=True)
                    ]
                    writer.write(origin, cells)

    def _cells(
        self, k: Builder, rows: Index, columns: Index, totals: Sequence[Variable], start: Value
    ) -> Iterator[tuple[Index, Index, Sequence[Variable]]]:
        """Loops over a window, giving each cell's row and column in bytes, and the variables to combine it into."""
        row_bytes = self.window.dilations[0] * self.image.row_bytes
        column_bytes = self.window.dilations[1] * self.image.pixel_bytes
        if self.combination != "sum":
            for y in k.loop(rows):
                for x in k.loop(columns):
                    yield y * row_bytes, x * column_bytes, totals
            return
        for y, outer in summing_loop(k, rows, self.window.kernel[0], totals, start):
            row_sums = [k.variable(start) for _ in totals]
            for x, parts in summing_loop(k, columns, self.window.kernel[1], row_sums, start):
                yield y * row_bytes, x * column_bytes, parts
            add_to(outer, row_sums)

    def _combine(self, k: Builder, cell: Pointer, pieces: Sequence[runs.Piece], parts: Sequence[Variable]) -> None:
        combine, dtype = COMBINE[self.combination], self.image.access.dtype
        for part, (at, count) in zip(parts, pieces, strict=True):
            part.set(combine(load_elements(k, cell + at * itemsize(dtype), dtype, count), part.get()))

    def _inside(self, axis: int, output: Index, size: int) -> tuple[Index, Index]:
        """The first cell of an output's window that lies in the image, and how many do."""
        window = self.window
        start, gap = output * window.strides[axis] - window.padding[axis], window.dilations[axis]
        if not window.is_padded(axis, self.shape[axis - 3], size):
            return start, window.kernel[axis]
        skipped = greatest(gap - 1 - start, 0) // gap
        return start + skipped * gap, least((size + gap - 1 - start) // gap, window.kernel[axis]) - skipped
