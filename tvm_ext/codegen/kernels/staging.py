"""Copies a band of an image into the workspace, padded and in the type that the multipliers take.

Tensors between kernels can then stay compact, and the inner loops need no test for a border.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tvm_ext.codegen.builder import Builder
from tvm_ext.codegen.kernels import runs
from tvm_ext.codegen.kernels.copy import bits_type
from tvm_ext.codegen.kernels.formula import Access
from tvm_ext.codegen.values import Index, Pointer, Value, itemsize, shuffle
from tvm_ext.sizes import ALIGNMENT, ceil_div, round_up


@dataclasses.dataclass(frozen=True)
class Image:
    """The last three axes of an operand, whose channels are adjacent."""

    access: Access
    height: int
    width: int
    channels: int
    zero_point: int = 0
    """What padding holds."""

    @property
    def row_bytes(self) -> int:
        return self.access.strides[-3] * itemsize(self.access.dtype)

    @property
    def pixel_bytes(self) -> int:
        return self.access.strides[-2] * itemsize(self.access.dtype)


class WindowAxis(NamedTuple):
    """A window along one axis."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0


@dataclasses.dataclass(frozen=True)
class Window:
    """Pairs are vertical, then horizontal."""

    kernel: tuple[int, int] = (1, 1)
    strides: tuple[int, int] = (1, 1)
    dilations: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)
    """Before the image. What follows it is implied by the result's size."""

    @staticmethod
    def of(vertical: WindowAxis, horizontal: WindowAxis) -> "Window":
        return Window(*zip(vertical, horizontal, strict=True))

    def along(self, axis: int) -> WindowAxis:
        return WindowAxis(self.kernel[axis], self.strides[axis], self.dilations[axis], self.padding[axis])

    def reach(self, axis: int, outputs: int) -> int:
        """The cells, padding included, that so many adjacent outputs read."""
        return (outputs - 1) * self.strides[axis] + (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def is_padded(self, axis: int, outputs: int, inputs: int) -> bool:
        return self.padding[axis] > 0 or self.reach(axis, outputs) > inputs


@dataclasses.dataclass(frozen=True)
class Staging:
    """Staged row j interleaves `depth` rows of the image: top + j * pitch + i * dilation, for each i.

    int16 has the zero point removed, and the other 8-bit type has 128 added.
    """

    image: Image
    dtype: str
    rows: int
    columns: int
    channels: int
    left_padding: int
    pads_rows: bool
    depth: int = 1
    pitch: int = 1
    dilation: int = 1

    @property
    def pixel_bytes(self) -> int:
        return self.channels * self.depth * itemsize(self.dtype)

    @property
    def row_bytes(self) -> int:
        return round_up(self.columns * self.pixel_bytes, ALIGNMENT)

    def allocate(self, k: Builder) -> Pointer:
        """Whole vectors are written and read, in rising order, so the end needs room to spare."""
        return k.allocate(self.rows * self.row_bytes + k.isa.vector_bytes)

    def emit(self, k: Builder, source: Pointer, top: Index, target: Pointer) -> None:
        """`source` is the first staged column and channel of the image's row 0."""
        image, size = self.image, itemsize(self.image.access.dtype)
        before = min(self.left_padding, self.columns)
        inside = min(image.width, self.columns - before)
        is_flat = image.pixel_bytes == self.channels * size
        pixels, run = (1, inside * self.channels) if is_flat else (inside, self.channels)
        lanes, element_bytes = k.isa.vector_bytes // itemsize(self.dtype), self.depth * itemsize(self.dtype)
        filler = k.constant(image.zero_point % 256, bits_type(image.access.dtype), lanes)

        for j in k.loop(self.rows):
            line = target + j * self.row_bytes
            rows = list(self._source_rows(k, source, top + j * self.pitch, filler))
            self._fill(k, line, before, filler)
            for x in k.loop(pixels):
                for start, at, count in runs.vectors(k, run, lanes, max(1, 4 // self.depth)):
                    shift, parts = x * image.pixel_bytes + start * size, []
                    for row, keep in rows:
                        raw = k.isa.load_part(row + shift + at * size, filler.dtype, lanes, count)
                        parts.append(self._convert(k, raw if keep is None else ((raw ^ filler) & keep) ^ filler))
                    place = line + (x * self.pixel_bytes + start * element_bytes)
                    place += before * self.pixel_bytes + at * element_bytes
                    for i, vector in enumerate(_interleave(parts)[: ceil_div(count * self.depth, lanes)]):
                        (place + i * k.isa.vector_bytes).store(vector)
            self._fill(k, line + (before + inside) * self.pixel_bytes, self.columns - before - inside, filler)

    def _source_rows(
        self, k: Builder, source: Pointer, top: Index, filler: Value
    ) -> Iterator[tuple[Pointer, Value | None]]:
        """Each row's address, and a mask of ones unless the row is padding."""
        for i in range(self.depth):
            row = top + i * self.dilation
            if not self.pads_rows:
                yield source + row * self.image.row_bytes, None
                continue
            nearest, keep = clip_to(k, row, self.image.height)
            yield source + nearest * self.image.row_bytes, keep.cast(filler.dtype).broadcast(filler.lanes)

    def _convert(self, k: Builder, raw: Value) -> Value:
        stored = self.image.access.dtype
        if stored == "float16":
            return k.isa.widen_half(raw)
        if self.dtype == "int16":
            return raw.view(stored).cast("int16") - self.image.zero_point
        return raw if stored == self.dtype else raw ^ 0x80

    def _fill(self, k: Builder, target: Pointer, pixels: int, filler: Value) -> None:
        for start, at, _ in runs.vectors(k, pixels * self.pixel_bytes, k.isa.vector_bytes):
            (target + start + at).store(self._convert(k, filler))


def clip_to(k: Builder, position: Index, size: int) -> tuple[Value, Value]:
    """The position and -1 if it lies in 0..size, or else 0 and 0."""
    if isinstance(position, int):
        keep = k.constant(-(0 <= position < size))
    else:
        keep = -(position.view("uint64") < size).cast("int64")
    return keep & position, keep


def _interleave(rows: Sequence[Value]) -> list[Value]:
    """Lane i of each row, then lane i + 1 of each, and so on, with shuffles that are cheap on every CPU.

    These work within 128 bits, so each row is first permuted to make up for that.
    """
    depth, segments = len(rows), rows[0].lanes * itemsize(rows[0].dtype) // 16
    if depth == 1:
        return list(rows)
    order = [part * segments + segment for segment in range(segments) for part in range(depth)]
    rows = [row.builder.isa.permute(row.view(f"int{128 // depth}"), order).view(row.dtype) for row in rows]
    if depth == 2:
        return _unpack(*rows)
    first, second = ([half.view("uint16") for half in _unpack(*pair)] for pair in (rows[:2], rows[2:]))
    return [*_unpack(first[0], second[0]), *_unpack(first[1], second[1])]


def _unpack(a: Value, b: Value) -> list[Value]:
    """Zips the low halves, and the high halves, of each 128 bits."""
    width = 16 // itemsize(a.dtype)
    low = [i - i % width + i % width // 2 + i % 2 * a.lanes for i in range(a.lanes)]
    return [shuffle([a, b], low), shuffle([a, b], (lane + width // 2 for lane in low))]
