"""Direct convolution, which with a 1x1 window is also the matrix product."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable

from tvm_ext.codegen.builder import Builder, tile_start
from tvm_ext.codegen.kernels import runs
from tvm_ext.codegen.kernels.formula import Access, Cell, Formula, Writer
from tvm_ext.codegen.kernels.products import Reduction, Weights, accumulate, prefetch_following
from tvm_ext.codegen.kernels.staging import Image, Staging, Window
from tvm_ext.codegen.values import Index, Pointer, itemsize, least, offset_of, unravel
from tvm_ext.sizes import ceil_div


@dataclasses.dataclass(frozen=True)
class Convolution:
    """Operands: image, weights, bias, then the formula's. An item is a band of pixels by a tile of channels."""

    shape: tuple[int, ...]
    """Of the result: any outer axes, such as the batch and the groups, then rows, columns and channels.

    Pixels that the reduction merges count as one column, here and in the tile and the band.
    """
    image: Image
    window: Window
    staging: Staging | None
    """None if the image is read where it lies."""
    reduction: Reduction
    tile: tuple[int, int, int]
    """Rows, columns and channels."""
    band: tuple[int, int]
    """Rows and columns."""
    prefetches: bool
    """Whether the weights come from beyond the nearest caches."""
    formula: Formula
    weights: Access = Access("", ())  # noqa: RUF009
    """Along the outer axes, then the tiles of channels and the steps."""
    is_packed: bool = True
    """Whether each tile's steps follow each other, in whole vectors. If so, their stride is not used."""
    bias_strides: tuple[int, ...] = ()
    """Along the outer axes. The bias fills whole vectors."""

    @property
    def _grid(self) -> tuple[int, ...]:
        return *self.shape[:-3], *map(ceil_div, self.shape[-3:], (*self.band, self.tile[2]))

    @property
    def items(self) -> int:
        return math.prod(self._grid)

    def emit(self, k: Builder) -> None:
        image, weights, bias, writer = k.operand(), k.operand(), k.operand(), Writer(k, self.formula)
        staged = self.staging.allocate(k) if self.staging else None
        channels, width = self.shape[-1], self.tile[2]
        row_step, column_step = self.window.strides[0], self.window.strides[1] * self.reduction.merged
        for item in k.items():
            *outer, band_row, band_column, block = unravel(item, self._grid)
            source, bands = image + self.image.access.offset_bytes(outer), (band_row, band_column)
            top, left = map(tile_start, bands, self.band, self.shape[-3:-1])
            if self.staging and staged:
                with k.when(item.equals(k.first) | k.index(block).equals(0)):
                    first_column = source + left * (column_step * self.image.pixel_bytes)
                    self.staging.emit(k, first_column, top * row_step - self.window.padding[0], staged)
                source = staged + self._pixel_offset(0 - top, 0 - left)
            compute = functools.partial(
                self._compute_band,
                k,
                writer,
                source,
                weights + self.weights.offset_bytes([*outer, block]),
                bias + 4 * (offset_of(outer, self.bias_strides) + block * width),
                [*outer, *bands, block * width],
            )
            if channels % width == 0 or channels < width:
                compute(min(channels, width))
                continue
            with k.when(k.index(block) < channels // width):
                compute(width)
            with k.when(k.index(block) >= channels // width):
                compute(channels % width)

    def _pixel_offset(self, row: Index, column: Index) -> Index:
        """Of the first activation that the result at this position reads, in bytes."""
        layout, (row_step, column_step) = self.staging or self.image, self.window.strides
        return row * (row_step * layout.row_bytes) + column * (column_step * self.reduction.merged * layout.pixel_bytes)

    def _compute_band(
        self, k: Builder, writer: Writer, source: Pointer, start: Pointer, bias: Pointer, place: list[Index], count: int
    ) -> None:
        """`count` channels of one band. `place` is the outer position, the band's two indices, and the channel."""
        *outer, band_row, band_column, channel = place
        reduction, lanes, size = self.reduction, k.isa.lanes, itemsize(self.weights.dtype)
        slots = runs.pieces(count * reduction.fold // reduction.merged, lanes)
        if self.is_packed:
            weights = Weights(start, self.weights.dtype, len(slots) * lanes * size, [lanes] * len(slots))
        else:
            weights = Weights(start, self.weights.dtype, self.weights.strides[-1] * size, [n for _, n in slots])
        layout, (row_step, column_step) = self.staging or self.image, self.window.strides
        offsets = [
            y * row_step * layout.row_bytes + x * column_step * layout.pixel_bytes
            for y, x in itertools.product(range(self.tile[0]), range(self.tile[1] * reduction.merged))
        ]
        tiles = math.prod(map(ceil_div, self.band, self.tile[:2]))
        (row_count, row_at), (column_count, column_at) = self._tiles(0, band_row), self._tiles(1, band_column)
        for i in k.loop(row_count):
            for j in k.loop(column_count):
                row, column = row_at(i), column_at(j)
                first = source + self._pixel_offset(row, column)
                initial = [(bias + 4 * at).load(reduction.arithmetic.sum_type, lanes) for at, _ in slots]
                prefetch = functools.partial(prefetch_following, reduction, weights, tiles, i * column_count + j)
                sums = accumulate(k, reduction, first, offsets, weights, initial, prefetch if self.prefetches else None)
                cells = [
                    Cell((*[0] * len(outer), *divmod(pixel, self.tile[1]), at), n, value)
                    for pixel, values in enumerate(sums)
                    for (at, n), value in zip(runs.pieces(count, lanes), values, strict=True)
                ]
                writer.write([*outer, row, column, channel], cells)

    def _tiles(self, axis: int, band: Index) -> tuple[Index, Callable[[Index], Index]]:
        """The number of a band's tiles along an axis, and where each starts. The very last overlaps its neighbour."""
        total, size, tile = self.shape[axis - 3], self.band[axis], self.tile[axis]
        per_band, tiles = ceil_div(size, tile), ceil_div(total, tile)
        count = least(tiles - band * per_band, per_band) if tiles % per_band else per_band
        return count, lambda i: tile_start(band * per_band + i, tile, total)
