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
from tvm_ext.codegen.builder import ceil_div, round_up
from tvm_ext.codegen.kernels.depthwise import Depthwise, cover, patterns
from tvm_ext.codegen.kernels.staging import Staging, Window

_LONGEST_TILE = 320
"""In multiplies, which bounds the size of the code."""
_STAGING_COST = {1: 2, 2: 3, 4: 4}
"""The instructions for one staged vector, by the rows that it interleaves."""


def convolve(
    schedule: Schedule, source: Source, filters: Filters, window: Window, epilogue: Epilogue, label: str
) -> None:
    """The source and the epilogue are [N, H, W, C], with one filter for each channel."""
    isa, image, arithmetic = schedule.isa, source.image, filters.arithmetic(schedule.isa)
    (_, rows, columns, channels), depth, merged = epilogue.shape, arithmetic.value, 1
    if window.strides[1] == 1 and channels < 4 * isa.lanes:
        count = isa.lanes // math.gcd(isa.lanes, channels)
        if wide := epilogue.merge_pixels(count):
            epilogue, merged = wide, count
    tile, pitch = _choose_tile(window, (rows, columns // merged), merged, depth, len(epilogue.steps), isa.registers)

    def staged_rows(band: int) -> int:
        return cover(window, depth, pitch, band)[-1][0] + 1

    staged_columns, block = window.reach(1, columns), channels
    fitting = FIRST_CACHE_BYTES // (4 * staged_columns * staged_rows(tile[0]))
    if merged == 1:
        unit = isa.lanes * max(depth, 2)
        block = min(
            channels, round_up(ceil_div(channels, ceil_div(channels, max(fitting // unit, 1) * unit)), isa.lanes)
        )
    bands = [tile[0]]
    if tile[0] * window.strides[0] % pitch == 0:
        longer = range(2 * tile[0], rows + 1, tile[0])
        bands += itertools.takewhile(lambda n: 4 * block * staged_columns * staged_rows(n) <= FIRST_CACHE_BYTES, longer)
    band = min(bands, key=lambda n: ceil_div(rows, n) * (n * math.prod(window.kernel) / depth + n + 2 * staged_rows(n)))

    pads_rows = window.padding[0] > 0 or _last_row(window, depth, pitch, staged_rows(band), rows - band) >= image.height
    staging = Staging(
        image, arithmetic.activation_type(isa), staged_rows(band), staged_columns, block, window.padding[1], pads_rows,
        depth, pitch, window.dilations[0],
    )  # fmt: skip
    kernel = Depthwise(epilogue.shape, window, arithmetic, staging, merged, tile, band, epilogue.formula)

    taps = np.pad(filters.weights[..., 0], [(0, 0), (0, 1), (0, 0)])
    lanes = as_lanes(taps[:, np.array(patterns(window, depth, pitch, tile[0]))].transpose(1, 3, 0, 2), arithmetic)
    table = np.vstack([filters.initial_sums(isa, source), lanes.reshape(-1, channels).astype(arithmetic.sum_type)])
    table = np.pad(np.tile(table, merged), [(0, 0), (0, -channels * merged % isa.lanes)])
    schedule.finish(
        kernel, label, [source.view, View.of_constant(table)], epilogue, 3 + math.prod(window.kernel) // depth
    )


def _last_row(window: Window, depth: int, pitch: int, staged_rows: int, top: int) -> int:
    """The last row of the image that is staged for a band."""
    return top * window.strides[0] - window.padding[0] + (staged_rows - 1) * pitch + (depth - 1) * window.dilations[0]


@functools.cache
def _choose_tile(
    window: Window, size: tuple[int, int], merged: int, depth: int, finish: int, registers: int
) -> tuple[tuple[int, int], int]:
    """The tile, and the pitch of the staged rows, that take the fewest instructions."""
    options = []
    pitches = [pitch for pitch in (1, 2, 4) if pitch <= depth and (pitch == 1 or window.dilations[0] == 1)]
    for pitch, height in itertools.product(pitches, range(1, min(size[0], 8) + 1)):
        uses, taps = cover(window, depth, pitch, height), window.kernel[1]
        staged = collections.Counter(row for row, _, _ in uses)
        weights = len(patterns(window, depth, pitch, height)) * taps
        live_weights = min(weights, max(staged.values()) * taps)
        # Tiles above each other share their staged rows if those line up.
        lines_up = height * window.strides[0] % pitch == 0 and 2 * height <= size[0]
        new_rows = (height * window.strides[0] / pitch + len(staged)) / 2 if lines_up else uses[-1][0] + 1
        for width in range(1, min(size[1], 16) + 1):
            multiplies, sums = len(uses) * taps * width, height * width
            if sums > 1 and (multiplies > _LONGEST_TILE or sums + min(live_weights, registers // 2) + 3 > registers):
                break
            loads = len(staged) * (width * taps if merged > 1 else min(width * taps, window.reach(1, width)))
            loads += weights if sums + weights + 3 > registers else 0
            cost = (
                multiplies * max(1, 8 / sums) + 0.6 * loads + (finish + 1) * round_up(sums, 4 if depth > 1 else 1) + 10
            )
            staging = _STAGING_COST[depth] * new_rows * size[1] * window.strides[1]
            options.append(
                (ceil_div(size[0], height) * (ceil_div(size[1], width) * cost + staging), (height, width), pitch)
            )
    return min(options)[1:]
