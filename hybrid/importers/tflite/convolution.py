"""Convolutions, pools and matrix products."""

import struct
from collections.abc import Sequence
from typing import Any

from tflite import Padding

from hybrid.graph import Tensor, ops, validation
from hybrid.importers.tflite.builder import Builder, need
from hybrid.importers.tflite.call import Call, Converter
from tvm_ext.sizes import ceil_div


def _slide(
    padding: int, sizes: Sequence[int], kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> tuple[list[int], Any]:
    """The result's size along each axis, and the padding before each axis followed by that after each."""
    need(min(*kernel, *strides, *dilations) >= 1, "kernel sizes, strides and dilations must be positive")
    counts, totals = [], []
    for size, taps, stride, dilation in zip(sizes, kernel, strides, dilations, strict=True):
        span = (taps - 1) * dilation + 1
        counts.append(ceil_div(size, stride) if padding == Padding.SAME else (size - span) // stride + 1)
        totals.append(max(0, (counts[-1] - 1) * stride + span - size))
    need(min(counts) > 0, f"its window is larger than its operand of {list(sizes)}")
    return counts, (*(total // 2 for total in totals), *(total - total // 2 for total in totals))


def _linear_operands(
    build: Builder, call: Call, x_at: int, bias_at: int, rank: int, channel_axis: int = 0
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """x, the weights with output channels first, the bias and a pattern for the result.

    Unless the whole operator is in 8 bits, all are floats: dynamic-range weights are dequantized once.
    """
    shape = call.raw(1).shape
    need(len(shape) == rank and all(shape), f"its weights must have rank {rank} and values, found {list(shape)}")
    channels = (shape[channel_axis],)
    weights = call.weights(1, channel_axis) if call.in_8_bits(x_at) else None
    if weights:
        validation.check_tensor(weights)
        bias = call.raw(bias_at) if call.has(bias_at) else build.filled(channels, 0, "int32")
        if bias.dtype == "int32" and bias.data is not None:
            return call.raw(x_at), weights, build.reshape(bias, channels), call.result
    x, axes = call.real(x_at), list(range(rank))
    axes[0], axes[channel_axis] = channel_axis, 0
    bias = build.reshape(call.real(bias_at), channels) if call.has(bias_at) else build.filled(channels, 0)
    return x, build.transpose(call.real(1), axes), bias, x


def _conv(build: Builder, call: Call) -> Tensor:
    channels = call.image().shape[3]
    x, weights, bias, like = _linear_operands(build, call, 0, 2, 4, 0 if call.operation.kind == "CONV_2D" else 3)
    strides, dilations = (call["StrideH"], call["StrideW"]), (call["DilationHFactor"], call["DilationWFactor"])
    sizes, padding = _slide(call["Padding"], x.shape[1:3], weights.shape[1:3], strides, dilations)
    groups = channels // weights.shape[3]
    if weights.data is None or bias.data is None:
        attributes = {"strides": strides, "dilations": dilations, "pads": padding, "group": groups}
        operands = [build.transpose(x, (0, 3, 1, 2)), build.transpose(weights, (0, 3, 1, 2)), bias]
        return build.clip(build.transpose(build.foreign("Conv", operands, attributes)[0], (0, 2, 3, 1)), **call.bounds)
    op = ops.Conv(groups=groups, strides=strides, dilations=dilations, padding=padding, **call.bounds)
    return build.apply(op, [x, weights, bias], (x.shape[0], *sizes, weights.shape[0]), like)


def _window_3d(call: Call) -> dict[str, list[int]]:
    return {
        "strides": [call[f"Stride{axis}"] for axis in "DHW"],
        "dilations": [call[f"Dilation{axis}Factor"] for axis in "DHW"],
    }


def _conv_3d(build: Builder, call: Call) -> Tensor:
    x, weights = build.transpose(call.real(0), (0, 4, 1, 2, 3)), build.transpose(call.real(1), (4, 3, 0, 1, 2))
    window = _window_3d(call)
    _, padding = _slide(call["Padding"], x.shape[2:], weights.shape[2:], *window.values())
    operands = [x, weights, *([call.real(2)] if call.has(2) else [])]
    (y,) = build.foreign("Conv", operands, {**window, "pads": padding})
    return build.clip(build.transpose(y, (0, 2, 3, 4, 1)), **call.bounds)


def _transpose_conv_3d(build: Builder, call: Call) -> Tensor:
    x, weights = build.transpose(call.real(2), (0, 4, 1, 2, 3)), build.transpose(call.real(1), (4, 3, 0, 1, 2))
    window, sizes = _window_3d(call), call.integers(0, 5)[1:4]
    _, padding = _slide(call["Padding"], sizes, weights.shape[2:], *window.values())
    (whole,) = build.foreign("ConvTranspose", [x, weights], window)
    missing = [
        max(0, first + size - found) for first, size, found in zip(padding, sizes, whole.shape[2:], strict=False)
    ]
    y = build.pad(build.transpose(whole, (0, 2, 3, 4, 1)), [0] * 5, [0, *missing, 0])
    y = build.index(
        y, [slice(None), *(slice(first, first + size) for first, size in zip(padding, sizes, strict=False))]
    )
    return build.clip(build.binary("add", y, call.real(3)) if call.has(3) else y, **call.bounds)


def _transposed(
    build: Builder, call: Call, operands: Sequence[Tensor], strides: ops.Pair, sizes: Sequence[int], crop: Sequence[int]
) -> Tensor:
    x, weights, bias, like = operands
    whole = [(x.shape[1 + i] - 1) * strides[i] + weights.shape[1 + i] for i in (0, 1)]
    padding = (crop[0], crop[1], whole[0] - crop[0] - sizes[0], whole[1] - crop[1] - sizes[1])
    op = ops.ConvTranspose(strides=strides, padding=padding, **call.bounds)
    return build.apply(op, [x, weights, bias], (x.shape[0], *sizes, weights.shape[0]), like)


def _transpose_conv(build: Builder, call: Call) -> Tensor:
    call.image(2)
    operands = _linear_operands(build, call, 2, 3, 4)
    sizes, strides = call.integers(0, 4)[1:3], (call["StrideH"], call["StrideW"])
    _, padding = _slide(call["Padding"], sizes, operands[1].shape[1:3], strides, (1, 1))
    return _transposed(build, call, operands, strides, sizes, padding)


def _mediapipe_transpose_conv(build: Builder, call: Call) -> Tensor:
    """Its options are a C struct, in which SAME padding is 1."""
    need(len(call.operation.custom_options) >= 12, "its options are cut short")
    padding, column_stride, row_stride = struct.unpack_from("<3i", call.operation.custom_options)
    need(min(row_stride, column_stride) >= 1, "strides must be positive")
    image, operands, strides = call.image(), _linear_operands(build, call, 0, 2, 4), (row_stride, column_stride)
    sizes, crop = [], []
    for size, taps, stride in zip(image.shape[1:3], operands[1].shape[1:3], strides, strict=True):
        total = max(0, taps - (size - 1) % stride - 1) if padding == 1 else 0
        sizes.append((size - 1) * stride + taps - total)
        crop.append(total // 2)
    return _transposed(build, call, operands, strides, sizes, crop)


def _fully_connected(build: Builder, call: Call) -> Tensor:
    need(call["WeightsFormat"] == 0, "shuffled weights are not supported")
    x, weights, bias, like = _linear_operands(build, call, 0, 2, 2)
    channels, depth = weights.shape
    rows = x if call["KeepNumDims"] else build.reshape(x, (-1, depth))
    shape = (*rows.shape[:-1], channels)
    if weights.data is not None and bias.data is not None:
        return build.apply(ops.Dense(**call.bounds), [rows, weights, bias], shape, like)
    factors = [build.reshape(rows, (-1, depth)), build.transpose(weights, (1, 0))]
    products = build.reshape(build.apply(ops.MatMul(), factors, (factors[0].shape[0], channels)), shape)
    return build.apply(ops.Binary("add", **call.bounds), [products, bias], shape)


def _batch_matmul(build: Builder, call: Call) -> Tensor:
    (a, b), like = call.operands_alike(0, 1)
    need(min(len(a.shape), len(b.shape)) >= 2, "its operands must have at least rank 2")
    rank = max(len(a.shape), len(b.shape))
    a, b = build.with_rank(a, rank), build.with_rank(b, rank)
    swapped = (*range(rank - 2), rank - 1, rank - 2)
    a, b = build.transpose(a, swapped) if call["AdjX"] else a, build.transpose(b, swapped) if call["AdjY"] else b
    shape = (*map(max, a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if b.data is None or set(b.shape[:-2]) - {1}:
        return build.apply(ops.MatMul(), [a, b], shape, like)
    weights = build.transpose(build.reshape(b, b.shape[-2:]), (1, 0))
    bias = build.filled(shape[-1:], 0, "int32" if like.quantization else "float32")
    return build.apply(ops.Dense(), [a, weights, bias], shape, like)


def _pool(build: Builder, call: Call) -> Tensor:
    x, kind = call.image(), call.operation.kind
    kernel, strides = (call["FilterHeight"], call["FilterWidth"]), (call["StrideH"], call["StrideW"])
    sizes, padding = _slide(call["Padding"], x.shape[1:3], kernel, strides, (1, 1))
    shape, window = (x.shape[0], *sizes, x.shape[3]), {"kernel": kernel, "strides": strides, "padding": padding}
    if kind == "L2_POOL_2D":
        x = build.real(x)
        means = build.apply(ops.AveragePool(**window), [build.binary("mul", x, x)], shape)
        return build.clip(build.unary("sqrt", means), **call.bounds)
    return build.apply((ops.MaxPool if kind == "MAX_POOL_2D" else ops.AveragePool)(**window, **call.bounds), [x], shape)


CONVERTERS: dict[str, Converter] = {
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _conv,
    "CONV_3D": _conv_3d,
    "CONV_3D_TRANSPOSE": _transpose_conv_3d,
    "TRANSPOSE_CONV": _transpose_conv,
    "Convolution2DTransposeBias": _mediapipe_transpose_conv,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
    "AVERAGE_POOL_2D": _pool,
    "MAX_POOL_2D": _pool,
    "L2_POOL_2D": _pool,
}
