"""Vector forms of transcendental functions in float32.

Each keeps a NaN, and sets the overflow flag only if its true result overflows.
"""

import math
from collections.abc import Sequence

from tvm_ext.codegen.values import Operand, Value

ROUNDER = 1.5 * 2**23
"""A float32 sum with this is a whole number, which stands in the low bits."""

_SAFE_EXPONENT = 87.0
_LOG2_E, _LN2_HIGH, _LN2_LOW = 1 / math.log(2), 0.693359375, -2.12194440e-4
_EXP = (1.0, 1.0, 0.4999923179, 0.1666711447, 0.0418901163, 0.0083125250)

# Minimax quotients of odd and even polynomials, with the coefficients that Eigen uses.
_TANH = (
    (4.89352455891786e-3, 6.37261928875436e-4, 1.48572235717979e-5, 5.12229709037114e-8, -8.60467152213735e-11,
     2.00018790482477e-13, -2.76076847742355e-16),
    (4.89352518554385e-3, 2.26843463243900e-3, 1.18534705686654e-4, 1.19825839466702e-6),
)  # fmt: skip
_ERF = (
    (-1.60960333262415e-2, -2.95459980854025e-3, -7.34990630326855e-4, -5.69250639462346e-5, -2.10102402082508e-6,
     2.77068142495902e-8, -2.72614225801306e-10),
    (-1.42647390514189e-2, -7.37332916720468e-3, -1.68282697438203e-3, -2.13374055278905e-4, -1.45660718464996e-5),
)  # fmt: skip


def multiply_add(a: Value, b: Operand, addend: Operand) -> Value:
    return a.builder.isa.multiply_add(a, a.like(b), a.like(addend))


def exp(x: Value) -> Value:
    x = x.clamp(-104.0, 89.0)
    power = multiply_add(x, _LOG2_E, ROUNDER)
    whole = power - ROUNDER
    fraction = _polynomial(multiply_add(whole, -_LN2_LOW, multiply_add(whole, -_LN2_HIGH, x)), _EXP)
    # Two factors reach the powers of two that one float32 cannot hold.
    bits = power.view("int32") - power.like(ROUNDER).view("int32")
    first, second = (((part + 127) << 23).view("float32") for part in (bits >> 1, bits - (bits >> 1)))
    return fraction * first * second


def exp_of_nonpositive(x: Value) -> Value:
    fraction, power = _split_exp(x.at_least(-_SAFE_EXPONENT), 1.0)
    return (x < -_SAFE_EXPONENT).select(x.like(0), fraction * power)


def sigmoid(x: Value) -> Value:
    return 1.0 / _one_plus_exp_of_minus(x.clamp(-_SAFE_EXPONENT, _SAFE_EXPONENT))


def silu(x: Value) -> Value:
    x = x.at_least(-_SAFE_EXPONENT)
    return x / _one_plus_exp_of_minus(x.at_most(_SAFE_EXPONENT))


def tanh(x: Value) -> Value:
    return _odd_quotient(x.clamp(-8.0, 8.0), *_TANH).clamp(-1.0, 1.0)


def erf(x: Value) -> Value:
    return _odd_quotient(x.clamp(-4.0, 4.0), *_ERF)


def gelu(x: Value) -> Value:
    half = x.at_least(-4 * math.sqrt(2)) * 0.5
    return multiply_add(half, _odd_quotient((half * math.sqrt(2)).at_most(4.0), *_ERF), half)


def gelu_tanh(x: Value) -> Value:
    x = x.at_least(-9.0)
    bounded, slope = x.at_most(9.0), 2 * math.sqrt(2 / math.pi)
    return x / _one_plus_exp_of_minus(bounded * multiply_add(bounded * bounded, 0.044715 * slope, slope))


def _split_exp(x: Value, sign: float) -> tuple[Value, Value]:
    """Two factors of exp(sign * x), which must be a normal float32. Its last digits suffer as x grows."""
    power = multiply_add(x, sign * _LOG2_E, ROUNDER + 127)
    rest = multiply_add(x, sign * _LOG2_E, (ROUNDER + 127) - power)
    fraction = _polynomial(rest, [coefficient / _LOG2_E**i for i, coefficient in enumerate(_EXP)])
    return fraction, (power.view("int32") << 23).view("float32")


def _one_plus_exp_of_minus(x: Value) -> Value:
    return multiply_add(*_split_exp(x, -1.0), 1.0)


def _odd_quotient(x: Value, numerator: Sequence[float], denominator: Sequence[float]) -> Value:
    square = x * x
    return x * _polynomial(square, numerator) / _polynomial(square, denominator)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = multiply_add(result, x, coefficient)
    return result
