"""The operators that only move values."""

import math

from hybrid.graph import limits
from hybrid.graph import operators as ops
from hybrid.graph.signatures.demands import (
    FLOAT,
    INTEGER,
    QUANTIZED,
    alike,
    broadcast,
    has_axis,
    need,
    ranked,
    same_encoding,
    shaped,
)
from hybrid.graph.structure import Tensor


def reshape(_: ops.Reshape, y: Tensor, x: Tensor) -> None:
    same_encoding((y, x))
    need(x.size == y.size, f"{list(x.shape)} cannot be reshaped to {list(y.shape)}")


def expand(_: ops.Expand, y: Tensor, x: Tensor) -> None:
    same_encoding((y, x))
    shaped(y, broadcast(x.shape, y.shape))


def transpose(op: ops.Transpose, y: Tensor, x: Tensor) -> None:
    same_encoding((y, x))
    need(sorted(op.axes) == list(range(len(x.shape))), f"{list(op.axes)} is no order of its axes")
    shaped(y, [x.shape[axis] for axis in op.axes])


def strided_slice(op: ops.Slice, y: Tensor, x: Tensor) -> None:
    same_encoding((y, x))
    need(len(op.starts) == len(op.steps) == len(y.shape) == len(x.shape), "it needs a start and a step for each axis")
    for start, step, count, size in zip(op.starts, op.steps, y.shape, x.shape, strict=True):
        need(0 < abs(step) <= limits.MAX_TENSOR_BYTES, f"a step cannot be {step}")
        need(not y.size or (0 <= start < size and 0 <= start + (count - 1) * step < size), "it leaves its operand")


def concat(op: ops.Concat, y: Tensor, *parts: Tensor) -> None:
    same_encoding((y, *parts))
    has_axis(y, op.axis)
    ranked(len(y.shape), *parts)
    before, after = y.shape[: op.axis], y.shape[op.axis + 1 :]
    for part in parts:
        shaped(part, (*before, part.shape[op.axis], *after))
    shaped(y, (*before, sum(part.shape[op.axis] for part in parts), *after))


def pad(op: ops.Pad, y: Tensor, x: Tensor) -> None:
    same_encoding((y, x))
    need(len(op.before) == len(op.after) == len(x.shape), "it needs two amounts for each axis")
    need(min((0, *op.before, *op.after)) == 0, "its padding is negative")
    need(x.is_float or math.isfinite(op.value), f"{x.dtype} cannot hold {op.value}")
    shaped(y, [sum(sizes) for sizes in zip(op.before, x.shape, op.after, strict=True)])


def gather(op: ops.Gather, y: Tensor, x: Tensor, indices: Tensor) -> None:
    same_encoding((y, x))
    alike((indices,), INTEGER)
    has_axis(x, op.axis)
    size = x.shape[op.axis]
    need(size or not y.size, "it reads from an empty axis")
    if indices.data is not None and indices.size:
        need(-size <= int(indices.data.min()) and int(indices.data.max()) < size, "an index lies outside the axis")
    shaped(y, (*x.shape[: op.axis], *indices.shape, *x.shape[op.axis + 1 :]))


def resize(op: ops.Resize, y: Tensor, x: Tensor) -> None:
    ranked(4, x)
    for coordinates, size in ((op.rows, x.shape[1]), (op.columns, x.shape[2])):
        need(all(0 <= value <= size - 1 for value in coordinates), "a coordinate lies outside the image")
    nearest = all(value % 1 == 0 for value in (*op.rows, *op.columns))
    same_encoding((y, x), *(() if nearest else (FLOAT, QUANTIZED)))
    shaped(y, (x.shape[0], len(op.rows), len(op.columns), x.shape[3]))
