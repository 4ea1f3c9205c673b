"""Scalars, vectors and addresses of a kernel that is being written, with Python's operators."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from tvm import tirx

from tvm_ext.sizes import ceil_div

if TYPE_CHECKING:
    from tvm_ext.codegen.builder import Builder

Expr = Any
"""A TIR expression."""


@functools.cache
def itemsize(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def vector_type(dtype: str, lanes: int) -> str:
    return dtype if lanes == 1 else f"{dtype}x{lanes}"


@functools.lru_cache(maxsize=4096, typed=True)
def literal(number: float, dtype: str = "int64", lanes: int = 1) -> Expr:
    scalar = tirx.const(float(number) if dtype.startswith("float") else int(number), dtype)
    return scalar if lanes == 1 else tirx.Broadcast(scalar, lanes)


def _operator(node: Callable[..., Expr], *, swap: bool = False, neutral: int | None = None) -> Callable[..., Value]:
    def apply(self: Value, other: Operand) -> Value:
        if not isinstance(other, Value) and other == neutral and not self.is_float:
            return self
        operands = (self.like(other), self) if swap else (self, self.like(other))
        if self.dtype in ("uint32", "uint64") and node in (tirx.Add, tirx.Sub, tirx.Mul):
            # TVM promises LLVM that these never wrap, which would rule out even a negation.
            signed = [operand.view(self.dtype[1:]) for operand in operands]
            return self.builder.define(self.dtype[1:], self.lanes, node, *signed).view(self.dtype)
        return self.builder.define(self.dtype, self.lanes, node, *operands)

    return apply


def _comparison(node: Callable[..., Expr]) -> Callable[..., Value]:
    return lambda self, other: self.builder.define("bool", self.lanes, node, self, self.like(other))


class Value:
    """One result, computed where it is defined. Integer `//` and `%` truncate, as the CPU's do."""

    __slots__ = ("builder", "dtype", "epoch", "expr", "is_load", "lanes", "make", "operands", "uses", "weight")

    def __init__(
        self, builder: Builder, dtype: str, lanes: int, make: Callable[..., Expr], operands: Sequence[Value] = ()
    ) -> None:
        self.builder, self.dtype, self.lanes, self.make, self.operands = builder, dtype, lanes, make, operands
        self.epoch, self.uses, self.weight, self.is_load = builder.epoch, 0, 1, False
        self.expr: Expr = None

    __add__ = __radd__ = _operator(tirx.Add, neutral=0)
    __sub__, __rsub__ = _operator(tirx.Sub, neutral=0), _operator(tirx.Sub, swap=True)
    __mul__ = __rmul__ = _operator(tirx.Mul, neutral=1)
    __truediv__ = __floordiv__ = _operator(tirx.Div, neutral=1)
    __rtruediv__, __mod__ = _operator(tirx.Div, swap=True), _operator(tirx.Mod)
    __lshift__, __rshift__ = _operator(tirx.LShift, neutral=0), _operator(tirx.RShift, neutral=0)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, (tirx.LT, tirx.LE, tirx.GT, tirx.GE))
    equals = _comparison(tirx.EQ)

    at_least, at_most = _operator(tirx.Max, swap=True), _operator(tirx.Min, swap=True)
    """A NaN in this value stays; one in the bound is ignored."""

    def __and__(self, other: Operand) -> Value:
        return _operator(tirx.And if self.dtype == "bool" else tirx.BitwiseAnd)(self, other)

    def __or__(self, other: Operand) -> Value:
        return _operator(tirx.Or if self.dtype == "bool" else tirx.BitwiseOr, neutral=0)(self, other)

    def __xor__(self, other: Operand) -> Value:
        return _operator(tirx.BitwiseXor, neutral=0)(self, other)

    def __invert__(self) -> Value:
        return self.builder.define(self.dtype, self.lanes, tirx.Not, self)

    def __neg__(self) -> Value:
        return self * -1.0 if self.is_float else 0 - self

    def __abs__(self) -> Value:
        return self.call("fabs") if self.is_float else self.at_least(-self)

    def __bool__(self) -> bool:
        raise TypeError("A kernel's value is not known while the kernel is written; use `select` or `when`.")

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    def like(self, other: Operand) -> Value:
        """A number as a constant of this value's type."""
        return other if isinstance(other, Value) else self.builder.constant(other, self.dtype, self.lanes)

    def clamp(self, low: Operand, high: Operand) -> Value:
        return self.at_least(low).at_most(high)

    def select(self, chosen: Value, other: Operand) -> Value:
        """`chosen` in the lanes where this is true."""
        return self.builder.define(chosen.dtype, chosen.lanes, tirx.Select, self, chosen, chosen.like(other))

    def cast(self, dtype: str) -> Value:
        """Converts each lane as C does."""
        if dtype == self.dtype:
            return self
        return self.builder.define(dtype, self.lanes, lambda x: tirx.Cast(vector_type(dtype, self.lanes), x), self)

    def view(self, dtype: str) -> Value:
        """The same bits, in as many lanes as they fill."""
        if dtype == self.dtype:
            return self
        lanes = self.lanes * itemsize(self.dtype) // itemsize(dtype)
        return self.builder.define(dtype, lanes, lambda x: tirx.reinterpret(vector_type(dtype, lanes), x), self)

    def broadcast(self, lanes: int) -> Value:
        if lanes == 1:
            return self
        repeated = self.builder.define(self.dtype, lanes, lambda x: tirx.Broadcast(x, lanes), self)
        repeated.is_load = self.is_load
        return repeated

    def call(self, intrinsic: str, *others: Value, dtype: str | None = None) -> Value:
        """An LLVM intrinsic of this value and others. The result has as many bits as this value."""
        dtype = dtype or self.dtype
        lanes = self.lanes * itemsize(self.dtype) // itemsize(dtype)
        make = functools.partial(tirx.call_llvm_pure_intrin, vector_type(dtype, lanes), f"llvm.{intrinsic}")
        return self.builder.define(dtype, lanes, make, self, *others)

    def __getitem__(self, lanes: int | slice) -> Value:
        return shuffle([self], [lanes] if isinstance(lanes, int) else range(self.lanes)[lanes])


