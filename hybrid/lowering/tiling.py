"""Chooses a convolution's register tile and its band, by counting issue slots and bytes."""

import functools
import itertools
import math
from typing import NamedTuple

from tvm_ext.codegen.isa import InstructionSet
from tvm_ext.codegen.kernels.products import Arithmetic
from tvm_ext.codegen.kernels.staging import Window
from tvm_ext.sizes import ceil_div, round_up

FIRST_CACHE_BYTES = 20 << 10
SECOND_CACHE_BYTES = 256 << 10
"""The parts of the caches that a band may take, on the smallest current cores."""

TILE_OVERHEAD = 24
_UNROLLED_MULTIPLIES = 64


def free_registers(isa: InstructionSet, arithmetic: Arithmetic) -> int:
    """For sums and weights. One register holds the broadcast, and some multiplies need another for their product."""
    return isa.registers - (1 if isa.registers <= 16 and arithmetic is Arithmetic.FLOATS else 2)


def step_slots(multiplies: int, loads: float) -> float:
    """A core issues two multiplies and two loads in a cycle, and a multiply takes four."""
    return max(multiplies, 6, 1.3 * loads) + 0.3 * loads


def unrolling(steps: int, multiplies: int) -> int:
    """The steps, of so many multiplies each, that one turn of the innermost loop takes."""
    limit = min(max(1, _UNROLLED_MULTIPLIES // multiplies), 8)
    return steps if steps <= 3 else max(count for count in range(1, limit + 1) if steps % count == 0)


class Products(NamedTuple):
    """What a choice of tile depends on."""

    rows: int
    columns: int
    vectors: int
    """Of sums, for one pixel."""
    steps: int
    finish: int
    """The instructions that each vector of results takes after its sums."""
    result_bytes: int
    fold: int
    merged: int
    shared_taps: int
    widens: bool


@functools.cache
def choose_tile(work: Products, registers: int) -> tuple[float, tuple[int, int, int]]:
    """The cost in issue slots, and the tile's rows, columns and vectors."""

    def block_cost(height: int, width: int, count: int) -> float:
        multiplies = height * width * work.merged * count
        loads = height * (width * work.merged + work.shared_taps - 1) / work.shared_taps + count
        halvings = [ceil_div(work.merged * count, 1 << i) for i in range(work.fold.bit_length())]
        ending = 3 * sum(halvings[1:]) + work.finish * halvings[-1]
        # Stores that do not fill whole cache lines cost as much as several that do.
        ending += 6 if count < work.vectors and count * work.result_bytes % 4 else 0
        step = step_slots(multiplies, loads) + 0.5 * count * work.widens
        return step * work.steps + height * width * ending + TILE_OVERHEAD if count else 0

    options = [(math.inf, (1, 1, 1))]
    counts = [work.vectors] if work.fold > 1 else range(1, min(work.vectors, 8) + 1)
    for count, height in itertools.product(counts, range(1, min(work.rows, 8) + 1)):
        whole, rest = divmod(work.vectors, count)
        for width in range(1, min(work.columns, 16) + 1):
            pixels = height * width * work.merged
            if pixels * count + (count * work.shared_taps if pixels > 1 else 1) > registers:
                break
            cost = whole * block_cost(height, width, count) + block_cost(height, width, rest)
            options.append((ceil_div(work.rows, height) * ceil_div(work.columns, width) * cost, (height, width, count)))
    return min(options)


def choose_band(
    size: tuple[int, int],
    tile: tuple[int, int],
    window: Window,
    pixel_bytes: int,
    weight_bytes: int,
    may_cut_rows: bool,
    parts: int,
) -> tuple[int, int]:
    """The rows and columns of results whose inputs stay in a cache while every tile of channels passes over them.

    All weights are read again for each band, so large weights call for large bands. Small ones allow at least `parts`
    bands, for threads to share.
    """
    budget = FIRST_CACHE_BYTES if weight_bytes <= SECOND_CACHE_BYTES else SECOND_CACHE_BYTES
    pixels = max(1, budget // (pixel_bytes * window.strides[0] * window.strides[1]))
    if weight_bytes <= SECOND_CACHE_BYTES:
        pixels = min(pixels, round_up(ceil_div(size[0] * size[1], parts), tile[0] * tile[1]))
    # Neighbouring bands both stage the rows between them. That must remain a small part.
    least_rows = 2 * (window.reach(0, 1) - window.strides[0]) // window.strides[0]
    rows = _balanced(size[0], tile[0], max(pixels // size[1], least_rows))
    return rows, _balanced(size[1], tile[1], max(pixels // rows, 2 * tile[1])) if may_cut_rows else size[1]


def _balanced(total: int, tile: int, limit: int) -> int:
    """Whole tiles, about `limit` long at most, that cut `total` evenly."""
    tiles = ceil_div(total, tile)
    return min(total, ceil_div(tiles, ceil_div(tiles, max(1, limit // tile))) * tile)
