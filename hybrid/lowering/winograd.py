"""Plans a convolution by Winograd's method, where that is exact and takes less time than the direct one."""

import dataclasses
import functools
import itertools
import math

import numpy as np

from hybrid.lowering import tiling
from hybrid.lowering.filters import Filters, Source, as_lanes, sum_range
from hybrid.lowering.schedule import Schedule
from hybrid.lowering.terms import Epilogue
from hybrid.lowering.views import View
from tvm_ext.codegen.isa import InstructionSet
from tvm_ext.codegen.kernels import winograd
from tvm_ext.codegen.kernels.products import Arithmetic, Reduction
from tvm_ext.codegen.kernels.staging import Window
from tvm_ext.codegen.kernels.winograd import SIDE, Winograd
from tvm_ext.sizes import ceil_div, round_up

_EVALUATION_COST, _INTERPOLATION_COST = 260, 190
"""Issue slots for one vector of a patch, on the way in and on the way out."""
_SLOTS_PER_BYTE = 0.25
"""Of weights that come from main memory."""
_BAND_BYTES = 480 << 10


@dataclasses.dataclass(frozen=True, order=True)
class _Layout:
    cost: float
    band: int
    tile: tuple[int, int]
    """Patches and vectors."""


def try_convolve(
    schedule: Schedule, source: Source, filters: Filters, window: Window, epilogue: Epilogue, label: str, budget: float
) -> bool:
    """Makes the call if that is estimated to take fewer issue slots than `budget`."""
    isa, is_float = schedule.isa, filters.weights.dtype.kind == "f"
    sizes = (3, 4, 5) if is_float else (3,)
    if filters.groups > 1 or window.strides != (1, 1) or window.dilations != (1, 1) or set(window.kernel) - set(sizes):
        return False
    arithmetic = Arithmetic.FLOATS if is_float else Arithmetic.WORDS
    (batch, rows, columns, outputs), steps = epilogue.shape, ceil_div(source.image.channels, arithmetic.value)
    patches = batch * ceil_div(rows, SIDE + 1 - window.kernel[0]) * ceil_div(columns, SIDE + 1 - window.kernel[1])
    layout = _choose_layout(isa, patches, steps, ceil_div(outputs, isa.lanes), tiling.free_registers(isa, arithmetic))
    if layout.cost + batch * rows * columns * ceil_div(outputs, isa.lanes) * len(epilogue.steps) >= budget:
        return False
    evaluated = _evaluate_filters(filters.weights, arithmetic)
    if not (np.isfinite(evaluated).all() if is_float else _is_exact(filters.weights, evaluated, source)):
        return False

    width = min(outputs, layout.tile[1] * isa.lanes)
    unroll = tiling.unrolling(steps, math.prod(layout.tile))
    reduction = Reduction(arithmetic, ((steps // unroll, 4 * unroll),), tuple(range(0, 4 * unroll, 4)))
    tile = layout.tile[0], width
    kernel = Winograd(epilogue.shape, source.image, window, reduction, tile, layout.band, epilogue.formula)
    bias = np.pad(filters.bias.astype(arithmetic.sum_type), (0, isa.lanes))
    operands = [source.view, View.of_constant(_pack(isa, evaluated, arithmetic, width)), View.of_constant(bias)]
    schedule.finish(
        kernel, f"winograd {label}", operands, epilogue, 16 + steps * SIDE**2 * patches // (batch * rows * columns)
    )
    return True


@functools.cache
def _choose_layout(isa: InstructionSet, patches: int, steps: int, vectors: int, registers: int) -> _Layout:
    options = []
    weight_bytes = SIDE**2 * steps * vectors * isa.vector_bytes
    for count, size in itertools.product(range(1, min(vectors, 8) + 1), range(1, min(patches, 16) + 1)):
        if size * count + (count if size > 1 else 1) > registers:
            continue
        blocks = ceil_div(vectors, count)
        longest = max(_BAND_BYTES // (SIDE**2 * (4 * steps + count * isa.vector_bytes)), 16)
        # Small weights stay in the cache anyway, and then short bands keep the patches there too.
        longest = min(longest, 16) if weight_bytes <= tiling.SECOND_CACHE_BYTES else longest
        for bands in range(ceil_div(patches, longest), ceil_div(patches, longest) + 3):
            band = max(ceil_div(patches, bands), size)
            tile_cost = tiling.step_slots(size * count, size + count) * steps + size * count + tiling.TILE_OVERHEAD
            products = SIDE**2 * blocks * ceil_div(band, size) * tile_cost
            transforms = _EVALUATION_COST * ceil_div(steps, isa.lanes) + _INTERPOLATION_COST * blocks * count
            streaming = weight_bytes * (_SLOTS_PER_BYTE if weight_bytes > 4 * tiling.SECOND_CACHE_BYTES else 0.04)
            cost = ceil_div(patches, band) * (max(products, streaming) + 0.2 * streaming + band * transforms)
            options.append(_Layout(cost, band, (size, count)))
    return min(options)


def _evaluate_filters(weights: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
    """[O, KH, KW, C] to float32 [O, 36, C], divided as the interpolation needs. Integers stay whole."""
    p, q = winograd.POINTS[arithmetic]
    points = np.array([0, p, -p, q, -q], np.float64)
    divisors = np.prod(points[:, None] - points + np.eye(5), 1, keepdims=True)
    down, across = (
        np.vstack([points[:, None] ** np.arange(size) / divisors, np.eye(size)[-1]]) for size in weights.shape[1:3]
    )
    if arithmetic is Arithmetic.WORDS:
        down = across = np.rint(down * np.array([winograd.INTEGER_SCALE] * 5 + [winograd.INTEGER_LAST_SCALE])[:, None])
    taps = weights.reshape(len(weights), -1, weights.shape[3]).astype(np.float32)
    with np.errstate(all="ignore"):
        return np.kron(down, across).astype(np.float32) @ taps


def _is_exact(weights: np.ndarray, evaluated: np.ndarray, source: Source) -> bool:
    limits = np.iinfo(source.view.dtype)
    low, high = limits.min - source.zero_point, limits.max - source.zero_point
    largest = max(np.abs(end).max() for end in sum_range(weights, low, high))
    return low <= 0 <= high and np.abs(evaluated).max() < 2**15 and largest <= winograd.LARGEST_INTEGER_SUM


def _pack(isa: InstructionSet, evaluated: np.ndarray, arithmetic: Arithmetic, width: int) -> np.ndarray:
    outputs, points, channels = evaluated.shape
    evaluated = np.pad(evaluated, [(0, 0), (0, 0), (0, 1)]) if channels % arithmetic.value else evaluated
    lanes = as_lanes(evaluated.reshape(outputs, points, -1, arithmetic.value), arithmetic)
    packed = np.zeros((ceil_div(outputs, width), *lanes.shape[1:], round_up(width, isa.lanes)), lanes.dtype)
    for block, tile in enumerate(packed):
        start = min(block * width, outputs - width)
        tile[..., :width] = lanes[start : start + width].transpose(1, 2, 0)
    return packed
