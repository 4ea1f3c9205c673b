"""Convolutions, matrix products, pools and recurrences."""

from collections.abc import Sequence

import numpy as np

from hybrid.graph import limits
from hybrid.graph import operators as ops
from hybrid.graph.signatures.demands import (
    FLOAT,
    INTEGER,
    QUANTIZED,
    alike,
    broadcast,
    kind_of,
    need,
    ranked,
    same_encoding,
    shaped,
)
from hybrid.graph.structure import Quantization, Tensor


def _weighted(y: Tensor, x: Tensor, weights: Tensor, bias: Tensor) -> None:
    kind = alike((x, y), FLOAT, QUANTIZED)
    need(weights.data is not None and bias.data is not None, "its weights and bias must be constants")
    need(kind_of(weights) == kind, f"its weights must be {kind}")
    need(bias.dtype == "int32" if kind == QUANTIZED else kind_of(bias) == FLOAT, f"its bias cannot be {bias.dtype}")
    shaped(bias, weights.shape[:1])


def _spans(op: ops.Windowed, kernel: Sequence[int]) -> list[int]:
    """The extent of the window along each axis."""
    need(min(*kernel, *op.strides, *op.dilations) >= 1, "kernel sizes, strides and dilations must be positive")
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, op.dilations, strict=True)]
    largest = max(*spans, *op.strides, *op.dilations, *map(abs, op.padding))
    need(
        largest <= limits.MAX_WINDOW, f"a window, stride or padding is {largest:,}; the limit is {limits.MAX_WINDOW:,}"
    )
    return spans


def _slid(op: ops.Windowed, y: Tensor, x: Tensor, kernel: Sequence[int], channels: int) -> None:
    spans = _spans(op, kernel)
    need(min(op.padding) >= 0, "its padding is negative")
    padded = [x.shape[1 + i] + op.padding[i] + op.padding[2 + i] for i in (0, 1)]
    need(padded[0] >= spans[0] and padded[1] >= spans[1], f"its window {spans} exceeds the padded image {padded}")
    limits.check_shape(f"{x.name}, padded", (x.shape[0], *padded, x.shape[3]), np.dtype(x.dtype).itemsize)
    shaped(y, (x.shape[0], *((padded[i] - spans[i]) // op.strides[i] + 1 for i in (0, 1)), channels))


def _grouped(groups: int, y: Tensor, x: Tensor, weights: Tensor, bias: Tensor) -> None:
    ranked(4, x, weights)
    _weighted(y, x, weights, bias)
    fits = groups >= 1 and weights.shape[0] % groups == 0 and weights.shape[3] * groups == x.shape[3]
    need(fits and weights.size, f"weights {list(weights.shape)} in {groups} groups do not fit {x.shape[3]} channels")


def conv(op: ops.Conv, y: Tensor, x: Tensor, weights: Tensor, bias: Tensor) -> None:
    _grouped(op.groups, y, x, weights, bias)
    _slid(op, y, x, weights.shape[1:3], weights.shape[0])


def conv_transpose(op: ops.ConvTranspose, y: Tensor, x: Tensor, weights: Tensor, bias: Tensor) -> None:
    _grouped(op.groups, y, x, weights, bias)
    spans = _spans(op, weights.shape[1:3])
    need(min(op.padding[:2]) >= 0, "its top or left padding is negative")
    whole = [(x.shape[1 + i] - 1) * op.strides[i] + spans[i] for i in (0, 1)]
    limits.check_shape(f"{y.name}, uncropped", (x.shape[0], *whole, weights.shape[0]), np.dtype(y.dtype).itemsize)
    shaped(y, (x.shape[0], *(whole[i] - op.padding[i] - op.padding[2 + i] for i in (0, 1)), weights.shape[0]))


def dense(_: ops.Dense, y: Tensor, x: Tensor, weights: Tensor, bias: Tensor) -> None:
    ranked(2, weights)
    _weighted(y, x, weights, bias)
    shaped(x, (*x.shape[:-1], weights.shape[1]))
    shaped(y, (*x.shape[:-1], weights.shape[0]))


def mat_mul(_: ops.MatMul, y: Tensor, a: Tensor, b: Tensor) -> None:
    alike((y, a, b), FLOAT, QUANTIZED)
    ranked(max(len(a.shape), 2), a, b)
    shaped(b, (*b.shape[:-2], a.shape[-1], b.shape[-1]))
    shaped(y, (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))


def pool(op: ops.MaxPool | ops.AveragePool, y: Tensor, x: Tensor) -> None:
    counts_padding = isinstance(op, ops.AveragePool) and op.count_padding
    same_encoding((y, x), *((FLOAT,) if counts_padding else (FLOAT, QUANTIZED, INTEGER)))
    need(isinstance(op, ops.MaxPool) or kind_of(x) != INTEGER, "it does not take integer values")
    ranked(4, x)
    _slid(op, y, x, op.kernel, x.shape[3])
    for i in (0, 1):
        # Only the windows that start in the padding, and the last one, can miss the image.
        count, stride, dilation = y.shape[1 + i], op.strides[i], op.dilations[i]
        windows = np.append(np.arange(min(count, op.padding[i] // stride + 1)), count - 1)[:count]
        starts = windows * stride - op.padding[i]
        taps = np.maximum(-(starts // dilation), 0)
        need(np.all((taps < op.kernel[i]) & (starts + taps * dilation < x.shape[1 + i])), "a window holds only padding")


def lstm(_: ops.Lstm, y: Tensor, last: Tensor, gates: Tensor, weights: Tensor, h: Tensor, c: Tensor) -> None:
    alike((y, last, gates, weights, h, c), FLOAT)
    need(weights.data is not None, "its weights must be a constant")
    ranked(3, y)
    steps, batch, width = y.shape
    shaped(gates, (steps, batch, 4 * width))
    shaped(weights, (4 * width, width))
    for tensor in (h, c, last):
        shaped(tensor, (batch, width))


def quantized_lstm(op: ops.QuantizedLstm, y: Tensor, last: Tensor, x: Tensor, *operands: Tensor) -> None:
    weights, bias, recurrent, h, c = operands
    same_encoding((y, h), QUANTIZED)
    same_encoding((last, c), "quantized int16")
    ranked(3, x, y)
    steps, batch, width = y.shape
    need(x.size and y.size and x.dtype == y.dtype == "int8", "its sequences must hold int8 values")
    need(op.cell_limit is None or op.cell_limit > 0, f"its cell state cannot be bounded by {op.cell_limit}")
    fixed_points = [Quantization(2.0**-bits) for bits in range(31)]
    need(c.quantization in fixed_points, "its cell state must be symmetric, with a power of two for its scale")
    for matrix, depth in ((weights, x.shape[2]), (recurrent, width)):
        _weighted(y, x, matrix, bias)
        shaped(matrix, (4 * width, depth))
        is_symmetric = matrix.dtype == "int8" and matrix.quantization and not matrix.quantization.zero_point
        need(is_symmetric, "its weights must be symmetric int8")
    shaped(x, (steps, batch, x.shape[2]))
    for tensor in (h, c, last):
        shaped(tensor, (batch, width))
