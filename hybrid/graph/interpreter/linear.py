"""Convolutions and matrix products. Quantized ones accumulate in float64, which is exact and lets BLAS do the work."""

import numpy as np

from hybrid.graph import Node, Tensor, fixed_point, ops
from hybrid.graph.interpreter.results import centred, clamped, requantized
from hybrid.graph.interpreter.windows import windows


def conv(op: ops.Conv, node: Node, x: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> np.ndarray:
    x, weights = _factor(node.inputs[0], x), _factor(node.inputs[1], weights)
    outputs, height, width, depth = weights.shape
    cells = windows(op, x, (height, width))
    if depth == 1 and op.groups == outputs:
        taps = np.ascontiguousarray(weights[..., 0].transpose(1, 2, 0))
        return _finish(node, np.einsum("nyxijc,ijc->nyxc", cells, taps), bias)
    length = height * width * depth
    rows = np.moveaxis(cells.reshape(*cells.shape[:5], op.groups, depth), 5, 0).reshape(op.groups, -1, length)
    sums = rows @ weights.reshape(op.groups, -1, length).transpose(0, 2, 1)
    return _finish(node, sums.transpose(1, 0, 2).reshape(*cells.shape[:3], outputs), bias)


def conv_transpose(
    op: ops.ConvTranspose, node: Node, x: np.ndarray, weights: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    x, weights = _factor(node.inputs[0], x), _factor(node.inputs[1], weights)
    outputs, kernel_height, kernel_width, depth = weights.shape
    (batch, height, width, _), (top, left, _, _) = x.shape, op.padding
    (row_step, column_step), (row_gap, column_gap) = op.strides, op.dilations
    bottom, right = top + node.output.shape[1], left + node.output.shape[2]
    full_height = max(bottom, (height - 1) * row_step + (kernel_height - 1) * row_gap + 1)
    full_width = max(right, (width - 1) * column_step + (kernel_width - 1) * column_gap + 1)
    sums = np.zeros((batch, full_height, full_width, outputs), x.dtype)
    pixels = x.reshape(-1, op.groups, depth).transpose(1, 0, 2)
    for i, j in np.ndindex(kernel_height, kernel_width):
        products = pixels @ weights[:, i, j].reshape(op.groups, -1, depth).transpose(0, 2, 1)
        reached = sums[:, i * row_gap :: row_step, j * column_gap :: column_step][:, :height, :width]
        reached += products.transpose(1, 0, 2).reshape(reached.shape)
    return _finish(node, sums[:, top:bottom, left:right], bias)


def dense(op: ops.Dense, node: Node, x: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> np.ndarray:
    return _finish(node, _factor(node.inputs[0], x) @ _factor(node.inputs[1], weights).T, bias)


def matmul(op: ops.MatMul, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    left, right = node.inputs
    sums = _factor(left, a) @ _factor(right, b)
    if not node.output.quantization:
        return sums
    return requantized(node, sums.astype(np.int64), *fixed_point.mul_multiplier(left, right, node.output))


def _factor(tensor: Tensor, values: np.ndarray) -> np.ndarray:
    return centred(tensor, values).astype(np.float64) if tensor.quantization else values


def _finish(node: Node, sums: np.ndarray, bias: np.ndarray) -> np.ndarray:
    if not node.output.quantization:
        return clamped(node, sums + bias)
    x, weights, _ = node.inputs
    return requantized(node, sums.astype(np.int64) + bias, *fixed_point.linear_multipliers(x, weights, node.output))
