"""Folds a constant scale or offset for each channel into the weights and bias before it. Batch norm is one of each."""

import dataclasses

import numpy as np
from msgspec.structs import replace

from hybrid.compiler.simplify.matching import is_clipped, is_per_channel, values_of, variable_and_constant
from hybrid.compiler.simplify.rewriting import Rewriter, graph_pass, sources_of
from hybrid.graph import Node, Tensor, constant, ops
from hybrid.importers.builder import Dequantized

_AFFINE = (ops.Conv, ops.ConvTranspose, ops.Dense, ops.LayerNorm)
"""Their operands are x, weights with the result's channels first, and a bias."""
_MAX_DISTANCE = 6


@graph_pass
def fold_affine(edit: Rewriter, node: Node) -> Tensor | None:
    op, operands = node.op, variable_and_constant(node)
    if not isinstance(op, ops.Binary) or op.kind not in ("add", "sub", "mul", "div") or not node.output.is_float:
        return None
    if not operands or not is_per_channel(operands[1]):
        return None
    x, values = operands[0], values_of(operands[1]).ravel()
    values = values.astype(np.float32)
    values = -values if op.kind == "sub" else 1 / values if op.kind == "div" else values
    scales = op.kind in ("mul", "div")
    producer = edit.sole_producer(x)
    if producer and _is_affine(producer) and (isinstance(producer.op, ops.Clipping) or not is_clipped(op)):
        inputs = _scaled(producer, values) if scales else _shifted(producer, values)
        fused = replace(producer.op, low=op.low, high=op.high) if is_clipped(op) else producer.op
        return edit.replace(node, fused, inputs, [producer]) if inputs else None
    if scales and values.size == 1 and not is_clipped(op):
        return _scale_upstream(edit, node, x, values, node.output, _MAX_DISTANCE)
    return None


def _is_affine(node: Node) -> bool:
    return isinstance(node.op, _AFFINE) and not is_clipped(node.op) and all(t.data is not None for t in node.inputs[1:])


def _shifted(node: Node, offsets: np.ndarray) -> list[Tensor]:
    x, weights, bias = node.inputs
    return [x, weights, constant(bias.data + offsets, bias.name)]


def _scaled(node: Node, factors: np.ndarray) -> list[Tensor] | None:
    x, weights, bias = node.inputs
    rows = factors.reshape(-1, *[1] * (len(weights.shape) - 1))
    data = np.multiply(values_of(weights), rows, order="C")
    if not np.isfinite(data).all():
        return None
    scaled = dataclasses.replace(weights, data=data, dtype=data.dtype.name)
    if isinstance(scaled, Dequantized):
        scaled = dataclasses.replace(scaled, scales=scaled.scales * np.where(rows, np.abs(rows), 1))
    return [x, scaled, constant(bias.data * factors, bias.name)]


def _scale_upstream(
    edit: Rewriter, scaling: Node, x: Tensor, factor: np.ndarray, result: Tensor, distance: int
) -> Tensor | None:
    """Gives `result`, which is x times a number, by scaling a dense layer further up. Attention's scale is such."""
    producer = edit.sole_producer(x)
    if not producer or not distance:
        return None
    if isinstance(producer.op, ops.Dense) and _is_affine(producer):
        inputs, sources = _scaled(producer, factor), sources_of([producer, scaling])
        return edit.add(Node(producer.op, tuple(inputs), (result,), sources))[0] if inputs else None
    if not isinstance(producer.op, ops.Reshape | ops.Transpose | ops.MatMul):
        return None
    first, *others = producer.inputs
    scaled = _scale_upstream(edit, scaling, first, factor, Tensor("", first.shape, first.dtype), distance - 1)
    return scaled and edit.add(Node(producer.op, (scaled, *others), (result,), producer.sources))[0]
