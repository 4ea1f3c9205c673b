"""TFLite Micro's int8 LSTM, a whole sequence in one call."""

import dataclasses
from typing import NamedTuple

import numpy as np

from tvm_ext.codegen.builder import Builder
from tvm_ext.codegen.kernels import runs
from tvm_ext.codegen.values import Index, Pointer, Value, join
from tvm_ext.sizes import ceil_div, round_up

GATES = 4
SCALING_VECTORS = 4
"""What follows a gate's weights: the bias, the left shift, the mantissa and the right shift."""


class Encoding(NamedTuple):
    dtype: str
    zero_point: int


@dataclasses.dataclass(frozen=True)
class QuantizedLstm:
    """Operands, all compact: x[T,N,K], h[N,H], int16 c[N,H], parameters, knots, then y[T,N,H] and the last c.

    The parameters are int32 vectors along H. For each vector of cells, they hold a block for x and then one for h:
    [pairs of int16 weights + `SCALING_VECTORS`, `GATES`]. Each of the 256 knots of the sigmoid is an int32 with the
    knot in its low half and the rise to the next in its high half.
    """

    steps: int
    batch: int
    depth: int
    width: int
    x: Encoding
    h: Encoding
    y: Encoding
    of_kept: tuple[int, int]
    """A mantissa and a shift, like the next two."""
    of_taken: tuple[int, int]
    of_shown: tuple[int, int]
    cell_range: tuple[int, int]
    cell_shift: int
    """How many more fraction bits the cell state has than a gate's input."""

    @property
    def items(self) -> int:
        return self.batch

    def emit(self, k: Builder) -> None:
        x, h, c, parameters, knots, y, last_c = (k.operand() for _ in range(7))
        lanes, state_bytes = k.isa.lanes, 2 * round_up(self.width, k.isa.lanes)
        # A step reads the hidden state from one half of its buffer while it writes the other.
        inputs, hidden, cells = (
            k.allocate(2 * round_up(self.depth, lanes)),
            k.allocate(2 * state_bytes),
            k.allocate(state_bytes),
        )
        x_block, h_block = (ceil_div(count, 2) + SCALING_VECTORS for count in (self.depth, self.width))
        for item in k.items():
            _centre(k, h + item * self.width, self.h, self.width, hidden)
            _copy_words(k, c + 2 * self.width * item, cells, self.width)
            for time in k.loop(self.steps):
                row = item + time * self.batch
                old, new = hidden + (time & 1) * state_bytes, hidden + ((time & 1) ^ 1) * state_bytes
                _centre(k, x + row * self.depth, self.x, self.depth, inputs)
                for start, _, count in runs.vectors(k, self.width, lanes, unroll=1):
                    block = parameters + start * 4 * GATES * (x_block + h_block)
                    forward = _project(k, inputs, self.depth, block)
                    feedback = _project(k, old, self.width, block + x_block * GATES * k.isa.vector_bytes)
                    sums = [_int16(a + b) for a, b in zip(forward, feedback, strict=True)]
                    shown = self._update(k, sums, cells + 2 * start, knots)
                    (new + 2 * start).store(shown.cast("int16"))
                    k.isa.store_part(
                        y + row * self.width + start, (shown + self.y.zero_point).cast(self.y.dtype), count
                    )
            _copy_words(k, cells, last_c + 2 * self.width * item, self.width)

    def _update(self, k: Builder, sums: list[Value], cells: Pointer, knots: Pointer) -> Value:
        """Advances one vector of cells, and gives their hidden state less its zero point."""
        input_gate, forget_gate, output_gate = (_sigmoid(sums[gate], knots) for gate in (0, 1, 3))
        kept = _times(k, forget_gate * cells.load("int16", k.isa.lanes).cast("int32"), *self.of_kept)
        taken = _times(k, input_gate * _tanh(sums[2], 0, knots), *self.of_taken)
        cell = (_int16(kept) + _int16(taken)).clamp(*self.cell_range)
        cells.store(cell.cast("int16"))
        shown, limits = (
            _times(k, output_gate * _tanh(cell, self.cell_shift, knots), *self.of_shown),
            np.iinfo(self.y.dtype),
        )
        return shown.clamp(limits.min - self.y.zero_point, limits.max - self.y.zero_point)


def _centre(k: Builder, source: Pointer, encoding: Encoding, count: int, words: Pointer) -> None:
    for start, offset, size in runs.vectors(k, count, k.isa.lanes):
        codes = k.isa.load_part(source + start + offset, encoding.dtype, k.isa.lanes, size)
        (words + 2 * (start + offset)).store(codes.cast("int16") - encoding.zero_point)


def _copy_words(k: Builder, source: Pointer, target: Pointer, count: int) -> None:
    for start, offset, size in runs.vectors(k, count, k.isa.lanes):
        at = 2 * (start + offset)
        k.isa.store_part(target + at, k.isa.load_part(source + at, "int16", k.isa.lanes, size), size)


def _project(k: Builder, words: Pointer, count: int, block: Pointer) -> list[Value]:
    """Each gate's share from one operand, with 12 fraction bits."""
    pairs = ceil_div(count, 2)

    def vector(row: Index, gate: int) -> Value:
        return (block + (row * GATES + gate) * k.isa.vector_bytes).load("int32", k.isa.lanes)

    totals = [k.variable(vector(pairs, gate)) for gate in range(GATES)]
    for start, offset, _ in runs.vectors(k, pairs, 1):
        pair = (words + 4 * (start + offset)).load("int32").broadcast(k.isa.lanes)
        for gate, total in enumerate(totals):
            total.set(k.isa.dot_words(pair, vector(start + offset, gate), total.get()))
    shares = []
    for gate, total in enumerate(totals):
        left, mantissa, right = (vector(pairs + row, gate) for row in range(1, SCALING_VECTORS))
        shares.append(_int16(_rounding_shift(k.isa.high_product(total.get() << left, mantissa), right)))
    return shares


def _times(k: Builder, x: Value, mantissa: int, shift: int) -> Value:
    x <<= max(shift, 0)
    product = (x + 1) >> 1 if mantissa == 2**30 else k.isa.high_product(x, x.like(mantissa))
    return _rounding_shift(product, x.like(-shift)) if shift < 0 else product


def _rounding_shift(x: Value, bits: Value) -> Value:
    bits = bits.view("uint32")
    size = ((abs(x).view("uint32") + ((bits.like(1) << bits) >> 1)) >> bits).view("int32")
    return (x < 0).select(-size, size)


def _int16(x: Value) -> Value:
    return x.clamp(-(2**15), 2**15 - 1)


def _interpolate(positions: Value, bits: int, knots: Pointer) -> Value:
    offsets = (positions >> bits).at_most(255) * 4
    entries = join([(knots + offsets[lane].cast("int64")).load("int32") for lane in range(offsets.lanes)])
    return ((entries & 0xFFFF) << bits) + (entries >> 16) * (positions & ((1 << bits) - 1))


def _sigmoid(x: Value, knots: Pointer) -> Value:
    share = _interpolate(3 * abs(x), 9, knots)
    return (x >= 0).select(share + 2**9, 2**25 + 2**9 - 1 - share) >> 10


def _tanh(x: Value, extra_bits: int, knots: Pointer) -> Value:
    x = (3 * x + (1 << (extra_bits - 1))) >> extra_bits if extra_bits > 0 else 3 * x << -extra_bits
    share = _interpolate(abs(x), 8, knots)
    return (x >= 0).select(share + (2**7 - 2**23), 2**23 + 2**7 - 1 - share) >> 8
