"""Moves elements without computing on them."""

import dataclasses
import math

from tvm_ext.codegen.builder import Builder, tile_start
from tvm_ext.codegen.kernels import runs
from tvm_ext.codegen.kernels.blocks import Blocks
from tvm_ext.codegen.kernels.formula import Access
from tvm_ext.codegen.values import Pointer, Value, itemsize, shuffle, unravel
from tvm_ext.sizes import ceil_div


def bits_type(dtype: str) -> str:
    return f"uint{8 * itemsize(dtype)}"


@dataclasses.dataclass(frozen=True)
class Copy:
    """Operands: source, target, then a table of 256 bytes if `looks_up`. Any strides; adjacent elements are fast."""

    shape: tuple[int, ...]
    source: Access
    target: Access
    looks_up: bool = False
    flips_sign: bool = False
    """Adds 128 to each byte."""

    @property
    def items(self) -> int:
        return Blocks(self.shape).items

    def emit(self, k: Builder) -> None:
        source, target, table = k.operand(), k.operand(), k.operand() if self.looks_up else None
        blocks, dtype, size = Blocks(self.shape), bits_type(self.source.dtype), itemsize(self.source.dtype)
        source_step, target_step = self.source.strides[-1], self.target.strides[-1]
        lanes = k.isa.vector_bytes // size if source_step in (0, 1) and target_step == 1 else 1
        for position in blocks.positions(k):
            reads, writes = source + self.source.offset_bytes(position), target + self.target.offset_bytes(position)
            for start, at, count in runs.vectors(k, blocks.columns, lanes):
                read = reads + start * (source_step * size) + at * source_step * size
                value = k.isa.load_part(read, dtype, lanes, count if source_step else 1)
                if table:
                    value = k.isa.look_up(table, value) if lanes > 1 else (table + value.cast("int64")).load(dtype)
                write = writes + start * (target_step * size) + at * target_step * size
                k.isa.store_part(write, value ^ 0x80 if self.flips_sign else value, count)


@dataclasses.dataclass(frozen=True)
class Transposition:
    """A copy whose source is adjacent along the last axis but one, and whose target is along the last.

    Operands: source, target.
    """

    shape: tuple[int, ...]
    source: Access
    target: Access
    lanes: int

    @property
    def _tile(self) -> tuple[int, int]:
        rows, columns = self.shape[-2:]
        return min(rows, self.lanes), min(columns, self.lanes)

    @property
    def _grid(self) -> tuple[int, ...]:
        """An item is a strip of tiles across the shorter of the two axes."""
        return *self.shape[:-2], ceil_div(max(self.shape[-2:]), self.lanes)

    @property
    def items(self) -> int:
        return math.prod(self._grid)

    def emit(self, k: Builder) -> None:
        source, target = k.operand(), k.operand()
        (rows, columns), (height, width) = self.shape[-2:], self._tile
        for item in k.items():
            *outer, strip = unravel(item, self._grid)
            for across in k.tiles(columns, width) if rows >= columns else k.tiles(rows, height):
                if rows >= columns:
                    position = [*outer, tile_start(strip, height, rows), across]
                else:
                    position = [*outer, across, tile_start(strip, width, columns)]
                self._move(k, source + self.source.offset_bytes(position), target + self.target.offset_bytes(position))

    def _move(self, k: Builder, source: Pointer, target: Pointer) -> None:
        (height, width), dtype, size = self._tile, bits_type(self.source.dtype), itemsize(self.source.dtype)
        source_step, target_step = self.source.strides[-1] * size, self.target.strides[-2] * size
        # Each round of zips halves the number of source columns that a vector's lanes come from.
        count = 1 << (width - 1).bit_length()
        loaded = [k.isa.load_part(source + x * source_step, dtype, self.lanes, height) for x in range(width)]
        vectors = (loaded * 2)[:count]
        for _ in range(count.bit_length() - 1):
            vectors = [half for i in range(count // 2) for half in _zip(vectors[i], vectors[i + count // 2])]
        rows_each = self.lanes // count
        for top in range(0, height, rows_each):
            vector, rows = vectors[top // rows_each], min(rows_each, height - top)
            stretch = rows if self.target.strides[-2] == width else 1
            for row in range(0, rows, stretch):
                picks = [(row + i // width) * count + i % width for i in range(stretch * width)]
                line = shuffle([vector], (picks * self.lanes)[: self.lanes])
                k.isa.store_part(target + (top + row) * target_step, line, len(picks))


def _zip(a: Value, b: Value) -> list[Value]:
    half = a.lanes // 2
    return [shuffle([a, b], (start + i // 2 + i % 2 * a.lanes for i in range(a.lanes))) for start in (0, half)]
