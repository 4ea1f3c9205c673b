"""Depthwise convolution. Integer rows are staged interleaved, so that one dot product covers several rows' taps."""

import dataclasses
import functools
import itertools
import math

from tvm_ext.codegen.builder import Builder, tile_start
from tvm_ext.codegen.kernels.formula import Cell, Formula, Writer
from tvm_ext.codegen.kernels.products import Arithmetic
from tvm_ext.codegen.kernels.staging import Staging, Window
from tvm_ext.codegen.values import Pointer, Value, unravel
from tvm_ext.sizes import ceil_div, round_up

Pattern = tuple[int, ...]
"""For each of the rows that a staged row interleaves, the kernel row that multiplies it, or -1."""


@dataclasses.dataclass(frozen=True)
class Rows:
    """How the rows of the image are staged, and which of them each row of results needs."""

    window: Window
    depth: int
    pitch: int
    height: int | None = None
    """The image's, if one tile spans it and padding adds nothing. Then only real rows are staged and multiplied."""

    @functools.cache  # noqa: B019
    def cover(self, results: int) -> tuple[tuple[int, int, Pattern], ...]:
        """(staged row, row of results, pattern) for so many rows of results, in rising order."""
        window, gap, uses = self.window, self.window.dilations[0], []
        for row in range(results):
            top = row * window.strides[0] - (window.padding[0] if self.height else 0)
            wanted = {top + tap * gap: tap for tap in range(window.kernel[0])}
            wanted = {y: tap for y, tap in wanted.items() if not self.height or 0 <= y < self.height}
            while wanted:
                staged = min(wanted) // self.pitch
                pattern = tuple(wanted.pop(staged * self.pitch + i * gap, -1) for i in range(self.depth))
                uses.append((staged, row, pattern))
        return tuple(sorted(uses)) or ((0, 0, (-1,) * self.depth),)

    def staged(self, results: int) -> int:
        return self.cover(results)[-1][0] + 1

    def patterns(self, results: int) -> list[Pattern]:
        return sorted({pattern for _, _, pattern in self.cover(results)})


@dataclasses.dataclass(frozen=True)
class Depthwise:
    """Operands: image, weights, then the formula's. An item is a band of rows by a block of channels.

    The weights are rows of 32-bit lanes, padded to whole vectors: the bias, then each pattern's kernel columns.
    """

    shape: tuple[int, ...]
    """Batch, rows, columns and channels of the result, in which `merged` adjacent pixels count as one."""
    rows: Rows
    arithmetic: Arithmetic
    skips_columns: bool
    """Whether padding is neither staged nor multiplied across. It must add nothing, and one tile span the width."""
    staging: Staging
    merged: int
    tile: tuple[int, int]
    band_rows: int
    formula: Formula

    @property
    def _grid(self) -> tuple[int, int, int]:
        blocks = ceil_div(self.staging.image.channels, self.staging.channels)
        return self.shape[0], ceil_div(self.shape[1], self.band_rows), blocks

    @property
    def items(self) -> int:
        return math.prod(self._grid)

    def emit(self, k: Builder) -> None:
        image, weights, writer = k.operand(), k.operand(), Writer(k, self.formula)
        staging, staged, (row_step, column_step) = self.staging, self.staging.allocate(k), self.rows.window.strides
        block_channels = staging.channels * self.merged
        count = min(block_channels, k.isa.lanes)
        pixels = list(itertools.product(range(self.tile[0]), range(self.tile[1])))
        for item in k.items():
            batch, band, block = unravel(item, self._grid)
            top = tile_start(band, self.band_rows, self.shape[1])
            first = tile_start(block, staging.channels, staging.image.channels)
            source = image + staging.image.access.offset_bytes([batch, 0, 0, first])
            staging.emit(k, source, 0 if self.rows.height else top * row_step - self.rows.window.padding[0], staged)
            for channel in k.tiles(block_channels, count):
                for i in k.loop(self.band_rows // self.tile[0]):
                    line = staged + 4 * channel + i * (self.tile[0] * row_step // staging.pitch * staging.row_bytes)
                    for column in k.tiles(self.shape[2], self.tile[1]):
                        at = line + column * (column_step * self.merged * staging.pixel_bytes)
                        sums = self._sums(k, at, weights + 4 * (first + channel))
                        cells = [Cell((0, y, x, 0), count, sums[y][x]) for y, x in pixels]
                        writer.write([batch, top + i * self.tile[0], column, first + channel], cells)

    def _sums(self, k: Builder, source: Pointer, weights: Pointer) -> list[list[Value]]:
        """Each staged vector is loaded once, and goes into every sum that needs it."""
        staging, window, lanes, dtype = self.staging, self.rows.window, k.isa.lanes, self.arithmetic.sum_type
        (height, width), multiply = self.tile, self.arithmetic.instruction(k.isa)
        known = self.rows.patterns(height)

        @functools.cache
        def weight_row(row: int) -> Value:
            return (weights + 4 * row * round_up(self.shape[3], lanes)).load(dtype, lanes)

        unstaged = window.padding[1] if self.skips_columns else 0
        readers: dict[tuple[int, int], list[tuple[int, int, int]]] = {}
        for staged_row, y, pattern in self.rows.cover(height):
            for x, tap in itertools.product(range(width), range(window.kernel[1])):
                column = x * self.merged * window.strides[1] + tap * window.dilations[1] - unstaged
                row_of_weights = 1 + known.index(pattern) * window.kernel[1] + tap
                if 0 <= column < staging.columns:
                    readers.setdefault((staged_row, column), []).append((y, x, row_of_weights))

        sums = [[k.variable(weight_row(0)) for _ in range(width)] for _ in range(height)]
        for staged_row, column in sorted(readers):
            cells = (source + staged_row * staging.row_bytes + column * staging.pixel_bytes).load(dtype, lanes)
            for y, x, row_of_weights in readers[staged_row, column]:
                sums[y][x].set(multiply(cells, weight_row(row_of_weights), sums[y][x].get()))
        return [[variable.get() for variable in row] for row in sums]
