"""Elementwise operators, conversions and reductions."""

import math
from collections.abc import Sequence

from hybrid.graph import operators as ops
from hybrid.graph.signatures.demands import (
    BOOL,
    FLOAT,
    INTEGER,
    QUANTIZED,
    alike,
    broadcast,
    has_axis,
    kind_of,
    need,
    same_encoding,
    shaped,
)
from hybrid.graph.structure import Tensor

_COMPARISONS = ("equal", "less", "less_equal")
_BINARY_KINDS = {
    **dict.fromkeys(("add", "sub", "mul", "max", "min"), (FLOAT, QUANTIZED, INTEGER, BOOL)),
    **dict.fromkeys(("div", "floor_div"), (FLOAT, INTEGER)),
    **dict.fromkeys(("pow", "prelu"), (FLOAT,)),
    **dict.fromkeys(("and", "or"), (BOOL,)),
    **dict.fromkeys(_COMPARISONS, (FLOAT, INTEGER, BOOL)),
}
_UNARY_KINDS = {"not": (BOOL,), **dict.fromkeys(("neg", "abs"), (FLOAT, QUANTIZED, INTEGER))}


def _reduced(y: Tensor, x: Tensor, axes: Sequence[int], *, needs_values: bool) -> None:
    for axis in axes:
        has_axis(x, axis)
        need(x.shape[axis] or not needs_values, "an empty axis has no extreme")
    shaped(y, [1 if axis in axes else size for axis, size in enumerate(x.shape)])


def reduce(op: ops.Reduce, y: Tensor, x: Tensor) -> None:
    if op.kind in ("max", "min"):
        same_encoding((y, x), FLOAT, QUANTIZED, INTEGER, BOOL)
    else:
        alike((y, x), FLOAT, QUANTIZED, INTEGER)
    need(list(op.axes) == sorted(set(op.axes)), "its axes must be sorted and distinct")
    _reduced(y, x, op.axes, needs_values=x.quantization is not None)


def arg_reduce(op: ops.ArgReduce, y: Tensor, x: Tensor) -> None:
    alike((y,), INTEGER)
    _reduced(y, x, (op.axis,), needs_values=True)


def softmax(op: ops.Softmax, y: Tensor, x: Tensor) -> None:
    alike((y, x), FLOAT, QUANTIZED)
    need(math.isfinite(op.beta) and (op.beta >= 0 or not x.quantization), f"beta cannot be {op.beta}")
    has_axis(x, 0)
    shaped(y, x.shape)


def layer_norm(_: ops.LayerNorm, y: Tensor, x: Tensor, gamma: Tensor, beta: Tensor) -> None:
    alike((y, x, gamma, beta), FLOAT)
    has_axis(x, 0)
    for tensor, shape in ((y, x.shape), (gamma, x.shape[-1:]), (beta, x.shape[-1:])):
        shaped(tensor, shape)


def binary(op: ops.Binary, y: Tensor, a: Tensor, b: Tensor) -> None:
    if op.kind in _COMPARISONS:
        alike((a, b), *_BINARY_KINDS[op.kind])
        alike((y,), BOOL)
    else:
        (same_encoding if op.kind in ("max", "min") else alike)((y, a, b), *_BINARY_KINDS[op.kind])
    need(y.dtype != "bool" or (op.low, op.high) == (None, None), "bools cannot be clamped")
    shaped(y, broadcast(a.shape, b.shape))


def unary(op: ops.Unary, y: Tensor, x: Tensor) -> None:
    alike((y, x), *_UNARY_KINDS.get(op.kind, (FLOAT, QUANTIZED)))
    need(math.isfinite(op.alpha) and math.isfinite(op.beta), "its coefficients must be finite")
    shaped(y, x.shape)


def clip(_: ops.Clip, y: Tensor, x: Tensor) -> None:
    alike((y, x), FLOAT, QUANTIZED, INTEGER)
    shaped(y, x.shape)


def table(_: ops.Table, y: Tensor, x: Tensor, table: Tensor) -> None:
    need(x.dtype in ("int8", "uint8"), f"it cannot look up {x.dtype} values")
    need(table.data is not None, "its table must be a constant")
    need(table.dtype == y.dtype or kind_of(table) == kind_of(y) == FLOAT, "its table must have the result's type")
    shaped(table, (256,))
    shaped(y, x.shape)


def conversion(real: Tensor, quantized: Tensor) -> None:
    alike((real,), FLOAT)
    alike((quantized,))
    need(quantized.quantization, f"{quantized.name!r} has no quantization")
    shaped(real, quantized.shape)


def where(_: ops.Where, y: Tensor, condition: Tensor, a: Tensor, b: Tensor) -> None:
    alike((condition,), BOOL)
    same_encoding((y, a, b))
    shaped(y, broadcast(condition.shape, a.shape, b.shape))
