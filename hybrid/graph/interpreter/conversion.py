"""Operators that change a value's type."""

import numpy as np

from hybrid.graph import Node, ops
from hybrid.graph.fixed_point import quantization_of, round_away


def quantize(op: ops.Quantize, node: Node, x: np.ndarray) -> np.ndarray:
    target, dtype = quantization_of(node.output), node.output.dtype
    steps = x / np.float32(target.scale)
    if op.rounding in ("away", "even"):
        whole = round_away(steps) if op.rounding == "away" else np.rint(steps).astype(np.float64)
        return _saturated(np.nan_to_num(whole) + target.zero_point, dtype)
    codes = _saturated(round_away(steps + np.float32(target.zero_point)), dtype)
    symmetric = op.rounding == "driver" and codes.dtype.kind == "i"
    return np.maximum(codes, -np.iinfo(dtype).max) if symmetric else codes


def dequantize(op: ops.Dequantize, node: Node, x: np.ndarray) -> np.ndarray:
    source = quantization_of(node.inputs[0])
    # The driver takes 64-bit integers through float64, and so rounds them twice.
    real = x.astype(np.float64).astype(np.float32)
    return (real - np.float32(source.zero_point)) * np.float32(source.scale)


def cast(op: ops.Cast, node: Node, x: np.ndarray) -> np.ndarray:
    if x.dtype.kind == "f" and np.dtype(node.output.dtype).kind in "iu":
        return _saturated(np.trunc(x).astype(np.float64), node.output.dtype)
    return x.astype(node.output.dtype)


def _saturated(whole: np.ndarray, dtype: str) -> np.ndarray:
    """Whole float64 values in an integer type. NaN gives 0."""
    limits = np.iinfo(dtype)
    # The greatest 64-bit integers have no float64, so clipping would not do.
    too_large = whole >= float(limits.max)
    inside = np.where(too_large | np.isnan(whole), 0, np.maximum(whole, limits.min)).astype(dtype)
    return np.where(too_large, np.array(limits.max, dtype), inside)