Operand = Value | float
Index = Value | int
"""An int64 that may be known while the kernel is written."""


def shuffle(vectors: Sequence[Value], lanes: Iterable[int]) -> Value:
    """The given lanes of the vectors laid end to end."""
    first, picks = vectors[0], [literal(int(lane), "int32") for lane in lanes]
    if len(vectors) == 1 and first.lanes == 1:
        return first.broadcast(len(picks))
    # TVM refuses a result that is longer than the operands together.
    vectors = [*vectors] * ceil_div(len(picks), sum(vector.lanes for vector in vectors))
    return first.builder.define(first.dtype, len(picks), lambda *parts: tirx.Shuffle(parts, picks), *vectors)


def join(vectors: Sequence[Value]) -> Value:
    return vectors[0] if len(vectors) == 1 else shuffle(vectors, range(sum(vector.lanes for vector in vectors)))


def least(index: Index, bound: Index) -> Index:
    if isinstance(index, Value):
        return index.at_most(bound)
    return bound.at_most(index) if isinstance(bound, Value) else min(index, bound)


def greatest(index: Index, bound: int) -> Index:
    return index.at_least(bound) if isinstance(index, Value) else max(index, bound)


def offset_of(position: Sequence[Index], strides: Sequence[int]) -> Index:
    return sum(index * stride for index, stride in zip(position, strides, strict=True) if stride)


def unravel(index: Index, shape: Sequence[int]) -> list[Index]:
    """The position that has this place in row-major order."""
    position: list[Index] = [0] * len(shape)
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    for axis in reversed(axes[1:]):
        index, position[axis] = index // shape[axis], index % shape[axis]
    if axes:
        position[axes[0]] = index
    return position


@dataclasses.dataclass(frozen=True, eq=False)
class Pointer:
    """An address in one operand or in the workspace. Adding to it counts bytes."""

    buffer: Any
    base: Value
    offset: int = 0

    def __add__(self, distance: Index) -> Pointer:
        if isinstance(distance, Value):
            return Pointer(self.buffer, self.base + distance, self.offset)
        return Pointer(self.buffer, self.base, self.offset + distance)

    def load(self, dtype: str, lanes: int = 1) -> Value:
        size = lanes * itemsize(dtype)
        read = self.base.builder.define("uint8", size, lambda at: self._bytes(at, size), self.base).view(dtype)
        read.is_load = True
        return read

    def store(self, value: Value) -> None:
        raw = value.view("uint8")
        self.base.builder.perform(
            lambda at, data: tirx.BufferStore(self.buffer, data, [self._span(at, raw.lanes)]), self.base, raw
        )

    def load_masked(self, mask: Value, dtype: str) -> Value:
        """Lanes that the mask leaves out are zero, and their memory is not touched."""
        builder, result = self.base.builder, vector_type(dtype, mask.lanes)

        def read(at: Expr, *rest: Expr) -> Expr:
            return tirx.call_llvm_intrin(result, "llvm.masked.load", self._address(at), *rest)

        return builder.define(dtype, mask.lanes, read, self.base, mask, builder.constant(0, dtype, mask.lanes))

    def store_masked(self, mask: Value, value: Value) -> None:
        def write(at: Expr, data: Expr, lanes: Expr) -> Expr:
            return tirx.Evaluate(tirx.call_llvm_intrin("void", "llvm.masked.store", data, self._address(at), lanes))

        self.base.builder.perform(write, self.base, value, mask)

    def prefetch(self, cache_level: int) -> None:
        """Any address is allowed."""

        def hint(at: Expr) -> Expr:
            call = tirx.call_llvm_intrin("void", "llvm.prefetch", self._address(at), 0, 4 - cache_level, 1)
            return tirx.Evaluate(call)

        self.base.builder.perform(hint, self.base)

    def _span(self, base: Expr, size: int) -> Expr:
        start = tirx.Add(base, literal(self.offset)) if self.offset else base
        return start if size == 1 else tirx.Ramp(start, literal(1), size)

    def _bytes(self, base: Expr, size: int) -> Expr:
        return tirx.BufferLoad(self.buffer, [self._span(base, size)])

    def _address(self, base: Expr) -> Expr:
        return tirx.address_of(self._bytes(base, 1))
