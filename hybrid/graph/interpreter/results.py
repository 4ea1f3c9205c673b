"""The first and last steps that many operators share: removing a zero point, and clamping a result."""

import numpy as np

from hybrid.graph import Node, Tensor, fixed_point, ops


def centred(tensor: Tensor, values: np.ndarray) -> np.ndarray:
    """Quantized values less their zero point."""
    return values.astype(np.int64) - fixed_point.quantization_of(tensor).zero_point


def clamped(node: Node, values: np.ndarray) -> np.ndarray:
    """Values within the bounds of the node's operator, if it has any. Quantized ones are codes of the result."""
    low, high = (node.op.low, node.op.high) if isinstance(node.op, ops.Clipping) else (None, None)
    if node.output.quantization:
        return np.clip(values, *fixed_point.activation_range(node.output, low, high))
    if low is None and high is None:
        return values
    if node.output.is_float:
        return np.clip(values, low, high)
    limits = np.iinfo(node.output.dtype)
    low, high = (None if bound is None else int(min(max(bound, limits.min), limits.max)) for bound in (low, high))
    return np.clip(values, low, high)


def requantized(node: Node, values: np.ndarray, mantissa: np.ndarray | int, shift: np.ndarray | int) -> np.ndarray:
    """Accumulators as codes of the node's result."""
    zero_point = fixed_point.quantization_of(node.output).zero_point
    return clamped(node, fixed_point.rescale(values, mantissa, shift) + zero_point)
