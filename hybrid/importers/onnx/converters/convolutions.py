"""Convolutions with one or two spatial axes, and transposed convolutions with any number."""

import math

import numpy as np

from hybrid.graph import Tensor, constant, ops
from hybrid.importers.builder import rearranged, replaced
from hybrid.importers.onnx.converters.images import from_image, to_image
from hybrid.importers.onnx.converters.window_axes import geometry, sliding_axes, spreading_axes
from hybrid.importers.onnx.source_node import SourceNode, converts, demand, expect, known


def _bias(node: SourceNode, bias: Tensor | None, channels: int) -> Tensor:
    if bias is None:
        return constant(np.zeros(channels, np.float32))
    demand(bias.shape == (channels,), f"{node.op_type} has a bias of shape {list(bias.shape)} for {channels} channels")
    return constant(known(bias), bias.name)


def _check_weights(node: SourceNode, x: Tensor, weights: Tensor, channels_fit: bool) -> None:
    fits = channels_fit and list(node.get("kernel_shape") or weights.shape[2:]) == list(weights.shape[2:])
    demand(
        fits,
        f"{node.op_type} has weights of shape {list(weights.shape)} for {list(x.shape)} in {node.get('group')} groups",
    )
    expect(weights.data is not None and weights.size)


@converts("Conv")
def conv(node: SourceNode, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    rows, columns, window = geometry(sliding_axes(node, x, weights.shape[2:]))
    groups, channels = node.get("group"), weights.shape[0]
    _check_weights(node, x, weights, groups > 0 and weights.shape[1] * groups == x.shape[1] and channels % groups == 0)
    demand(min(rows.positions, columns.positions) > 0, f"the window of Conv is larger than {list(x.shape)}")
    operands = [to_image(node.build, x), to_image(node.build, weights), _bias(node, bias, channels)]
    shape = x.shape[0], rows.positions, columns.positions, channels
    return from_image(node.build, node.build.emit(ops.Conv(groups, **window), operands, shape), len(x.shape))


@converts("ConvTranspose")
def conv_transpose(node: SourceNode, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    rows, columns, window = geometry(spreading_axes(node, x, weights.shape[2:]))
    groups = node.get("group")
    _check_weights(node, x, weights, groups > 0 and weights.shape[0] == x.shape[1] and x.shape[1] % groups == 0)
    expect(min(rows.before, columns.before) >= 0 and min(rows.spread, columns.spread) > 0)
    channels = weights.shape[1] * groups

    def outputs_first(data: np.ndarray) -> np.ndarray:
        grouped = data.reshape(groups, -1, weights.shape[1], rows.kernel, columns.kernel)
        return grouped.transpose(0, 2, 3, 4, 1).reshape(channels, rows.kernel, columns.kernel, -1)

    operands = [to_image(node.build, x), rearranged(weights, outputs_first), _bias(node, bias, channels)]
    shape = x.shape[0], rows.spread, columns.spread, channels
    return from_image(node.build, node.build.emit(ops.ConvTranspose(groups, **window), operands, shape), len(x.shape))


@converts("ConvTranspose", ignores=("kernel_shape",), any_type=True)
def conv_transpose_as_conv(node: SourceNode, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """A convolution of the spread-out operand with the mirrored weights. ONNX's reference is wrong with groups."""
    build, apply, groups = node.build, node.scope.apply, node.get("group")
    axes, kernel = spreading_axes(node, x, weights.shape[2:]), weights.shape[2:]
    expect(x.size and weights.size and groups > 0 and weights.shape[0] == x.shape[1] and x.shape[1] % groups == 0)
    expect(all(axis.spread > 0 for axis in axes))
    for position, axis in enumerate(axes, 2):
        places = np.arange(axis.spread + axis.span - 1) - (axis.span - 1 - axis.before)
        filled = (places % axis.stride == 0) & (places >= 0) & (places // axis.stride < axis.size)
        with_zero = build.concat([x, constant(np.zeros(replaced(x.shape, position, 1), x.dtype))], position)
        x = build.gather(with_zero, constant(np.where(filled, places // axis.stride, axis.size)), position)
    mirrored = build.slice(weights, {position: range(size)[::-1] for position, size in enumerate(kernel, 2)})
    grouped = build.transpose(
        build.reshape(mirrored, (groups, x.shape[1] // groups, weights.shape[1], math.prod(kernel))), (0, 2, 1, 3)
    )
    weights = build.reshape(grouped, (groups * weights.shape[1], x.shape[1] // groups, *kernel))
    operands = (x, weights, bias) if bias else (x, weights)
    return apply("Conv", *operands, group=groups, dilations=[axis.dilation for axis in axes])
