"""Operators that move values."""

import numpy as np

from hybrid.graph import Node, fixed_point, ops
from tvm_ext.errors import Error


def reshape(op: ops.Reshape, node: Node, x: np.ndarray) -> np.ndarray:
    return x.reshape(node.output.shape)


def expand(op: ops.Expand, node: Node, x: np.ndarray) -> np.ndarray:
    return np.broadcast_to(x, node.output.shape)


def transpose(op: ops.Transpose, node: Node, x: np.ndarray) -> np.ndarray:
    return x.transpose(op.axes)


def strided_slice(op: ops.Slice, node: Node, x: np.ndarray) -> np.ndarray:
    onwards = x[tuple(slice(start, None, step) for start, step in zip(op.starts, op.steps, strict=True))]
    return onwards[tuple(slice(size) for size in node.output.shape)]


def concat(op: ops.Concat, node: Node, *parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts, op.axis)


def pad(op: ops.Pad, node: Node, x: np.ndarray) -> np.ndarray:
    value = fixed_point.quantize_scalar(op.value, node.output) if node.output.quantization else op.value
    result = np.full(node.output.shape, value, x.dtype)
    result[tuple(slice(before, before + size) for before, size in zip(op.before, x.shape, strict=True))] = x
    return result


def gather(op: ops.Gather, node: Node, data: np.ndarray, indices: np.ndarray) -> np.ndarray:
    size = data.shape[op.axis]
    outside = indices[(indices < -size) | (indices >= size)]
    if outside.size:
        raise Error(f"{node.name}: the index {outside[0]} lies outside an axis of size {size}.")
    return np.take(data, indices.astype(np.intp), op.axis)


def resize(op: ops.Resize, node: Node, x: np.ndarray) -> np.ndarray:
    rows, columns = np.array(op.rows, np.float64), np.array(op.columns, np.float64)
    if not (rows % 1).any() and not (columns % 1).any():
        return x[:, rows.astype(np.intp)][:, :, columns.astype(np.intp)]
    if node.output.is_float:
        return _interpolate(_interpolate(x, rows, 1), columns, 2)
    # These fractions have so few bits that float64 interpolates exactly.
    unit = 2**fixed_point.RESIZE_FRACTION_BITS
    rows, columns = fixed_point.round_away(rows * unit) / unit, fixed_point.round_away(columns * unit) / unit
    return fixed_point.round_away(_interpolate(_interpolate(x.astype(np.float64), rows, 1), columns, 2))


def _interpolate(x: np.ndarray, coordinates: np.ndarray, axis: int) -> np.ndarray:
    fractions = (coordinates % 1).astype(x.dtype).reshape(-1, *[1] * (x.ndim - 1 - axis))
    before, after = (np.take(x, nearest(coordinates).astype(np.intp), axis) for nearest in (np.floor, np.ceil))
    return before * (1 - fractions) + after * fractions
