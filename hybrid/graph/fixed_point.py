"""TFLite Micro's integer arithmetic, and the parameters that the interpreter and the kernels derive from scales.

Values are int32 held in int64 arrays. Scales are float32 values widened to Python floats, and every ratio of them
is formed in float64.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hybrid.graph.structure import Quantization, Tensor

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1

ADD_LEFT_SHIFT = 20
"""The fraction bits that add and sub give their operands before they rescale them."""

RESIZE_FRACTION_BITS = 10
"""The precision of a coordinate in a quantized bilinear resize."""

# 2**31 * exp(-2**k) for k from -2 to 4.
_EXPONENTIAL_FACTORS = (1672461947, 1302514674, 790015084, 290630308, 39332535, 720401, 242)


class Multiplier(NamedTuple):
    """The real number mantissa * 2**(shift - 31). A positive shift is to the left."""

    mantissa: int
    shift: int


def round_away(values: ArrayLike) -> np.ndarray:
    """To the nearest whole float64, with ties away from zero."""
    values = np.asarray(values, np.float64)
    whole = np.trunc(values)
    with np.errstate(invalid="ignore"):
        return np.where(np.abs(values - whole) >= 0.5, whole + np.sign(values), whole)


def wrap(values: ArrayLike) -> np.ndarray:
    """What an int32 register would hold."""
    return np.asarray(values, np.int64).astype(np.int32).astype(np.int64)


def high_product(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """a * b / 2**31, with ties upwards."""
    return (np.asarray(a, np.int64) * np.asarray(b, np.int64) + 2**30) >> 31


def rounding_shift(values: ArrayLike, bits: ArrayLike) -> np.ndarray:
    """values / 2**bits, with ties away from zero."""
    values, bits = np.asarray(values, np.int64), np.asarray(bits, np.int64)
    return np.sign(values) * ((np.abs(values) + ((1 << bits) >> 1)) >> bits)


def rescale(values: ArrayLike, mantissa: ArrayLike, shift: ArrayLike) -> np.ndarray:
    """values times a `Multiplier`, rounded twice. The values wrap to int32 after a left shift, as accumulators do."""
    shift = np.asarray(shift, np.int64)
    widened = wrap(np.asarray(values, np.int64) << np.maximum(shift, 0))
    return rounding_shift(high_product(widened, mantissa), np.maximum(-shift, 0))


def multiplier(real: float) -> Multiplier:
    """The nearest multiplier, whose shift lies in -31..31. One too small for that is zero."""
    fraction, shift = math.frexp(real)
    mantissa = int(fraction * 2**31 + math.copysign(0.5, fraction))
    if mantissa == 2**31:
        mantissa, shift = 2**30, shift + 1
    if shift < -31:
        return Multiplier(0, 0)
    return Multiplier(mantissa, min(shift, 31))


def quantization_of(tensor: Tensor) -> Quantization:
    """A tensor's quantization. Plain integers stand for themselves."""
    return tensor.quantization or Quantization(1.0)


def quantize_scalar(real: float, tensor: Tensor) -> int:
    """The code of a quantized tensor that is nearest to a real value, such as a bound or a padding value."""
    quantization, limits = quantization_of(tensor), np.iinfo(tensor.dtype)
    with np.errstate(over="ignore"):
        steps = round_away(np.float32(real) / np.float32(quantization.scale))
    return int(np.clip(steps + quantization.zero_point, limits.min, limits.max))


def activation_range(result: Tensor, low: float | None = None, high: float | None = None) -> tuple[int, int]:
    """The least and the greatest code of a quantized result that is clamped to real bounds."""
    return (
        quantize_scalar(-math.inf if low is None else low, result),
        quantize_scalar(math.inf if high is None else high, result),
    )


def requantize_multiplier(x: Tensor, result: Tensor) -> Multiplier:
    """For Clip: result = rescale(x - its zero point) + the result's zero point."""
    return multiplier(quantization_of(x).scale / quantization_of(result).scale)


