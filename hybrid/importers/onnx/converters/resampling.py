"""Cubic and antialiased resizing: along one axis after another, each result is a weighted sum of a few neighbours."""

import math

import numpy as np

from hybrid.graph import Tensor, constant, limits, ops
from hybrid.importers.builder import replaced
from hybrid.importers.onnx.converters.resize import scales_of, source_coordinates
from hybrid.importers.onnx.source_node import SourceNode, converts, expect


@converts(
    "Resize",
    "Upsample",
    ignores=("antialias", "cubic_coeff_a", "exclude_outside", "extrapolation_value", "nearest_mode"),
)
def _resample(node: SourceNode, x: Tensor, *_: Tensor) -> Tensor:
    expect(x.is_float and x.size and node.result().size and node.get("mode") in ("linear", "cubic"))
    build = node.build
    for axis, (before, after, scale) in enumerate(zip(x.shape, node.shape, scales_of(node, x), strict=True)):
        read = source_coordinates(node, before, after, scale).astype(np.float64)
        if not np.array_equal(read, np.arange(before)):
            neighbours, weights = _taps(node, read, before, min(scale, 1) if node.get("antialias") else 1)
            factors = constant(weights.astype(np.float32).reshape(*weights.shape, *[1] * (len(x.shape) - 1 - axis)))
            terms = build.binary("mul", build.gather(x, constant(neighbours), axis), factors)
            x = build.reshape(build.reduce(ops.Reduce("sum", (axis,)), terms), replaced(x.shape, axis, after))
    return x


def _taps(node: SourceNode, read: np.ndarray, size: int, narrowing: float) -> tuple[np.ndarray, np.ndarray]:
    """Indices and weights, as [tap, result]. The filter widens as the image narrows."""
    cubic, a = node.get("mode") == "cubic", node.get("cubic_coeff_a")
    reach = math.ceil((2 if cubic else 1) / narrowing)
    limits.check_shape(node.op_type, (2 * reach, len(read)), 8)
    neighbours = np.floor(read) + np.arange(1 - reach, 1 + reach)[:, None]
    d = np.abs(neighbours - read) * narrowing
    if cubic:
        weights = np.select([d <= 1, d < 2], [((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a])
    else:
        weights = np.maximum(1 - d, 0)
    if node.get("exclude_outside"):
        weights = weights * ((neighbours >= 0) & (neighbours < size))
    return np.clip(neighbours, 0, size - 1).astype(np.int32), weights / weights.sum(0)
