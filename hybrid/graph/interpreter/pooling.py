"""Pools. Quantized ones work on the raw codes."""

import math

import numpy as np

from hybrid.graph import Node, ops
from hybrid.graph.interpreter.results import clamped
from hybrid.graph.interpreter.windows import windows


def max_pool(op: ops.MaxPool, node: Node, x: np.ndarray) -> np.ndarray:
    least = -np.inf if node.output.is_float else np.iinfo(x.dtype).min
    return clamped(node, windows(op, x, op.kernel, least).max(axis=(3, 4)))


def average_pool(op: ops.AveragePool, node: Node, x: np.ndarray) -> np.ndarray:
    inside = np.ones((1, *x.shape[1:3], 1), np.int64)
    counts = math.prod(op.kernel) if op.count_padding else windows(op, inside, op.kernel).sum(axis=(3, 4))
    if node.output.is_float:
        return clamped(node, windows(op, x, op.kernel).sum(axis=(3, 4), dtype=np.float64) / counts)
    sums = windows(op, x, op.kernel).sum(axis=(3, 4), dtype=np.int64)
    return clamped(node, np.sign(sums) * ((np.abs(sums) + counts // 2) // counts))
