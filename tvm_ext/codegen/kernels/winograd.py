"""Convolution by Winograd's minimal filtering: 6x6 products give 4x4 results of a 3x3 kernel, or 2x2 of a 5x5 one.

A patch of the image and the filter are each evaluated at the points 0, p, -p, q, -q and infinity. The products, summed
over the input channels, are then interpolated. In integers, the image's side is exact in int16 and the sums may wrap.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence

from tvm_ext.codegen.builder import Builder, tile_start
from tvm_ext.codegen.kernels import functions, runs
from tvm_ext.codegen.kernels.formula import Cell, Formula, Writer, load_elements
from tvm_ext.codegen.kernels.products import Arithmetic, Reduction, Weights, accumulate, prefetch_following
from tvm_ext.codegen.kernels.staging import Image, Window, clip_to
from tvm_ext.codegen.values import Index, Pointer, Value, itemsize, least, unravel
from tvm_ext.sizes import ALIGNMENT, ceil_div, round_up

SIDE = 6
POINTS = {Arithmetic.FLOATS: (0.625, 1.5), Arithmetic.WORDS: (1, 2)}
"""p and q. Those for floats are exact in binary, and amplify rounding errors less."""
INTEGER_SCALE, INTEGER_LAST_SCALE = 24, 6
"""Along each axis, integer filters are multiplied by 24 to stay whole; the value at infinity only by 6, to fit."""
LARGEST_INTEGER_SUM = 2**25 - 1
"""The results hold 24 * 24 = 9 * 64 times the sum. The 9 can be undone in spite of wrapping, and the 64 cannot."""

Grid = list[list[Value]]


@dataclasses.dataclass(frozen=True)
class Winograd:
    """Operands: image, weights, bias, then the formula's. An item is a band of patches by a tile of channels.

    The weights are packed by tile of channels, then by point, then by step. The last band and tile move back to fit.
    """

    shape: tuple[int, ...]
    """Batch, rows, columns and channels of the result."""
    image: Image
    window: Window
    reduction: Reduction
    tile: tuple[int, int]
    """Patches and channels."""
    band: int
    formula: Formula

    @property
    def _yield(self) -> tuple[int, int]:
        """The results of one patch."""
        return SIDE + 1 - self.window.kernel[0], SIDE + 1 - self.window.kernel[1]

    @property
    def _patches(self) -> tuple[int, ...]:
        return self.shape[0], *map(ceil_div, self.shape[1:3], self._yield)

    @property
    def _grid(self) -> tuple[int, int]:
        return ceil_div(math.prod(self._patches), self.band), ceil_div(self.shape[3], self.tile[1])

    @property
    def items(self) -> int:
        return math.prod(self._grid)

    def emit(self, k: Builder) -> None:
        image, weights, bias, writer = k.operand(), k.operand(), k.operand(), Writer(k, self.formula)
        size = itemsize(self.reduction.arithmetic.activation_type(k.isa))
        factors = _Planes(k, self.band, round_up(self.image.channels * size, k.isa.vector_bytes))
        sums = _Planes(k, self.band, round_up(4 * self.tile[1], k.isa.vector_bytes))
        results = k.allocate(math.prod(self._yield) * sums.row_bytes)
        for item in k.items():
            band, block = unravel(item, self._grid)
            first = tile_start(band, self.band, math.prod(self._patches))
            channel = tile_start(block, self.tile[1], self.shape[3])
            with k.when(item.equals(k.first) | k.index(block).equals(0)):
                for patch in k.loop(self.band):
                    self._evaluate_patch(k, image, self._origin(first + patch), factors, patch)
            self._multiply(k, factors, weights + block * (SIDE**2 * self.reduction.steps * sums.row_bytes), sums)
            for patch in k.loop(self.band):
                self._interpolate_patch(k, sums, patch, results)
                self._write(k, writer, results, bias + 4 * channel, [*self._origin(first + patch), channel])

    def _origin(self, patch: Index) -> list[Index]:
        batch, row, column = unravel(patch, self._patches)
        return [batch, row * self._yield[0], column * self._yield[1]]

    def _evaluate_patch(
        self, k: Builder, source: Pointer, origin: list[Index], planes: "_Planes", patch: Index
    ) -> None:
        image, dtype = self.image, self.image.access.dtype
        size = itemsize(self.reduction.arithmetic.activation_type(k.isa))
        lanes, points = k.isa.vector_bytes // size, POINTS[self.reduction.arithmetic]
        rows, columns = self._cells(k, 0, origin[1], image.height), self._cells(k, 1, origin[2], image.width)
        lines = [(source + image.access.offset_bytes([origin[0], row]), inside) for row, inside in rows]
        for start, _, count in runs.vectors(k, image.channels, lanes, unroll=1):
            grid: Grid = []
            for line, row_inside in lines:
                cells = []
                for column, column_inside in columns:
                    at = line + start * itemsize(dtype) + column * image.pixel_bytes
                    if self.reduction.arithmetic is Arithmetic.FLOATS:
                        value = load_elements(k, at, dtype, count)
                    else:
                        value = k.isa.load_part(at, dtype, lanes, count).cast("int16") - image.zero_point
                    cells.append(_zero_unless(column_inside, value))
                grid.append([_zero_unless(row_inside, value) for value in _evaluate(cells, *points)])
            target = planes.at(0, patch) + start * size
            for j in range(SIDE):
                for i, value in enumerate(_evaluate([row[j] for row in grid], *points)):
                    (target + (i * SIDE + j) * planes.plane_bytes).store(value)

    def _cells(self, k: Builder, axis: int, origin: Index, size: int) -> list[tuple[Index, Value | None]]:
        """Each cell's position, or any in the image, and a mask of ones unless it is padding, if it ever is."""
        cells: list[tuple[Index, Value | None]] = []
        last_origin = (self._patches[1 + axis] - 1) * self._yield[axis]
        for offset in range(-self.window.padding[axis], SIDE - self.window.padding[axis]):
            if offset >= 0 and last_origin + offset < size:
                cells.append((origin + offset, None))
            else:
                nearest, keep = clip_to(k, origin + offset, size)
                cells.append((nearest, keep.cast("int32").broadcast(k.isa.lanes)))
        return cells

    def _multiply(self, k: Builder, factors: "_Planes", start: Pointer, sums: "_Planes") -> None:
        count, vectors = self.tile[0], sums.row_bytes // k.isa.vector_bytes
        dtype, groups = self.reduction.arithmetic.sum_type, ceil_div(self.band, count)
        zeros, offsets = [k.constant(0, dtype, k.isa.lanes)] * vectors, [i * factors.row_bytes for i in range(count)]
        for point in k.loop(SIDE**2):
            first = start + point * (self.reduction.steps * sums.row_bytes)
            weights = Weights(first, dtype, sums.row_bytes, [k.isa.lanes] * vectors)
            for group in k.loop(groups):
                patch = tile_start(group, count, self.band)
                prefetch = functools.partial(prefetch_following, self.reduction, weights, groups, group)
                totals = accumulate(k, self.reduction, factors.at(point, patch), offsets, weights, zeros, prefetch)
                target = sums.at(point, patch)
                for i, vector in itertools.product(range(count), range(vectors)):
                    (target + i * sums.row_bytes + vector * k.isa.vector_bytes).store(totals[i][vector])

    def _interpolate_patch(self, k: Builder, sums: "_Planes", patch: Index, results: Pointer) -> None:
        arithmetic, (height, width) = self.reduction.arithmetic, self._yield
        interpolate: Callable[..., list[Value]] = functools.partial(_interpolate, *POINTS[arithmetic])
        for vector in k.loop(sums.row_bytes // k.isa.vector_bytes):
            source, target = (start + vector * k.isa.vector_bytes for start in (sums.at(0, patch), results))
            cells = [source + point * sums.plane_bytes for point in range(SIDE**2)]
            grid = [
                interpolate([cell.load(arithmetic.sum_type, k.isa.lanes) for cell in cells[i : i + SIDE]], width)
                for i in range(0, SIDE**2, SIDE)
            ]
            for x in range(width):
                for y, value in enumerate(interpolate([row[x] for row in grid], height)):
                    (target + (y * width + x) * sums.row_bytes).store(value)

    def _write(self, k: Builder, writer: Writer, results: Pointer, bias: Pointer, origin: list[Index]) -> None:
        (batch, top, left, channel), dtype = origin, self.reduction.arithmetic.sum_type
        vectors = runs.pieces(self.tile[1], k.isa.lanes)
        height, width = (
            least(total - start, size) if total % size else size
            for total, start, size in zip(self.shape[1:3], (top, left), self._yield, strict=True)
        )
        for y in k.loop(height):
            for x in k.loop(width):
                source, cells = results + (y * self._yield[1] + x) * (len(vectors) * k.isa.vector_bytes), []
                for at, count in vectors:
                    value = (source + 4 * at).load(dtype, k.isa.lanes)
                    value = value if value.is_float else (value * pow(9, -1, 2**32)) >> 6
                    cells.append(Cell((0, 0, 0, at), count, value + (bias + 4 * at).load(dtype, k.isa.lanes)))
                writer.write([batch, top + y, left + x, channel], cells)


class _Planes:
    """In the workspace: for each point, a row for each patch of the band."""

    def __init__(self, k: Builder, rows: int, row_bytes: int) -> None:
        # An odd number of cache lines keeps one patch's rows out of each other's cache sets.
        self.row_bytes, self.plane_bytes = row_bytes, round_up(rows * row_bytes, ALIGNMENT) | ALIGNMENT
        self._start = k.allocate(SIDE**2 * self.plane_bytes)

    def at(self, point: Index, patch: Index) -> Pointer:
        return self._start + point * self.plane_bytes + patch * self.row_bytes


def _zero_unless(mask: Value | None, value: Value) -> Value:
    return value if mask is None else (value.view("int32") & mask).view(value.dtype)


def _add_multiple(total: Value, factor: float, value: Value) -> Value:
    return functions.multiply_add(value, factor, total) if value.is_float else total + value * factor


def _evaluate(d: Sequence[Value], p: float, q: float) -> list[Value]:
    values = []
    for point, other in ((p, q), (q, p)):
        even, odd = (_add_multiple(d[i + 2], -(other**2), d[i]) for i in (2, 1))
        values += [_add_multiple(even, point, odd), _add_multiple(even, -point, odd)]
    first, last = (_add_multiple(_add_multiple(d[i + 4], -(p**2 + q**2), d[i + 2]), (p * q) ** 2, d[i]) for i in (0, 1))
    return [first, *values, last]


def _interpolate(p: float, q: float, m: Sequence[Value], count: int) -> list[Value]:
    at_p, at_q = (m[1] + m[2], m[1] - m[2]), (m[3] + m[4], m[3] - m[4])
    results = [m[0] + at_p[0] + at_q[0]]
    for i in range(1, count):
        part = at_p[i % 2] * p**i
        if i == count - 1:
            part = _add_multiple(part, 1 if part.is_float else INTEGER_SCALE // INTEGER_LAST_SCALE, m[5])
        results.append(_add_multiple(part, q**i, at_q[i % 2]))
    return results
