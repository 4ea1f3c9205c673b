"""Batch, layer, instance, group and local response normalization."""

import functools
import math

import numpy as np

from hybrid.graph import Tensor, constant, ops
from hybrid.importers.builder import Builder, replaced
from hybrid.importers.onnx.source_node import SourceNode, converts, demand, expect

_WIDEST_LRN = 32


def _per_channel(node: SourceNode, values: Tensor, x: Tensor) -> Tensor:
    demand(values.shape == x.shape[1:2], f"{node.op_type} has {list(values.shape)} values for {list(x.shape)}")
    return node.build.reshape(values, values.shape + (1,) * (len(x.shape) - 2))


def _scaled(build: Builder, x: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    product = build.binary("mul", x, scale)
    return product if bias is None else build.binary("add", product, bias)


def _standardized(node: SourceNode, x: Tensor, leading: tuple[int, ...]) -> Tensor:
    """With mean 0 and variance 1 over all but the leading axes. Simplifying folds a constant scale and bias in."""
    expect(x.size)
    length = x.size // math.prod(leading)
    rows = node.build.reshape(x, (*leading, length))
    operands = [rows, constant(np.ones(length, np.float32)), constant(np.zeros(length, np.float32))]
    return node.build.reshape(node.build.emit(ops.LayerNorm(node.get("epsilon")), operands, rows.shape), x.shape)


@converts("BatchNormalization", ignores=("momentum", "is_test"))
def batch_norm(node: SourceNode, x: Tensor, *statistics: Tensor) -> Tensor:
    expect(not node.get("training_mode") and node.get("spatial", 1) and len(x.shape) > 1)
    build = node.build
    gamma, beta, mean, variance = (_per_channel(node, values, x) for values in statistics)
    scale = build.binary("div", gamma, build.unary("sqrt", build.binary("add", variance, node.get("epsilon"))))
    return _scaled(build, x, scale, build.binary("sub", beta, build.binary("mul", mean, scale)))


@converts("LayerNormalization", ignores=("stash_type",))
def layer_norm(node: SourceNode, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    axis = node.axis(node.get("axis"), len(x.shape))
    return _scaled(node.build, _standardized(node, x, x.shape[:axis]), scale, bias)


@converts("InstanceNormalization")
def instance_norm(node: SourceNode, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    expect(len(x.shape) > 2)
    standard = _standardized(node, x, x.shape[:2])
    return _scaled(node.build, standard, _per_channel(node, scale, x), _per_channel(node, bias, x))


@converts("GroupNormalization", ignores=("stash_type",))
def group_norm(node: SourceNode, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    groups = node.get("num_groups")
    demand(len(x.shape) > 1 and groups > 0 and x.shape[1] % groups == 0, f"{list(x.shape)} has no {groups} groups")
    expect(node.version >= 21)
    standard = _standardized(node, x, (x.shape[0], groups))
    return _scaled(node.build, standard, _per_channel(node, scale, x), _per_channel(node, bias, x))


@converts("LRN")
def local_response_norm(node: SourceNode, x: Tensor) -> Tensor:
    build, size = node.build, node.get("size")
    expect(len(x.shape) > 1 and x.size and 0 < size <= _WIDEST_LRN)
    none, channels = (0,) * len(x.shape), x.shape[1]
    op = ops.Pad(replaced(none, 1, (size - 1) // 2), replaced(none, 1, size // 2))
    squares = build.emit(op, [build.binary("mul", x, x)], replaced(x.shape, 1, channels + size - 1))
    windows = (build.slice(squares, {1: range(start, start + channels)}) for start in range(size))
    total = build.binary(
        "mul", functools.reduce(functools.partial(build.binary, "add"), windows), node.get("alpha") / size
    )
    return build.binary("div", x, build.binary("pow", build.binary("add", total, node.get("bias")), node.get("beta")))
