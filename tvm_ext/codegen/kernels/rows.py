"""Kernels that look at a whole row, the last axis, before they give a result for it."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from tvm_ext.codegen.builder import Builder, Variable
from tvm_ext.codegen.kernels import functions, runs
from tvm_ext.codegen.kernels.blocks import Blocks
from tvm_ext.codegen.kernels.formula import Access, Cell, Formula, Writer, keep_lanes, load_elements, working_type
from tvm_ext.codegen.kernels.pooling import COMBINE, Combination, identity
from tvm_ext.codegen.kernels.sums import summing_loop
from tvm_ext.codegen.values import Index, Pointer, Value, itemsize, shuffle

Reader = Callable[[Index, int, int], Value]
"""Gives the vector at a start plus an offset, with so many lanes in use."""


@dataclasses.dataclass(frozen=True)
class RowKernel:
    """Operands: the rows, whose elements are adjacent, then the formula's."""

    shape: tuple[int, ...]
    source: Access
    formula: Formula

    @property
    def items(self) -> int:
        return Blocks(self.shape, splits_rows=False).items

    def rows(self, k: Builder, source: Pointer) -> Iterator[tuple[list[Index], Pointer]]:
        for position in Blocks(self.shape, splits_rows=False).positions(k):
            yield position[:-1], source + self.source.offset_bytes(position)

    def reader(self, k: Builder, row: Pointer, dtype: str | None = None) -> Reader:
        stored = dtype or self.source.dtype
        size = itemsize(stored)
        return lambda start, at, count: load_elements(k, row + start * size + at * size, stored, count)

    def fold(self, k: Builder, combination: Combination, dtype: str, read: Reader) -> Value:
        """The combination of a row's values, in every lane."""
        combine, neutral, lanes = COMBINE[combination], identity(combination, dtype), k.isa.lanes
        step, initial = 4 * lanes, k.constant(neutral, dtype, lanes)
        turns, rest = divmod(self.shape[-1], step)
        totals = [k.variable(initial) for _ in runs.pieces(min(self.shape[-1], step), lanes)]

        def take(start: Index, length: int, parts: Sequence[Variable]) -> None:
            for part, (at, count) in zip(parts, runs.pieces(length, lanes), strict=False):
                part.set(combine(keep_lanes(read(start, at, count), count, neutral), part.get()))

        if combination == "sum":
            for i, parts in summing_loop(k, turns, turns, totals, initial):
                take(i * step, step, parts)
        else:
            for i in k.loop(turns):
                take(i * step, step, totals)
        take(turns * step, rest, totals)
        result = functools.reduce(combine, (total.get() for total in totals))
        for bit in range(lanes.bit_length() - 1):
            result = combine(result, shuffle([result], (lane ^ (1 << bit) for lane in range(lanes))))
        return result

    def write_row(self, k: Builder, writer: Writer, row: list[Index], read: Reader) -> None:
        for start, pieces in runs.groups(k, self.shape[-1], k.isa.lanes):
            cells = [Cell((*[0] * len(row), at), count, read(start, at, count)) for at, count in pieces]
            writer.write([*row, start], cells)

    def kept(self, k: Builder, buffer: Pointer, read: Reader) -> Reader:
        """`read`, which also leaves its 32-bit values in a buffer."""

        def keep(start: Index, at: int, count: int) -> Value:
            value = read(start, at, count)
            (buffer + 4 * start + 4 * at).store(value)
            return value

        return keep


def mapped(function: Callable[[Value], Value], read: Reader) -> Reader:
    return lambda start, at, count: function(read(start, at, count))


@dataclasses.dataclass(frozen=True)
class Reduce(RowKernel):
    """The formula's last axis has one element."""

    combination: Combination

    def emit(self, k: Builder) -> None:
        source, writer = k.operand(), Writer(k, self.formula)
        for row, start in self.rows(k, source):
            result = self.fold(k, self.combination, working_type(self.source.dtype), self.reader(k, start))
            writer.write([*row, 0], [Cell((0,) * len(self.shape), 1, result)])


@dataclasses.dataclass(frozen=True)
class ArgReduce(RowKernel):
    """The first int32 index of the extreme, or of a NaN. The formula's last axis has one element."""

    combination: Literal["max", "min"]

    def emit(self, k: Builder) -> None:
        source, writer = k.operand(), Writer(k, self.formula)
        for row, start in self.rows(k, source):
            writer.write([*row, 0], [Cell((0,) * len(self.shape), 1, self._index(k, self.reader(k, start)))])

    def _index(self, k: Builder, read: Reader) -> Value:
        extreme = self.fold(k, self.combination, working_type(self.source.dtype), read)

        def candidates(start: Index, at: int, count: int) -> Value:
            value, first = read(start, at, count), k.index(start + at).cast("int32").broadcast(k.isa.lanes)
            found = value.equals(extreme) | ~value.equals(value)
            return found.select(first + k.lane_numbers(k.isa.lanes), self.shape[-1])

        return self.fold(k, "min", "int32", candidates)


@dataclasses.dataclass(frozen=True)
class Softmax(RowKernel):
    beta: float

    def emit(self, k: Builder) -> None:
        source, writer = k.operand(), Writer(k, self.formula)
        buffer = k.allocate(4 * (self.shape[-1] + k.isa.lanes))
        for row, start in self.rows(k, source):
            self._normalize(k, writer, row, self.reader(k, start), buffer)

    def _normalize(self, k: Builder, writer: Writer, row: list[Index], read: Reader, buffer: Pointer) -> None:
        scaled = read if self.beta == 1 else mapped(lambda x: x * self.beta, read)
        greatest = self.fold(k, "max", "float32", scaled)
        exponentials = mapped(lambda x: functions.exp_of_nonpositive((x - greatest).at_most(0.0)), scaled)
        share = 1.0 / self.fold(k, "sum", "float32", self.kept(k, buffer, exponentials))
        self.write_row(k, writer, row, mapped(lambda x: x * share, self.reader(k, buffer, "float32")))


@dataclasses.dataclass(frozen=True)
class Standardize(RowKernel):
    """Gives a row a mean of 0 and a variance of 1."""

    epsilon: float

    def emit(self, k: Builder) -> None:
        source, writer = k.operand(), Writer(k, self.formula)
        for row, start in self.rows(k, source):
            self._normalize(k, writer, row, self.reader(k, start))

    def _normalize(self, k: Builder, writer: Writer, row: list[Index], read: Reader) -> None:
        mean = self.fold(k, "sum", "float32", read) / self.shape[-1]
        deviations = mapped(lambda x: x - mean, read)
        variance = self.fold(k, "sum", "float32", mapped(lambda x: x * x, deviations)) / self.shape[-1]
        factor = 1.0 / (variance + self.epsilon).call("sqrt")
        self.write_row(k, writer, row, mapped(lambda x: x * factor, deviations))
