"""Rarer operators, and rarer forms of common ones, which a few common operators can spell."""

import numpy as np

from hybrid.graph import Tensor, constant
from hybrid.importers.builder import replaced
from hybrid.importers.onnx.converters.reduction import reduced_axes, softmax_rows
from hybrid.importers.onnx.source_node import SourceNode, converts, expect


def _like(x: Tensor, value: float) -> Tensor:
    return constant(np.array(value, x.dtype))


def _finite_or(node: SourceNode, x: Tensor, otherwise: float) -> Tensor:
    apply = node.scope.apply
    return apply("Where", apply("Less", apply("Abs", x), _like(x, np.inf)), x, _like(x, otherwise))


@converts("LpNormalization", any_type=True)
def _lp_normalization(node: SourceNode, x: Tensor) -> Tensor:
    """Dividing by the largest value first keeps the squares in range. A row of zeros stays so."""
    expect(x.size and node.get("p") in (1, 2))
    apply, axes = node.scope.apply, constant(np.array([node.get("axis")]))

    def divided(x: Tensor, divisor: Tensor) -> Tensor:
        return apply("Div", x, apply("Where", apply("Equal", divisor, _like(x, 0)), _like(x, 1), divisor))

    scaled = divided(x, _finite_or(node, apply("ReduceMax", apply("Abs", x), axes), 1))
    return divided(scaled, apply(f"ReduceL{node.get('p')}", scaled, axes))


@converts("ReduceLogSumExp", ignores=("keepdims",), any_type=True)
def _log_sum_exp(node: SourceNode, x: Tensor, *_: Tensor) -> Tensor:
    expect(x.size and x.is_float)
    apply, axes = node.scope.apply, constant(np.array(reduced_axes(node, x), np.int64))
    if not axes.size:
        return x
    shift = _finite_or(node, apply("ReduceMax", x, axes), 0)
    total = apply("ReduceSum", apply("Exp", apply("Sub", x, shift)), axes)
    return node.build.reshape(apply("Add", apply("Log", total), shift), node.shape)


@converts("ReduceMax", "ReduceMin", ignores=("keepdims",))
def _any_or_all(node: SourceNode, x: Tensor, *_: Tensor) -> Tensor:
    expect(x.size and x.dtype == "bool")
    build, axes = node.build, constant(np.array(reduced_axes(node, x), np.int64))
    found = node.scope.apply(node.op_type, build.cast(x, "uint8"), axes, noop_with_empty_axes=1)
    return build.reshape(build.cast(found, "bool"), node.shape)


@converts("Hardmax")
def _hardmax(node: SourceNode, x: Tensor) -> Tensor:
    build, (rows, axis) = node.build, softmax_rows(node, x)
    positions = np.arange(rows.shape[axis]).reshape(replaced([1] * len(rows.shape), axis, -1))
    first = build.binary("equal", node.scope.apply("ArgMax", rows, axis=axis), constant(positions))
    return build.reshape(build.cast(first, x.dtype), x.shape)


@converts("EyeLike", ignores=("dtype",), any_type=True)
def _eye(node: SourceNode, x: Tensor) -> Tensor:
    return constant(np.eye(x.shape[0], x.shape[1], node.get("k"), node.result().dtype))


@converts("Pad")
def _pad_with_variable(node: SourceNode, x: Tensor, *operands: Tensor | None) -> Tensor:
    pads, value, axes = (*operands, None, None, None)[:3]
    expect(value is not None and value.data is None and value.size == 1 and node.get("mode") == "constant")
    assert value is not None
    apply = node.scope.apply
    inside = apply("Pad", node.build.expand(constant(np.array(True)), x.shape), pads, None, axes)
    return apply("Where", inside, apply("Pad", x, pads, None, axes), node.build.reshape(value, ()))
