"""8-bit operators of two operands that have no kernel. Each is exact as a table of all 65,536 pairs of codes."""

import numpy as np

from hybrid.graph import Tensor, constant, fixed_point
from hybrid.graph.fixed_point import multiplier, quantization_of, rescale
from hybrid.importers.tflite.builder import Builder

_DIFFERENCE_LEFT_SHIFT = 7


def all_codes(x: Tensor) -> np.ndarray:
    """The 256 values of an 8-bit tensor's type, from the least upwards."""
    return (np.arange(256) + np.iinfo(x.dtype).min).astype(x.dtype)


def centred_codes(x: Tensor) -> np.ndarray:
    return all_codes(x).astype(np.int64) - quantization_of(x).zero_point


def prelu(build: Builder, x: Tensor, slopes: Tensor, result: Tensor) -> Tensor:
    values, factors = centred_codes(x)[:, None], centred_codes(slopes)
    above = rescale(values, *fixed_point.requantize_multiplier(x, result))
    below = rescale(values * factors, *fixed_point.mul_multiplier(x, slopes, result))
    return _look_up(build, x, slopes, np.where(values >= 0, above, below), result)


def squared_difference(build: Builder, a: Tensor, b: Tensor, result: Tensor) -> Tensor:
    of_a, of_b, _ = fixed_point.add_multipliers(a, b, result)
    left = rescale(centred_codes(a)[:, None] << _DIFFERENCE_LEFT_SHIFT, *of_a)
    right = rescale(centred_codes(b) << _DIFFERENCE_LEFT_SHIFT, *of_b)
    unit = 2 * max(quantization_of(a).scale, quantization_of(b).scale) / 2**_DIFFERENCE_LEFT_SHIFT
    steps = rescale((left - right) ** 2, *multiplier(unit * unit / quantization_of(result).scale))
    return _look_up(build, a, b, steps, result)


def _look_up(build: Builder, a: Tensor, b: Tensor, steps: np.ndarray, result: Tensor) -> Tensor:
    """`steps[i, j]` is the result, less its zero point, for the i-th code of a and the j-th of b."""
    codes = np.clip(steps + quantization_of(result).zero_point, *fixed_point.activation_range(result))
    table = constant(codes.astype(result.dtype).ravel(), quantization=result.quantization)
    columns = build.binary("sub", build.cast(b, "int32"), 256 * np.iinfo(a.dtype).min + np.iinfo(b.dtype).min)
    return build.gather(table, build.binary("add", build.binary("mul", build.cast(a, "int32"), 256), columns), 0)
