"""Plans a depthwise convolution: how its rows are interleaved, its tiles, and the layout of its weights."""

import collections
import functools
import itertools
import math

import numpy as np

from hybrid.lowering.filters import Filters, Source, as_lanes
from hybrid.lowering.schedule import Schedule
from hybrid.lowering.terms import Epilogue
from hybrid.lowering.tiling import FIRST_CACHE_BYTES
from hybrid.lowering.views import View
from tvm_ext.codegen.isa import InstructionSet
from tvm_ext.codegen.kernels.depthwise import Depthwise, Rows
from tvm_ext.codegen.kernels.products import BUSY_ACCUMULATORS
from tvm_ext.codegen.kernels.staging import Staging, Window
from tvm_ext.sizes import ceil_div, round_up

_LONGEST_TILE = 320
"""In multiplies, which bounds the size of the code."""
_LONGEST_SUM = 512
"""In multiplies for one result. Longer ones take seconds to compile, and run as fast in a convolution's loops."""
_STAGING_COST = {1: 2, 2: 3, 4: 4}
"""The instructions for one staged vector, by the rows that it interleaves."""


def suits(isa: InstructionSet, filters: Filters) -> bool:
    """Whether each group reads one channel, gives too few to fill a vector, and has few enough taps to unroll."""
    outputs, rows, columns, channels = filters.weights.shape
    is_narrow = filters.groups > 1 and channels == 1 and outputs < filters.groups * isa.lanes
    return is_narrow and rows * columns <= _LONGEST_SUM * filters.arithmetic(isa).value


def convolve(
    schedule: Schedule, source: Source, filters: Filters, window: Window, epilogue: Epilogue, label: str
) -> None:
    """The source and the epilogue are [N, H, W, C], with one filter for each channel."""
    isa, image, arithmetic = schedule.isa, source.image, filters.arithmetic(schedule.isa)
    (_, height, width, channels), merged = epilogue.shape, 1
    if window.strides[1] == 1 and channels < 4 * isa.lanes:
        count = isa.lanes // math.gcd(isa.lanes, channels)
        if wide := epilogue.merge_pixels(count):
            epilogue, merged = wide, count
    padding_is_zero = filters.staged_zero_point(isa, source) == 0
    tile, rows = _choose_tile(
        Rows(window, arithmetic.value, 1, image.height if padding_is_zero else None),
        (height, width // merged),
        merged,
        len(epilogue.steps),
        isa.registers,
    )
    skips_columns = padding_is_zero and merged == 1 and tile[1] == width
    left, columns = (0, image.width) if skips_columns else (window.padding[1], window.reach(1, width))
    channel_bytes = 4 * columns * rows.staged(tile[0])
    block = channels if merged > 1 else _choose_block(channels, channel_bytes, rows.depth, isa.lanes)
    band = _choose_band(rows, height, tile[0], 4 * columns * block)

    top = 0 if rows.height else -window.padding[0]
    last = top + (height - band) * window.strides[0] + (rows.staged(band) - 1) * rows.pitch
    pads_rows = top < 0 or last + (rows.depth - 1) * window.dilations[0] >= image.height
    staging = Staging(
        image,
        arithmetic.activation_type(isa),
        rows=rows.staged(band),
        columns=columns,
        channels=block,
        left_padding=left,
        pads_rows=pads_rows,
        depth=rows.depth,
        pitch=rows.pitch,
        dilation=window.dilations[0],
    )
    kernel = Depthwise(epilogue.shape, rows, arithmetic, skips_columns, staging, merged, tile, band, epilogue.formula)
    weights = View.of_constant(_pack_weights(isa, source, filters, kernel))
    schedule.finish(kernel, label, [source.view, weights], epilogue, 3 + math.prod(window.kernel) // rows.depth)


def _pack_weights(isa: InstructionSet, source: Source, filters: Filters, kernel: Depthwise) -> np.ndarray:
    """The bias, then a row for each kernel column of each pattern. A pattern's -1 finds an added row of zeros."""
    arithmetic, channels = kernel.arithmetic, len(filters.weights)
    taps = np.pad(filters.weights[..., 0], [(0, 0), (0, 1), (0, 0)])
    lanes = as_lanes(taps[:, np.array(kernel.rows.patterns(kernel.tile[0]))].transpose(1, 3, 0, 2), arithmetic)
    table = np.vstack([filters.initial_sums(isa, source), lanes.reshape(-1, channels).astype(arithmetic.sum_type)])
    return np.pad(np.tile(table, kernel.merged), [(0, 0), (0, -channels * kernel.merged % isa.lanes)])


def _choose_block(channels: int, bytes_each: int, depth: int, lanes: int) -> int:
    """The channels that are staged together: as many as fit the cache, in whole loads, cut evenly."""
    unit = lanes * max(depth, 2)
    blocks = ceil_div(channels, max(FIRST_CACHE_BYTES // bytes_each // unit, 1) * unit)
    return min(channels, round_up(ceil_div(channels, blocks), lanes))


def _choose_band(rows: Rows, height: int, tile: int, row_bytes: int) -> int:
    bands = [tile]
    if tile * rows.window.strides[0] % rows.pitch == 0:
        longer = range(2 * tile, height + 1, tile)
        bands += itertools.takewhile(lambda band: row_bytes * rows.staged(band) <= FIRST_CACHE_BYTES, longer)
    row_cost = math.prod(rows.window.kernel) / rows.depth + 1
    return min(bands, key=lambda band: ceil_div(height, band) * (band * row_cost + 2 * rows.staged(band)))


@functools.cache
def _choose_tile(
    plain: Rows, size: tuple[int, int], merged: int, finish: int, registers: int
) -> tuple[tuple[int, int], Rows]:
    """The tile, and the staging of rows, that take the fewest instructions."""
    window, taps, options = plain.window, plain.window.kernel[1], []
    pitches = [pitch for pitch in (1, 2, 4) if pitch <= plain.depth and (pitch == 1 or window.dilations[0] == 1)]
    for pitch, height in itertools.product(pitches, range(1, min(size[0], 8) + 1)):
        rows = Rows(window, plain.depth, pitch, plain.height if height == size[0] else None)
        uses_by_row = collections.Counter(staged for staged, _, _ in rows.cover(height))
        weights = len(rows.patterns(height)) * taps
        live_weights = min(weights, max(uses_by_row.values()) * taps, registers // 2)
        # Tiles above each other share their staged rows if those line up.
        lines_up = height * window.strides[0] % pitch == 0 and 2 * height <= size[0]
        new_rows = (height * window.strides[0] / pitch + len(uses_by_row)) / 2 if lines_up else rows.staged(height)
        staging = _STAGING_COST[rows.depth] * new_rows * size[1] * window.strides[1]
        for width in range(1, min(size[1], 16) + 1):
            multiplies, sums = uses_by_row.total() * taps * width, height * width
            if sums > 1 and (multiplies > _LONGEST_TILE or sums + live_weights + 3 > registers):
                break
            loads = len(uses_by_row) * (width * taps if merged > 1 else min(width * taps, window.reach(1, width)))
            loads += weights if sums + weights + 3 > registers else 0
            ending = (finish + 1) * round_up(sums, 4 if rows.depth > 1 else 1) + 10
            cost = multiplies * max(1, BUSY_ACCUMULATORS / sums) + 0.6 * loads + ending
            options.append(
                (ceil_div(size[0], height) * (ceil_div(size[1], width) * cost + staging), height, width, rows)
            )
    _, height, width, rows = min(options, key=lambda option: option[0])
    return (height, width), rows
