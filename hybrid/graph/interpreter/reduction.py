"""Operators that combine the values along axes."""

import math

import numpy as np

from hybrid.graph import Node, fixed_point, ops
from hybrid.graph.interpreter.elementwise import truncated_quotient
from hybrid.graph.interpreter.results import centred, clamped, requantized


def reduce(op: ops.Reduce, node: Node, x: np.ndarray) -> np.ndarray:
    if op.kind in ("max", "min"):
        least, greatest = _extremes(x.dtype)
        return x.max(op.axes, initial=least) if op.kind == "max" else x.min(op.axes, initial=greatest)
    divisor = math.prod(x.shape[axis] for axis in op.axes) if op.kind == "mean" else 1
    if node.output.quantization:
        sums = centred(node.inputs[0], x).sum(op.axes)
        return requantized(node, sums, *fixed_point.reduce_multiplier(node.inputs[0], node.output, divisor))
    if node.output.is_float:
        return x.sum(op.axes, np.float64) / divisor
    sums = x.sum(op.axes)
    return truncated_quotient(sums, np.array(divisor, sums.dtype)).astype(x.dtype)


def arg_reduce(op: ops.ArgReduce, node: Node, x: np.ndarray) -> np.ndarray:
    return np.asarray(x.argmax(op.axis) if op.kind == "max" else x.argmin(op.axis))


def softmax(op: ops.Softmax, node: Node, x: np.ndarray) -> np.ndarray:
    if not x.size:
        return x
    if node.output.quantization:
        return _quantized_softmax(op, node, x.astype(np.int64))
    scaled = x * np.float32(op.beta)
    exponentials = np.exp(scaled - scaled.max(-1, keepdims=True))
    return exponentials / exponentials.sum(-1, keepdims=True)


def layer_norm(op: ops.LayerNorm, node: Node, x: np.ndarray, gamma: np.ndarray, beta: np.ndarray) -> np.ndarray:
    deviations = x - x.mean(-1, keepdims=True)
    variance = np.square(deviations).mean(-1, keepdims=True)
    return deviations / np.sqrt(variance + np.float32(op.epsilon)) * gamma + beta


def _quantized_softmax(op: ops.Softmax, node: Node, x: np.ndarray) -> np.ndarray:
    exponentials = fixed_point.softmax_exponentials(node.inputs[0], op.beta)[x.max(-1, keepdims=True) - x]
    sums = fixed_point.rounding_shift(exponentials, 12).sum(-1, keepdims=True)
    # TFLite Micro stops at sums of 28 bits; in int64 the same formula serves rows of any length.
    bits = np.frexp(sums)[1].astype(np.int64)
    normalized = np.where(bits <= 32, sums << np.maximum(32 - bits, 0), sums >> np.maximum(bits - 32, 0))
    shares = fixed_point.high_product(fixed_point.reciprocal(normalized - 2**31), exponentials)
    return clamped(node, fixed_point.rounding_shift(shares, bits + 3) + np.iinfo(node.output.dtype).min)


def _extremes(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind == "f":
        return -math.inf, math.inf
    return (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
