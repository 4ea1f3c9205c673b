"""Plans a direct convolution: the order of its sums, its tiles, and the layout of its weights."""

import dataclasses
import itertools
import math
from collections.abc import Iterator

import numpy as np

from hybrid.lowering import tiling
from hybrid.lowering.filters import Filters, Source, as_lanes
from hybrid.lowering.schedule import PARALLEL_WORK, Schedule
from hybrid.lowering.terms import Epilogue
from hybrid.lowering.views import View, collapse
from tvm_ext.codegen.isa import InstructionSet
from tvm_ext.codegen.kernels.convolution import Convolution
from tvm_ext.codegen.kernels.formula import Access
from tvm_ext.codegen.kernels.products import Arithmetic, Reduction
from tvm_ext.codegen.kernels.staging import Image, Staging, Window
from tvm_ext.codegen.values import itemsize
from tvm_ext.sizes import ceil_div, round_up

_PIXEL_STAGING_COST = 4
_LONGEST_SHORTENED_RUN = 12
"""A run of floats whose last step is not full must be unrolled."""
_REUSES_OF_WIDE_WEIGHTS = 64
"""float16 weights that serve more pixels than this are widened beforehand; the others are limited by memory."""


@dataclasses.dataclass(frozen=True)
class Layout:
    """One way to compute a convolution."""

    cost: float
    arithmetic: Arithmetic
    epilogue: Epilogue
    tile: tuple[int, int, int]
    """Rows, columns and vectors."""
    fold: int
    merged: int
    shares_loads: bool
    """These three are as in `Reduction`."""
    is_staged: bool
    run_taps: int
    """The kernel columns whose activations are adjacent, and are cut into steps together."""


