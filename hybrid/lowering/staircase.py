"""Proves, while compiling, that one float multiply-add gives exactly the integer rescale.

Once clamped, `fixed_point.rescale` is a rising staircase of at most 255 steps. A monotone function that agrees with
it on both sides of every step agrees with it everywhere, so a cheaper form needs checking at those points only.

The cheaper form adds the bit pattern of a whole float X in [2**23, 2**24) to the accumulator x. Read as a float,
the sum is X + x near the steps, and monotone elsewhere. Then fma(X + x, slope, base) rounds once, to a whole number
near `ROUNDER`, which is floor(slope * x + b) plus a constant, with b = frac(slope * X + 1/2). The steps bound b,
and X is searched for until b lies within those bounds.
"""

from typing import NamedTuple

import numpy as np

from hybrid.graph import fixed_point
from tvm_ext.codegen.kernels.functions import ROUNDER

_LEAST_X, _GREATEST_X, _REACH = 5 << 21, 7 << 21, 1 << 21
_MARGIN = 2.0**-28
_ATTEMPTS = ((192, 0), (1024, 0), *((count, ulps) for count in (1024, 4096) for ulps in (1, -1, 2, -2, 0)))
"""How many values of X to try, and by how many float32 steps to move the slope."""


class Line(NamedTuple):
    """For each channel. fma(float bits of (x + offset), slope, base) is `ROUNDER` plus the rescaled x."""

    offset: np.ndarray
    slope: np.ndarray
    base: np.ndarray


def fit_line(
    mantissa: np.ndarray, shift: np.ndarray, least: np.ndarray, most: np.ndarray, low: int, high: int
) -> Line | None:
    """A line that, clamped to low..high, equals the rescale of every x in least..most, and stays within int16."""
    first, last = (np.clip(fixed_point.rescale(end, mantissa, shift), low, high) for end in (least, most))
    # A channel whose result never changes may have any multiplier. Its line is flat.
    origin, slope = np.full(len(first), int(ROUNDER)), np.zeros(len(first), np.float32)
    offset = _bits(origin) - (least + most) // 2
    base = ROUNDER + first.astype(np.float64)
    live = np.flatnonzero(first < last)
    if live.size:
        if shift[live].max() > 0:
            return None
        found = _search(low, high, *(values[live, None] for values in (mantissa, shift, least, most, first, last)))
        if found is None:
            return None
        origin[live], slope[live] = found
        offset[live] = _bits(origin[live])
        base[live] = ROUNDER - np.floor(slope[live].astype(np.float64) * origin[live] + 0.5)
    ends = np.stack([least, most]) + offset
    if ends.min() < 1 << 28 or ends.max() > 6 << 28:
        return None
    results = ends.astype(np.int32).view(np.float32).astype(np.float64) * slope + base - ROUNDER
    return Line(offset, slope, base) if np.abs(results).max() < 32000 else None


def _search(
    low: int,
    high: int,
    mantissa: np.ndarray,
    shift: np.ndarray,
    least: np.ndarray,
    most: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
) -> tuple[np.ndarray, np.ndarray] | None:
    """X and the slope of each channel. The arrays are columns."""
    level = np.clip(np.arange(first.min() + 1, last.max() + 1), first + 1, last)
    # The two roundings merge into one addend, which is smaller for negative results.
    addend = (1 << 30) + np.where(shift < 0, (1 << (30 - shift)) - ((level <= 0).astype(np.int64) << 31), 0)
    step = -((addend - (level << (31 - shift))) // mantissa)
    # The line must reach each floor and stay below each ceiling. An end that is not clamped gives one more of each.
    reached = np.hstack([step, np.where(first > low, least, step[:, :1])])
    floors = np.hstack([level, np.where(first > low, first, level[:, :1])])
    missed = np.hstack([step - 1, np.where(last < high, most, step[:, -1:] - 1)])
    ceilings = np.hstack([level, np.where(last < high, last + 1, level[:, -1:])])
    if max(np.abs(reached).max(), np.abs(missed).max()) >= _REACH:
        return None

    ideal = (mantissa * 2.0 ** (shift - 31)).astype(np.float32)[:, 0]
    origins, slopes = np.zeros(len(ideal), np.int64), ideal.copy()
    for count, ulps in _ATTEMPTS:
        todo = np.flatnonzero(origins == 0)
        slopes[todo] = (ideal[todo].view(np.int32) + ulps).view(np.float32)
        slope = slopes[todo, None].astype(np.float64)
        b_low = np.maximum((floors[todo] - slope * reached[todo]).max(1, keepdims=True), 0) + _MARGIN
        b_high = np.minimum((ceilings[todo] - slope * missed[todo]).min(1, keepdims=True), 1) - _MARGIN
        tried = np.rint((np.ceil(slope * _LEAST_X) + np.arange(1, count + 1) + (b_low + b_high - 1) / 2) / slope)
        b = (slope * tried + 0.5) % 1
        origins[todo] = np.where((b > b_low) & (b < b_high) & (tried < _GREATEST_X), tried, 0).max(1)
        if origins.all():
            return origins, slopes
    return None


def _bits(whole: np.ndarray) -> np.ndarray:
    return whole.astype(np.float32).view(np.int32).astype(np.int64)
