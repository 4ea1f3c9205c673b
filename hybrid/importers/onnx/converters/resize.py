"""Nearest and linear resizing, as the source coordinates that each result reads."""

from collections.abc import Callable

import numpy as np

from hybrid.graph import Tensor, constant, ops
from hybrid.importers.onnx.converters.images import from_image, to_image
from hybrid.importers.onnx.source_node import SourceNode, Unusual, converts, demand, expect

_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_MAX_SIZE = 2**20


@converts("Resize", "Upsample", ignores=("cubic_coeff_a", "exclude_outside", "extrapolation_value", "nearest_mode"))
def resize(node: SourceNode, x: Tensor, *_: Tensor) -> Tensor:
    build, rank, shape, nearest = node.build, len(x.shape), node.shape, node.get("mode") == "nearest"
    expect(x.size and all(0 < size < _MAX_SIZE for size in shape))
    expect(nearest or (node.get("mode") in ("linear", "bilinear") and x.is_float))
    scales = scales_of(node, x)
    expect(not node.get("antialias") or min(scales, default=1) >= 1)
    read = [_coordinates(node, *axis, nearest) for axis in zip(x.shape, shape, scales, strict=True)]
    moved = {axis for axis in range(rank) if not np.array_equal(read[axis], np.arange(x.shape[axis]))}
    if not moved:
        return x
    if x.is_float and rank in (3, 4) and min(moved) >= 2:
        return from_image(build, _resized(node, to_image(build, x), *[np.zeros(1), *read[2:]][-2:]), rank)
    if x.is_float and rank == 4 and moved <= {1, 2}:
        return _resized(node, x, read[1], read[2])
    expect(nearest)
    for axis in sorted(moved):
        x = build.gather(x, constant(read[axis].astype(np.int32)), axis)
    return x


def _resized(node: SourceNode, image: Tensor, rows: np.ndarray, columns: np.ndarray) -> Tensor:
    op = ops.Resize(tuple(rows.tolist()), tuple(columns.tolist()))
    return node.build.emit(op, [image], (image.shape[0], len(rows), len(columns), image.shape[3]))


def scales_of(node: SourceNode, x: Tensor) -> list[float]:
    rank = len(x.shape)
    axes = node.axes(node.get("axes") or range(rank), rank)
    sizes, scales = node.get("sizes"), node.get("scales")
    demand(len(sizes or scales or ()) == len(axes), f"{node.op_type} needs a size or scale for each of its axes")
    if sizes:
        scales = [size / x.shape[axis] for axis, size in zip(axes, sizes, strict=True)]
    policy = node.get("keep_aspect_ratio_policy", "stretch")
    if sizes and policy != "stretch":
        scales = [min(scales) if policy == "not_larger" else max(scales)] * len(axes)
    demand(all(0 < scale < _MAX_SIZE for scale in scales), f"{node.op_type} has the scales {scales}")
    return [dict(zip(axes, scales, strict=True)).get(axis, 1.0) for axis in range(rank)]


def source_coordinates(node: SourceNode, before: int, after: int, exact_scale: float) -> np.ndarray:
    """Where along an axis of size `before` each of `after` results lies, which may be outside it."""
    # In float32, as ONNX Runtime has it: the last bit decides which neighbour is nearest.
    index, scale = np.arange(after, dtype=np.float32), np.float32(exact_scale)
    read: np.ndarray
    match node.get("coordinate_transformation_mode", "asymmetric"):
        case "half_pixel" | "pytorch_half_pixel" | "half_pixel_symmetric" | "asymmetric" | "tf_half_pixel_for_nn" if (
            scale == 1
        ):
            read = index
        case "asymmetric":
            read = index / scale
        case "align_corners":
            read = index * (before - 1) / max(after - 1, 1)
        case "pytorch_half_pixel" if after == 1:
            read = index
        case "half_pixel" | "pytorch_half_pixel":
            read = (index + 0.5) / scale - 0.5
        case "half_pixel_symmetric":
            read = before / 2 * (1 - after / (scale * before)) + (index + 0.5) / scale - 0.5
        case "tf_half_pixel_for_nn":
            read = (index + 0.5) / scale
        case _:
            raise Unusual
    return read


def _coordinates(node: SourceNode, before: int, after: int, scale: float, nearest: bool) -> np.ndarray:
    read = source_coordinates(node, before, after, scale)
    if nearest:
        rounding = node.get("nearest_mode", "ceil" if scale < 1 else "floor")
        expect(rounding in _ROUNDINGS)
        read = _ROUNDINGS[rounding](read)
    return np.clip(read, 0, before - 1).astype(np.float64)
