"""The functions of `Unary` on quantized values. Each is evaluated for the 256 codes, and then is a table."""

import math

import numpy as np

from hybrid.graph import Quantization, Tensor, ops
from hybrid.graph.fixed_point import (
    INT32_MAX,
    activation_range,
    exponential,
    half_reciprocal,
    high_product,
    multiplier,
    quantization_of,
    reciprocal,
    rescale,
    round_away,
    rounding_shift,
)
from hybrid.graph.interpreter import activations


def unary_table(op: ops.Unary, x: Tensor, result: Tensor) -> np.ndarray:
    """The result's code for each code of x, from the least upwards."""
    source, target = quantization_of(x), quantization_of(result)
    values = np.arange(256) + np.iinfo(x.dtype).min - source.zero_point
    signed_zero_point = target.zero_point - np.iinfo(result.dtype).min - 128
    steps = _integer_steps(op, values, source.scale, Quantization(target.scale, signed_zero_point))
    if steps is None:
        real = activations.apply(op, values.astype(np.float32) * np.float32(source.scale))
        steps = np.nan_to_num(round_away(real / np.float32(target.scale)))
    return np.clip(steps + target.zero_point, *activation_range(result)).astype(result.dtype)


def _integer_steps(op: ops.Unary, values: np.ndarray, scale: float, target: Quantization) -> np.ndarray | None:
    """The results less their zero point, if TFLite Micro has an integer kernel for these quantizations."""
    match op.kind:
        # From a scale of 8 on, those two kernels would take even zero for saturated.
        case "sigmoid" if target == Quantization(1 / 256, -128) and scale < 8:
            return _sigmoid(values, scale)
        case "tanh" if target == Quantization(1 / 128, 0) and scale < 8:
            return _tanh(values, scale)
        case "hard_swish" if multiplier(scale / 128 / target.scale).shift <= 0:
            return _hard_swish(values, scale, target.scale)
        case "leaky_relu":
            below = rescale(values, *multiplier(scale * abs(op.alpha) / target.scale))
            above = rescale(values, *multiplier(scale / target.scale))
            return np.where(values >= 0, above, -below if op.alpha < 0 else below)
        case "abs":
            return rescale(np.abs(values), *multiplier(scale / target.scale))
        case "rsqrt":
            return _rsqrt(values, scale, target.scale)
    return None


def _with_27_fraction_bits(values: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """The real values in fixed point, and which of them are small enough for that."""
    mantissa, shift = multiplier(scale * 2**27)
    fits = np.abs(values) < math.floor(15 * 2.0 ** (27 - shift))
    return rescale(np.where(fits, values, 0), mantissa, shift), fits


def _sigmoid(values: np.ndarray, scale: float) -> np.ndarray:
    x, fits = _with_27_fraction_bits(values, scale)
    of_magnitude = reciprocal(exponential(-np.abs(x), 27))
    share = np.select([x > 0, x < 0], [of_magnitude, INT32_MAX - of_magnitude], 2**30)
    return np.where(fits, rounding_shift(share, 23), np.where(values > 0, 255, 0))


def _tanh(values: np.ndarray, scale: float) -> np.ndarray:
    x, fits = _with_27_fraction_bits(values, scale)
    magnitude = np.minimum(4 * (half_reciprocal(exponential(-np.abs(x), 26)) - 2**29), INT32_MAX)
    return np.where(fits, rounding_shift(np.sign(x) * magnitude, 24), 128 * np.sign(values))


def _hard_swish(values: np.ndarray, scale: float, result_scale: float) -> np.ndarray:
    """In 16 bits: x at the result's scale, times a gate that rises from 0 at -3 to 1 at 3."""

    def times(a: np.ndarray, mantissa: int) -> np.ndarray:
        return (a * min((mantissa + 2**15) >> 16, 2**15 - 1) + 2**14) >> 15

    def saturated(a: np.ndarray) -> np.ndarray:
        return np.clip(a, -(2**15), 2**15 - 1)

    x = 128 * values
    to_result, to_gate = multiplier(scale / 128 / result_scale), multiplier(scale / 128 / (3 / 32768))
    if to_gate.shift > 0:
        gate = saturated(2 * times(saturated(x << (to_gate.shift - 1)), to_gate.mantissa))
    else:
        gate = rounding_shift(times(x, to_gate.mantissa), -to_gate.shift)
    product = ((gate + 2**15) >> 1) * times(x, to_result.mantissa)
    return rounding_shift(np.sign(product) * (np.abs(product) >> 15), -to_result.shift)


def _rsqrt(values: np.ndarray, scale: float, result_scale: float) -> np.ndarray:
    """By five steps of Newton's method. Zero gives the greatest code; what is below has no root, and gives zero."""
    pairs = (29 - np.frexp(np.maximum(values, 1))[1]) // 2
    half_x, root = (values << 2 * pairs) >> 2, np.full(values.shape, 2**28)
    for _ in range(5):
        cube = high_product(high_product(root, root), root) << 6
        root = (high_product(3 << 27, root) - high_product(half_x, cube)) << 3
    mantissa = high_product(root, 1518500250) << np.maximum(pairs - 11, 0)
    with_20_bits = np.where(values == 1, 2**20, rescale(1, mantissa, 20 - np.maximum(11 - pairs, 0)))
    to_result = multiplier(1 / (math.sqrt(scale) * result_scale))
    steps = rescale(with_20_bits, to_result.mantissa, max(to_result.shift - 20, -31))
    return np.select([values > 0, values == 0], [steps, 255], 0)