def convolve(
    schedule: Schedule, source: Source, filters: Filters, window: Window, epilogue: Epilogue, label: str
) -> None:
    """The source and the epilogue are [N, H, W, C], or have any other leading axes if the window is one pixel."""
    isa, groups = schedule.isa, filters.groups
    bias = filters.initial_sums(isa, source).reshape(groups, -1)
    source, epilogue = _by_group(source, window, epilogue, groups)
    weights = filters.weights.reshape(groups, -1, *filters.weights.shape[1:])
    if weights.dtype == np.float16 and math.prod(epilogue.shape[1:-1]) > _REUSES_OF_WIDE_WEIGHTS:
        weights = weights.astype(np.float32)
    layout = choose_layout(isa, source, window, filters.arithmetic(isa), epilogue, widens=weights.dtype == np.float16)
    weight_bytes = weights[0].size * (weights.itemsize if weights.dtype.kind == "f" else 4 // layout.arithmetic.value)

    kernel = specify(isa, source, window, layout, weight_bytes)
    packing = layout.arithmetic, layout.tile, layout.fold, layout.shares_loads, layout.run_taps
    packed = schedule.constants.packed(weights, packing, lambda: _pack_weights(isa, weights, layout))
    slots = np.zeros((groups, round_up(bias.shape[1] * layout.fold, isa.lanes)), bias.dtype)
    slots[:, : bias.shape[1] * layout.fold : layout.fold] = bias
    others = (0,) * (len(kernel.shape) - 4)
    strides = (packed.shape[1] * (groups > 1), *others, kernel.reduction.steps * layout.tile[2] * isa.lanes, 0)
    kernel = dataclasses.replace(
        kernel, weights=Access(packed.dtype, strides), bias_strides=(slots.shape[1] * (groups > 1), *others)
    )
    operands = [source.view, packed, View.of_constant(slots)]
    schedule.finish(kernel, label, operands, layout.epilogue, kernel.reduction.steps * layout.fold)


def estimate(isa: InstructionSet, source: Source, filters: Filters, window: Window, epilogue: Epilogue) -> float:
    """The issue slots that `convolve` takes on [N, H, W, C]."""
    source, epilogue = _by_group(source, window, epilogue, filters.groups)
    layout = choose_layout(isa, source, window, filters.arithmetic(isa), epilogue)
    # Each pixel of a group is staged by itself.
    staging = math.prod(source.view.shape[-3:-1]) * _PIXEL_STAGING_COST if filters.groups > 1 else 0
    return math.prod(epilogue.shape[:-3]) * (layout.cost + staging)


def choose_layout(
    isa: InstructionSet,
    source: Source,
    window: Window,
    arithmetic: Arithmetic,
    epilogue: Epilogue,
    *,
    may_fold: bool = True,
    widens: bool = False,
) -> Layout:
    """`widens` says that the weights are converted from float16 as they are loaded."""
    image, (kernel_rows, kernel_columns) = source.image, window.kernel
    rows, columns, channels = epilogue.shape[-3:]
    is_padded = window.is_padded(0, rows, image.height) or window.is_padded(1, columns, image.width)
    must_stage = is_padded or source.view.dtype != arithmetic.activation_type(isa)
    is_dense = must_stage or image.access.strides[-2] == image.channels
    may_share_loads = kernel_columns > 1 and window.strides[1] == window.dilations[1]

    layouts = []
    for (fold, merged, option), shares_loads in itertools.product(
        _folds(isa, epilogue) if may_fold else [(1, 1, epilogue)], {False, may_share_loads}
    ):
        run_taps = kernel_columns if is_dense and window.dilations[1] == 1 and not shares_loads else 1
        depth, excess = divmod(run_taps * image.channels, arithmetic.value * fold)
        if excess and arithmetic is Arithmetic.FLOATS and (shares_loads or depth >= _LONGEST_SHORTENED_RUN):
            continue
        work = tiling.Products(
            rows=rows,
            columns=columns // merged,
            vectors=ceil_div(channels * fold, isa.lanes),
            steps=kernel_rows * kernel_columns // run_taps * (depth + bool(excess)),
            finish=len(option.steps),
            result_bytes=itemsize(option.views[0].dtype),
            fold=fold,
            merged=merged,
            shared_taps=kernel_columns if shares_loads else 1,
            widens=widens,
        )
        cost, tile = tiling.choose_tile(work, tiling.free_registers(isa, arithmetic))
        # Integer steps read past the end of a run, which is harmless only in the workspace.
        is_staged = must_stage or (excess > 0 and arithmetic is not Arithmetic.FLOATS)
        layouts.append(Layout(cost, arithmetic, option, tile, fold, merged, shares_loads, is_staged, run_taps))
    return min(layouts, key=lambda layout: layout.cost)


def _folds(isa: InstructionSet, epilogue: Epilogue) -> Iterator[tuple[int, int, Epilogue]]:
    """The folds worth trying, each with the pixels that it merges and the epilogue that suits that."""
    channels = epilogue.shape[-1]
    filling = isa.lanes // math.gcd(isa.lanes, channels)
    for fold in (1 << bits for bits in range(filling.bit_length())):
        yield fold, 1, epilogue
    if filling > 1 and channels * filling**2 < isa.registers * isa.lanes and (wide := epilogue.merge_pixels(filling)):
        yield filling, filling, wide


def _by_group(source: Source, window: Window, epilogue: Epilogue, groups: int) -> tuple[Source, Epilogue]:
    """With the groups as a first axis. Under a window of one pixel, the pixels take as few axes as they can."""

    def split(view: View) -> View:
        rank = len(view.shape)
        return view.reshape((*view.shape[:-1], groups, -1)).transpose([rank - 1, *range(rank - 1), rank])

    source, epilogue = source.map(split), epilogue.map(split)
    if window != Window() or source.view.shape[:-1] != epilogue.shape[:-1]:
        return source, epilogue
    flat, *views = collapse([source.view, *epilogue.views], 1, -1)
    return Source(flat, source.zero_point), epilogue.with_views(views)


def specify(isa: InstructionSet, source: Source, window: Window, layout: Layout, weight_bytes: int) -> Convolution:
    """The kernel, but for the strides of its weights and bias."""
    image, shape, (height, width, vectors) = source.image, layout.epilogue.shape, layout.tile
    dtype, fold, merged = layout.arithmetic.activation_type(isa), layout.fold, layout.merged
    may_cut_rows = not window.is_padded(1, shape[-2] * merged, image.width)
    pixel_bytes = image.channels * itemsize(dtype) * merged
    size, parts = (shape[-3], shape[-2]), 1 << min(int(layout.cost // PARALLEL_WORK).bit_length(), 3)
    band = tiling.choose_band(size, (height, width), window, pixel_bytes, weight_bytes, may_cut_rows, parts)
    staging = None
    if layout.is_staged:
        staging = Staging(
            image,
            dtype,
            rows=window.reach(0, band[0]),
            columns=window.reach(1, band[1] * merged),
            channels=image.channels,
            left_padding=window.padding[1],
            pads_rows=window.is_padded(0, shape[-3], image.height),
        )
    reduction = _reduction(staging or image, window, layout)
    is_one_tile = shape[-3] <= height and shape[-2] <= width
    prefetches = weight_bytes > (tiling.FIRST_CACHE_BYTES // 2 if is_one_tile else tiling.SECOND_CACHE_BYTES // 4)
    tile = height, width, vectors * isa.lanes if fold == 1 else shape[-1]
    return Convolution(shape, image, window, staging, reduction, tile, band, prefetches, layout.epilogue.formula)


def _reduction(place: Image | Staging, window: Window, layout: Layout) -> Reduction:
    """The loops of one sum, over activations that lie as `place` says."""
    fold, merged, step_bytes = layout.fold, layout.merged, 4 * layout.fold
    depth, tap_bytes = _depth(place.channels, layout), window.dilations[1] * place.pixel_bytes
    loops = [(window.kernel[0], window.dilations[0] * place.row_bytes)]
    last_groups = layout.run_taps * place.channels % fold if layout.arithmetic is Arithmetic.FLOATS else 0
    if layout.shares_loads:
        loops, taps = [*loops, (depth, step_bytes)], [column * tap_bytes for column in range(window.kernel[1])]
    else:
        unroll = depth if last_groups else tiling.unrolling(depth, math.prod(layout.tile) * merged)
        loops += [(window.kernel[1] // layout.run_taps, tap_bytes), (depth // unroll, unroll * step_bytes)]
        taps = [step * step_bytes for step in range(unroll)]
    return Reduction(layout.arithmetic, tuple(loops), tuple(taps), layout.shares_loads, fold, merged, last_groups)


def _depth(channels: int, layout: Layout) -> int:
    """The steps in one run."""
    return ceil_div(layout.run_taps * channels, layout.arithmetic.value * layout.fold)


def _pack_weights(isa: InstructionSet, weights: np.ndarray, layout: Layout) -> np.ndarray:
    """[groups, O, KH, KW, C] to one row for each group: tile of channels after tile, each in the order of its steps."""
    groups, outputs, kernel_rows, _, channels = weights.shape
    depth, factors, fold = _depth(channels, layout), layout.arithmetic.value, layout.fold
    runs = weights.reshape(groups, outputs, kernel_rows, -1, layout.run_taps * channels)
    if excess := depth * factors * fold - runs.shape[-1]:
        runs = np.pad(runs, [(0, 0)] * 4 + [(0, excess)])
    lanes = as_lanes(runs.reshape(*runs.shape[:-1], depth, fold, factors), layout.arithmetic)
    lanes = (lanes.swapaxes(3, 4) if layout.shares_loads else lanes).reshape(groups, outputs, -1, fold)
    if excess := -outputs % (isa.lanes // fold):
        lanes = np.pad(lanes, [(0, 0), (0, excess), (0, 0), (0, 0)])
    width = layout.tile[2] * isa.lanes // fold
    tiles = [lanes[:, start : start + width].swapaxes(1, 2).reshape(groups, -1) for start in range(0, outputs, width)]
    return np.concatenate(tiles, 1)
