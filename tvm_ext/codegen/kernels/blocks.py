"""Cuts a tensor of rows into work items."""

import dataclasses
import math
from collections.abc import Iterator

from tvm_ext.codegen.builder import Builder, tile_start
from tvm_ext.codegen.values import Index, least, unravel
from tvm_ext.sizes import ceil_div, round_up

_ITEM_ELEMENTS = 4096


@dataclasses.dataclass(frozen=True)
class Blocks:
    """An item is several short rows, or a part of a long one. The shape has at least two axes."""

    shape: tuple[int, ...]
    splits_rows: bool = True

    @property
    def columns(self) -> int:
        """Of one item. The last item of a row overlaps its neighbour."""
        length = self.shape[-1]
        if not self.splits_rows or length < 2 * _ITEM_ELEMENTS:
            return length
        return round_up(ceil_div(length, length // _ITEM_ELEMENTS), 64)

    @property
    def rows(self) -> int:
        return min(self.shape[-2], ceil_div(_ITEM_ELEMENTS, self.columns))

    @property
    def grid(self) -> tuple[int, ...]:
        return *self.shape[:-2], ceil_div(self.shape[-2], self.rows), ceil_div(self.shape[-1], self.columns)

    @property
    def items(self) -> int:
        return math.prod(self.grid)

    def positions(self, k: Builder) -> Iterator[list[Index]]:
        """Loops over this call's rows, giving the position of the first of `columns` elements."""
        for item in k.items():
            *outer, band, part = unravel(item, self.grid)
            top, left = band * self.rows, tile_start(part, self.columns, self.shape[-1])
            count = least(self.shape[-2] - top, self.rows) if self.shape[-2] % self.rows else self.rows
            for row in k.loop(count):
                yield [*outer, top + row, left]