def linear_multipliers(x: Tensor, weights: Tensor, result: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """For Conv, ConvTranspose and Dense: int32 arrays of the mantissa and the shift of each output channel."""
    x_scale, result_scale, of_weights = (
        quantization_of(x).scale,
        quantization_of(result).scale,
        quantization_of(weights),
    )
    pairs = [multiplier(x_scale * scale / result_scale) for scale in of_weights.channel_scales or (of_weights.scale,)]
    mantissas, shifts = np.broadcast_to(np.array(pairs, np.int32), (weights.shape[0], 2)).T
    return mantissas.copy(), shifts.copy()


def add_multipliers(a: Tensor, b: Tensor, result: Tensor) -> tuple[Multiplier, Multiplier, Multiplier]:
    """For add and sub: one for each operand, once centred and shifted by `ADD_LEFT_SHIFT`, and one for their sum."""
    a_scale, b_scale = quantization_of(a).scale, quantization_of(b).scale
    common = 2 * max(a_scale, b_scale)
    of_sum = common / (2**ADD_LEFT_SHIFT * quantization_of(result).scale)
    return multiplier(a_scale / common), multiplier(b_scale / common), multiplier(of_sum)


def mul_multiplier(a: Tensor, b: Tensor, result: Tensor) -> Multiplier:
    """For mul and MatMul: it rescales a product of the centred operands, or a sum of such products."""
    return multiplier(quantization_of(a).scale * quantization_of(b).scale / quantization_of(result).scale)


def reduce_multiplier(x: Tensor, result: Tensor, divisor: int) -> Multiplier:
    """It rescales a sum of centred values. `divisor` is their count for a mean, and 1 for a sum."""
    mantissa, shift = requantize_multiplier(x, result)
    divisor = max(divisor, 1)
    extra = min(divisor.bit_length() - 1, 32, 31 + shift)
    return Multiplier((mantissa << extra) // divisor, shift - extra)


def softmax_exponentials(x: Tensor, beta: float) -> np.ndarray:
    """int32[256]: entry d is 2**31 * exp(-beta * scale * d), for a value that lies d codes below its row's greatest."""
    mantissa, shift = multiplier(min(beta * quantization_of(x).scale * 2**26, INT32_MAX))
    distances = np.arange(256)
    exponentials = exponential(rescale(-distances, mantissa, shift), 26)
    return np.where(distances <= math.floor(31 * 2.0 ** (26 - shift)), exponentials, 0).astype(np.int32)


def exponential(values: ArrayLike, fraction_bits: int) -> np.ndarray:
    """exp of values <= 0 that have at least 26 fraction bits. The result has 31."""
    values = np.asarray(values, np.int64)
    quarter = 1 << (fraction_bits - 2)
    rest = values % quarter - quarter
    # A Taylor series about -1/8 covers the last quarter; each set bit of the remainder is one more factor.
    x = (rest << (31 - fraction_bits)) + 2**28
    x2 = high_product(x, x)
    x3, x4 = high_product(x2, x), high_product(x2, x2)
    series = x + rounding_shift(high_product(rounding_shift(x4, 2) + x3, 715827883) + x2, 1)
    result = 1895147668 + high_product(1895147668, series)
    for bit, factor in enumerate(_EXPONENTIAL_FACTORS):
        result = np.where((rest - values) & (quarter << bit), high_product(result, factor), result)
    return np.where(values == 0, INT32_MAX, result)


def half_reciprocal(values: ArrayLike) -> np.ndarray:
    """2**30 / (1 + values / 2**31) for values in 0..2**31, by three steps of Newton's method."""
    half = (np.asarray(values, np.int64) + 2**31) >> 1
    estimate = 1515870810 + high_product(half, -1010580540)
    for _ in range(3):
        estimate = estimate + 4 * high_product(estimate, 2**29 - high_product(half, estimate))
    return estimate


def reciprocal(values: ArrayLike) -> np.ndarray:
    """2**31 / (1 + values / 2**31), saturated."""
    return np.minimum(2 * half_reciprocal(values), INT32_MAX)
