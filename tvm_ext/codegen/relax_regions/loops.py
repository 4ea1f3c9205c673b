"""The few pieces of TIR from which our own loops for ONNX's operators are written."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tvm import tirx
from tvm.ir import Expr

Index = list[Expr]
Buffer: TypeAlias = tirx.Var


def nest(shape: Sequence[Expr | int], body: Callable[[Index], tirx.Stmt]) -> tirx.Stmt:
    index = [tirx.Var("i", "int64") for _ in shape]
    loops = body(index)
    for variable, extent in reversed(list(zip(index, shape, strict=True))):
        loops = tirx.For(variable, integer(0), integer(int(extent)), tirx.ForKind.SERIAL, loops)
    return loops


def fill(result: Buffer, value: Callable[[Index], Expr]) -> tirx.Stmt:
    return nest(result.shape, lambda i: tirx.BufferStore(result, value(i), i))


def at(buffer: Buffer, index: Index) -> Expr:
    return tirx.BufferLoad(buffer, index)


def replaced(index: Sequence[Expr], axis: int, value: Expr) -> Index:
    changed = list(index)
    changed[axis] = value
    return changed


def integer(value: int) -> Expr:
    return tirx.IntImm("int64", value)


def is_float(value: Expr) -> bool:
    return "float" in str(value.ty.dtype)


def is_unsigned(value: Expr) -> bool:
    return str(value.ty.dtype).startswith("uint")
