"""The program that stands in for the closed code of one of Marvell's layers."""

import math
from collections.abc import Sequence

import numpy as np

from hybrid.archive.layer_binary import Metadata, Port
from hybrid.archive.records import spell
from hybrid.compiler.precision import to_half
from hybrid.graph import Graph, Node, Quantization, Tensor, ops
from hybrid.graph.network import Placement
from hybrid.importers.marvell import import_layer
from tvm_ext.errors import Error

__all__ = ["import_layer", "placements", "program"]


def program(name: str, described: Graph, metadata: Metadata | None, precision: str | None) -> Graph:
    """The float32 graph of a description in the precision asked for, with the boundary types of the metadata."""
    graph = described if precision == "fp32" else to_half(described)
    if metadata is None:
        return graph
    inputs = _packed(name, "inputs", graph.inputs, metadata.inputs)
    outputs = _packed(name, "outputs", graph.outputs, metadata.outputs)
    before = [
        Node(ops.Dequantize() if packed.quantization else ops.Cast(), (packed,), (tensor,))
        for packed, tensor in zip(inputs, graph.inputs, strict=True)
        if packed is not tensor
    ]
    after = [
        Node(ops.Quantize("driver") if packed.quantization else ops.Cast(), (tensor,), (packed,))
        for packed, tensor in zip(outputs, graph.outputs, strict=True)
        if packed is not tensor
    ]
    return Graph(inputs, outputs, (*before, *graph.nodes, *after), graph.source_ops)


def placements(name: str, described: Graph, metadata: Metadata | None, precision: str | None) -> list[Placement]:
    ports = () if metadata is None else (*metadata.inputs, *metadata.outputs)
    reason = None
    if any(map(_is_scaled, ports)):
        reason = f"its int8 scales are inside Marvell's closed code, so it computes in {precision or 'fp16'}"
    return [
        Placement(node, op, "mrvl", name, reason, "fp32" if precision == "fp32" else "fp16")
        for node, op in described.source_ops.items()
    ]


def _is_scaled(port: Port) -> bool:
    return np.dtype(port.qtype).kind in "iu"


def _packed(name: str, side: str, tensors: Sequence[Tensor], ports: Sequence[Port]) -> tuple[Tensor, ...]:
    """The tensors as a qbuffer holds them."""
    if [(tensor.size, "float32") for tensor in tensors] != [(port.size, port.dtype) for port in ports]:
        stated, described = ", ".join(map(spell, ports)), ", ".join(f"float32{list(t.shape)}" for t in tensors)
        raise Error(f"The binary of layer '{name}' has the {side} {stated}, and its description has {described}.")
    packed = []
    for tensor, port in zip(tensors, ports, strict=True):
        if _is_scaled(port) and not 0 < port.scale < math.inf:
            raise Error(f"The binary of layer '{name}' gives '{port.name}' the scale {port.scale}.")
        quantization = Quantization(port.scale) if _is_scaled(port) else None
        packed.append(
            tensor if tensor.dtype == port.qtype else Tensor(tensor.name, tensor.shape, port.qtype, quantization)
        )
    return tuple(packed)
