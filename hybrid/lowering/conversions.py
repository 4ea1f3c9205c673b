"""The terms of operators that change a value's type."""

import numpy as np

from hybrid.graph import Node, fixed_point, ops
from hybrid.lowering.terms import Codes, Term
from tvm_ext.codegen.kernels.formula import working_type
from tvm_ext.codegen.kernels.functions import ROUNDER
from tvm_ext.codegen.values import itemsize

_JUST_BELOW_HALF = np.nextafter(np.float32(0.5), np.float32(0))


def quantize(node: Node, x: Term) -> Term | Codes:
    assert isinstance(node.op, ops.Quantize)
    target, rounding, dtype = fixed_point.quantization_of(node.output), node.op.rounding, node.output.dtype
    limits, steps, zero_point = np.iinfo(dtype), x / target.scale, target.zero_point
    if rounding in ("driver", "driver_full"):
        steps, zero_point = steps + zero_point, 0
    low = -limits.max if rounding == "driver" and limits.min else limits.min
    if itemsize(dtype) > 2:
        whole = steps.apply("rint") if rounding == "even" else _towards_tie(steps).apply("trunc")
        return _saturated(whole + zero_point, dtype).at_least(low)
    steps = _without_nan(steps).clamp(-(2**20), 2**20)
    if rounding == "even":
        whole = (steps + ROUNDER).view("int32") - steps.like(ROUNDER).view("int32")
    else:
        whole = _towards_tie(steps).cast("int32")
    codes = Codes.of(whole + zero_point, low, limits.max)
    return codes if itemsize(dtype) == 1 else codes.clamped()


def dequantize(node: Node, x: Term) -> Term:
    source = fixed_point.quantization_of(node.inputs[0])
    real = (x.cast("float64") if itemsize(x.dtype) == 8 else x).cast("float32")
    return (real - source.zero_point) * source.scale


def cast(x: Term, dtype: str) -> Term:
    if dtype == "bool":
        return x if x.dtype == "bool" else ~x.equals(0)
    if dtype.startswith("float"):
        return x.cast(working_type(dtype))
    return _saturated(x, dtype) if x.is_float else wrapped(x, dtype)


def wrapped(x: Term, dtype: str) -> Term:
    """What an integer of this type would hold."""
    return x.cast(dtype).cast(working_type(dtype))


def _towards_tie(x: Term) -> Term:
    """Truncating the result rounds x with ties away from zero."""
    return x + x.like(_JUST_BELOW_HALF).apply("copysign", x)


def _without_nan(x: Term) -> Term:
    return x.equals(x).select(x, 0)


def _saturated(x: Term, dtype: str) -> Term:
    limits = np.iinfo(dtype)
    beyond = np.array(limits.max + 1.0, x.dtype)
    greatest = float(np.nextafter(beyond, np.zeros_like(beyond)))
    inside = _without_nan(x).clamp(limits.min, greatest).cast(working_type(dtype))
    return inside if itemsize(dtype) <= 2 else (x >= beyond).select(inside.like(limits.max), inside)
