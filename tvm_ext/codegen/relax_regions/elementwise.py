"""ONNX's elementwise operators that TVM lacks or gets wrong at the edges. The conventions are `indexing`'s."""

import functools
import math
from collections.abc import Callable

from tvm import tirx
from tvm.ir import Expr

from tvm_ext.codegen.relax_regions.loops import Buffer, Index, at, fill, integer, is_float, is_unsigned


def _broadcasting(function: Callable[..., Expr]) -> Callable[..., tirx.Stmt]:
    """Turns a function of scalars into one of buffers."""

    def element(x: Buffer, i: Index) -> Expr:
        trailing = i[len(i) - len(x.shape) :]
        return at(x, [integer(0) if size == 1 else j for j, size in zip(trailing, map(int, x.shape), strict=True)])

    @functools.wraps(function)
    def loops(*buffers: Buffer, **attributes: object) -> tirx.Stmt:
        *operands, result = buffers
        return fill(result, lambda i: function(*(element(x, i) for x in operands), **attributes).astype(result.dtype))

    return loops


def from_libm(name: str, *arguments: Expr) -> Expr:
    """A function of C's library, in the arguments' precision but at least float32."""
    dtype = str(arguments[0].ty.dtype)
    wide, suffix = ("float64", "") if dtype == "float64" else ("float32", "f")
    return tirx.call_pure_extern(wide, name + suffix, *(x.astype(wide) for x in arguments)).astype(dtype)


def log_add_exp(a: Expr, b: Expr) -> Expr:
    gap = tirx.Select(a.equal(b), _like(a, 0), -tirx.abs(a - b))  # equal infinities have no difference
    return tirx.max(a, b) + from_libm("log1p", tirx.exp(gap))


@_broadcasting
def log1p(x: Expr) -> Expr:
    return from_libm("log1p", x)


@_broadcasting
def expm1(x: Expr) -> Expr:
    return from_libm("expm1", x)


@_broadcasting
def sign(x: Expr) -> Expr:
    below = x if is_unsigned(x) else tirx.Select(x < _like(x, 0), _like(x, -1), x)
    return tirx.Select(x > _like(x, 0), _like(x, 1), below)


@_broadcasting
def is_inf(x: Expr, *, detect_negative: int = 1, detect_positive: int = 1) -> Expr:
    wanted = [-math.inf] * detect_negative + [math.inf] * detect_positive
    return tirx.any(tirx.const(False), *(x.equal(_like(x, value)) for value in wanted))


@_broadcasting
def mod(a: Expr, b: Expr, *, fmod: int = 0) -> Expr:
    rest, zero = from_libm("fmod", a, b) if is_float(a) else tirx.truncmod(a, b), _like(a, 0)
    if fmod or is_unsigned(a):
        return rest
    kept = from_libm("copysign", rest, b) if is_float(a) else rest
    return tirx.Select(tirx.any(tirx.all(rest < zero, b > zero), tirx.all(rest > zero, b < zero)), rest + b, kept)


@_broadcasting
def bit_shift(x: Expr, count: Expr, *, direction: bytes) -> Expr:
    """A count that is negative, or the width or more, shifts every bit out."""
    most = _like(x, x.ty.dtype.bits - 1)
    inside = tirx.all(count >= _like(x, 0), count <= most)
    if direction == b"LEFT":
        return tirx.Select(inside, x << count, _like(x, 0))
    return tirx.Select(inside, x >> count, _like(x, 0) if is_unsigned(x) else x >> most)


def bit_cast(x: Buffer, result: Buffer, *, to: int) -> tirx.Stmt:
    return fill(
        result, lambda i: tirx.reinterpret(result.dtype, at(x, i).astype("uint8") if x.dtype == "bool" else at(x, i))
    )


def _like(value: Expr, number: float) -> Expr:
    return tirx.const(number, value.ty.dtype)
