"""Drops the channels that every reader multiplies by zero. Training with weight decay leaves many of them."""

import dataclasses

import msgspec
import numpy as np

from hybrid.graph import Graph, Node, Tensor, fixed_point, ops
from tvm_ext.sizes import round_up

_CHANNEL_WISE = (ops.MaxPool, ops.AveragePool, ops.Resize, ops.Unary, ops.Clip, ops.Quantize, ops.Dequantize, ops.Cast)


def prune(graph: Graph, multiple: int) -> Graph:
    """Channels are kept in multiples of `multiple`, since fewer would take as long."""
    families = _families(graph)
    is_read = {family: np.zeros(family.shape[-1:], bool) for family in families.values()}
    fixed = {families.get(tensor) for tensor in (*graph.inputs, *graph.outputs)}
    for node in graph.nodes:
        if _mixes_channels(node):
            weights = node.inputs[1]
            is_used = np.asarray(weights.data) != fixed_point.quantization_of(weights).zero_point
            is_read[families[node.inputs[0]]] |= is_used.reshape(-1, weights.shape[-1]).any(0)
        elif not _carriers(node):
            fixed.update(families.get(tensor) for tensor in (*node.inputs, *node.outputs))

    kept = {}
    for family, mask in is_read.items():
        count = round_up(max(1, mask.sum()), multiple)
        if family not in fixed and count < mask.size:
            kept[family] = np.sort(np.argsort(~mask, kind="stable")[:count])
    channels = {tensor: kept[family] for tensor, family in families.items() if family in kept}
    narrowed = {t: dataclasses.replace(t, shape=(*t.shape[:-1], len(chosen))) for t, chosen in channels.items()}
    return dataclasses.replace(graph, nodes=tuple(_narrow(node, channels, narrowed) for node in graph.nodes))


def _mixes_channels(node: Node) -> bool:
    is_linear = isinstance(node.op, ops.Dense) or (isinstance(node.op, ops.Conv) and node.op.groups == 1)
    return is_linear and node.inputs[0].data is None and node.inputs[1].size > 0


def _carriers(node: Node) -> list[Tensor]:
    """The operands whose channel c alone gives channel c of the result; none unless all variable ones are such."""
    op, channels = node.op, node.output.shape[-1:]
    if isinstance(op, ops.Binary):
        operands = list(node.inputs)
    elif (
        isinstance(op, (*_CHANNEL_WISE, ops.Table, ops.Reshape))
        or (isinstance(op, ops.Conv) and 1 < op.groups == node.output.shape[-1])
        or (isinstance(op, ops.Reduce) and len(node.output.shape) - 1 not in op.axes)
    ):
        operands = [node.inputs[0]]
    else:
        return []
    return operands if channels and all(t.data is None and t.shape[-1:] == channels for t in operands) else []


def _families(graph: Graph) -> dict[Tensor, Tensor]:
    """For each tensor, one that stands for all those which must keep the same channels."""
    members = {tensor: [tensor] for tensor in graph.inputs}
    for node in graph.nodes:
        members.update({tensor: [tensor] for tensor in node.outputs})
        for tensor in _carriers(node):
            smaller, larger = sorted((members[tensor], members[node.output]), key=len)
            if smaller is not larger:
                larger += smaller
                members.update(dict.fromkeys(smaller, larger))
    return {tensor: family[0] for tensor, family in members.items()}


def _narrow(node: Node, channels: dict[Tensor, np.ndarray], narrowed: dict[Tensor, Tensor]) -> Node:
    op, inputs = node.op, [narrowed.get(tensor, tensor) for tensor in node.inputs]
    if isinstance(op, ops.Conv | ops.Dense):
        if _mixes_channels(node) and node.inputs[0] in channels:
            inputs[1] = _take(inputs[1], channels[node.inputs[0]], -1)
        if node.output in channels:
            inputs[1:] = (_take(tensor, channels[node.output], 0) for tensor in inputs[1:])
            op = op if _mixes_channels(node) else msgspec.structs.replace(op, groups=len(channels[node.output]))
    return Node(op, tuple(inputs), tuple(narrowed.get(tensor, tensor) for tensor in node.outputs), node.sources)


def _take(tensor: Tensor, chosen: np.ndarray, axis: int) -> Tensor:
    data, quantization = np.take(np.asarray(tensor.data), chosen, axis), tensor.quantization
    if axis == 0 and quantization and quantization.channel_scales:
        scales = tuple(quantization.channel_scales[channel] for channel in chosen)
        quantization = msgspec.structs.replace(quantization, channel_scales=scales)
    return dataclasses.replace(tensor, shape=data.shape, data=data, quantization=quantization)
