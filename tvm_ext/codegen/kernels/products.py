"""The inner loop of every convolution and matrix product: a tile of pixels by a few vectors of output channels."""

import dataclasses
import enum
import itertools
import math
from collections.abc import Callable, Sequence

from tvm_ext.codegen.builder import Builder, Variable
from tvm_ext.codegen.isa import InstructionSet
from tvm_ext.codegen.kernels.formula import load_elements
from tvm_ext.codegen.values import Index, Pointer, Value, itemsize, shuffle
from tvm_ext.sizes import ALIGNMENT, ceil_div

BUSY_ACCUMULATORS = 8
"""With fewer independent sums, the multipliers wait for their own results."""
_STREAM_AHEAD_BYTES = 1024


class Arithmetic(enum.Enum):
    """The value is the number of products that one instruction adds to each 32-bit lane."""

    FLOATS = 1
    WORDS = 2
    BYTES = 4

    @property
    def sum_type(self) -> str:
        return "float32" if self is Arithmetic.FLOATS else "int32"

    def activation_type(self, isa: InstructionSet) -> str:
        return {1: "float32", 2: "int16", 4: isa.dot_bytes_type or ""}[self.value]

    def instruction(self, isa: InstructionSet) -> Callable[[Value, Value, Value], Value]:
        return {1: isa.multiply_add, 2: isa.dot_words, 4: isa.dot_bytes}[self.value]


@dataclasses.dataclass(frozen=True)
class Reduction:
    """The order in which a sum visits its 4-byte groups of activations. A visit is a step, with weights of its own."""

    arithmetic: Arithmetic
    loops: tuple[tuple[int, int], ...]
    """The count and the stride in bytes of each loop, the outermost first."""
    taps: tuple[int, ...]
    """The byte offsets that are unrolled inside the loops."""
    shares_loads: bool = False
    """One broadcast serves every tap that reads it, so all the taps' weights stay in registers."""
    fold: int = 1
    """The adjacent groups that a step takes. Each channel then has that many lanes, so few channels fill a vector."""
    merged: int = 1
    """1 or `fold`. So many adjacent pixels come out as one that has all their channels."""
    last_groups: int = 0
    """If not 0, the last tap takes only so many groups. The next ones might be NaN, which no zero weight cancels."""

    @property
    def turns(self) -> int:
        return math.prod(count for count, _ in self.loops)

    @property
    def steps(self) -> int:
        return self.turns * len(self.taps)


@dataclasses.dataclass(frozen=True)
class Weights:
    """The weights of one tile of channels: in each step, one adjacent 32-bit lane (or float16) for each channel."""

    start: Pointer
    dtype: str
    step_bytes: int
    counts: Sequence[int]
    """The lanes that may be read from each vector."""


def accumulate(
    k: Builder,
    reduction: Reduction,
    source: Pointer,
    pixels: Sequence[int],
    weights: Weights,
    initial: Sequence[Value],
    each_turn: Callable[[Index, Pointer], None] | None = None,
) -> list[list[Value]]:
    """The sums of each pixel, given by its byte offset, and each vector of channels.

    `each_turn` may prefetch. It is given the number of the turn of the loops, and that turn's weights.
    """
    multiply, sum_type = reduction.arithmetic.instruction(k.isa), reduction.arithmetic.sum_type
    chains = max(1, min(len(reduction.taps), BUSY_ACCUMULATORS // (len(pixels) * len(initial))))
    sums = [
        [[k.variable(start.like(0) if chain else start) for start in initial] for _ in pixels]
        for chain in range(chains)
    ]
    readers: dict[tuple[int, ...], list[tuple[int, list[Variable]]]] = {}
    for (tap, tap_offset), (pixel, pixel_offset) in itertools.product(enumerate(reduction.taps), enumerate(pixels)):
        key = (0 if reduction.shares_loads else tap, tap_offset + pixel_offset)
        readers.setdefault(key, []).append((tap, sums[tap % chains][pixel]))
    # LLVM would keep a broadcast for a later tap that reads the same address, and run out of registers.
    is_read_again = len({offset for _, offset in readers}) < len(readers)
    shifts = [k.hidden_zero(variant=tap) if is_read_again and tap else 0 for tap in range(len(reduction.taps))]

    def run(loops: Sequence[tuple[int, int]], at: Pointer, turn: Index) -> None:
        if loops:
            for i in k.loop(loops[0][0]):
                run(loops[1:], at + i * loops[0][1], turn * loops[0][0] + i)
            return
        row = weights.start + turn * (len(reduction.taps) * weights.step_bytes)
        if each_turn:
            each_turn(turn, row)
        loaded: dict[tuple[int, int], Value] = {}
        starts = [at + shift for shift in shifts]
        for key in sorted(readers):
            is_short = reduction.last_groups and key[0] == len(reduction.taps) - 1
            groups = reduction.last_groups if is_short else reduction.fold
            activations = _repeat(k, starts[key[0]] + key[1], sum_type, groups, reduction.fold)
            for tap, variables in readers[key]:
                for vector, variable in enumerate(variables):
                    if (tap, vector) not in loaded:
                        where = row + tap * weights.step_bytes + vector * k.isa.lanes * itemsize(weights.dtype)
                        loaded[tap, vector] = load_elements(k, where, weights.dtype, weights.counts[vector])
                    variable.set(multiply(activations, loaded[tap, vector], variable.get()))

    run(reduction.loops, source, 0)
    totals = [
        [sum((chain[pixel][v].get() for chain in sums[1:]), sums[0][pixel][v].get()) for v in range(len(initial))]
        for pixel in range(len(pixels))
    ]
    columns = range(0, len(pixels), reduction.merged)
    return [_unfold([*itertools.chain(*totals[i : i + reduction.merged])], reduction.fold) for i in columns]


def prefetch_following(
    reduction: Reduction, weights: Weights, tiles: int, tile: Index, turn: Index, current: Pointer
) -> None:
    """Fetches the weights that lie after these into the second cache, a share in each turn of each of `tiles` tiles.

    Weights that only one tile uses stream into the first cache instead.
    """
    turn_bytes = len(reduction.taps) * weights.step_bytes
    if tiles == 1:
        for offset in range(0, turn_bytes, ALIGNMENT):
            (current + _STREAM_AHEAD_BYTES + offset).prefetch(1)
        return
    share = ceil_div(turn_bytes, tiles)
    following = weights.start + reduction.turns * turn_bytes + (tile * reduction.turns + turn) * share
    for offset in range(0, share, ALIGNMENT):
        (following + offset).prefetch(2)


def _repeat(k: Builder, source: Pointer, dtype: str, count: int, fold: int) -> Value:
    """`count` groups in each `fold` lanes of a vector."""
    if count == 1:
        return source.load(dtype).broadcast(k.isa.lanes)
    if fold == 2:
        return source.load("float64").broadcast(k.isa.lanes // 2).view(dtype)
    return shuffle([k.isa.load_part(source, dtype, fold, count)], (lane % fold for lane in range(k.isa.lanes)))


def _unfold(vectors: list[Value], fold: int) -> list[Value]:
    """Adds up each `fold` adjacent lanes."""
    for _ in range(fold.bit_length() - 1):
        pairs = [(vectors[i : i + 2] * 2)[:2] for i in range(0, len(vectors), 2)]
        even = range(0, 2 * vectors[0].lanes, 2)
        vectors = [shuffle(pair, even) + shuffle(pair, (lane + 1 for lane in even)) for pair in pairs]
    return vectors
