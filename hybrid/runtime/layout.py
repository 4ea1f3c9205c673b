"""Where the tensors between layers, and the qbuffers, lie in a context's memory."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hybrid.accelerator.device import Buffer
from hybrid.archive.contents import OpaqueLayer
from hybrid.archive.layer_binary import offsets, ports
from hybrid.graph import Tensor
from hybrid.graph.allocation import plan_offsets
from hybrid.graph.network import Network
from tvm_ext.formats.graph_json import NOP
from tvm_ext.sizes import ALIGNMENT

Qbuffers = Mapping[str, tuple[Buffer, Buffer]]
"""Each MRVL layer's packed inputs and outputs."""


class Place(NamedTuple):
    home: Buffer | Tensor
    """A tensor here is a constant, which all contexts share."""
    offset_bytes: int = 0


@dataclasses.dataclass(frozen=True)
class Layout:
    places: Mapping[Tensor | Buffer, Place]
    """Of each tensor and each qbuffer."""
    offsets: Mapping[Buffer, int]
    """Of each home, in a block that is aligned for all of them. Homes that are never live together may overlap."""
    size_bytes: int


class _Side(NamedTuple):
    """The inputs or the outputs of an MRVL layer."""

    tensors: tuple[Tensor, ...]
    packed: tuple[Tensor, ...]
    qbuffer: Buffer


def plan_layout(network: Network, qbuffers: Qbuffers, *, coincide: bool) -> Layout:
    """If `coincide`, a tensor that a boundary would only copy lies in its qbuffer, where that can be arranged."""
    sides = list(_sides(network, qbuffers))
    operands = {
        layer.outputs[0]: layer.inputs[0]
        for layer in network.layers
        if isinstance(layer, OpaqueLayer) and layer.symbol == NOP
    }
    places: dict[Tensor | Buffer, Place] = {tensor: Place(Buffer(tensor.size_bytes)) for tensor in network.inputs}
    if coincide:
        # The functions of a legacy library assume alignment without checking it.
        alignment = ALIGNMENT if any(isinstance(layer, OpaqueLayer) for layer in network.layers) else 1
        for side in sides:
            for tensor, place in _packed_places(side, alignment):
                places.setdefault(tensor, place)
    for tensor in (*(t for layer in network.layers for t in (*layer.inputs, *layer.outputs)), *network.outputs):
        if tensor in operands:
            places[tensor] = places[operands[tensor]]
        elif tensor.data is not None:
            places[tensor] = Place(tensor)
        elif tensor not in places:
            places[tensor] = Place(Buffer(tensor.size_bytes))
    for side in sides:
        whole = coincide and len(side.tensors) == 1 and side.tensors[0].dtype == side.packed[0].dtype
        places[side.qbuffer] = places[side.tensors[0]] if whole else Place(side.qbuffer)
    uses = [
        [home for user in users if isinstance(home := places[user].home, Buffer)] for users in _uses(network, qbuffers)
    ]
    return Layout(places, *plan_offsets(uses, max((home.alignment for homes in uses for home in homes), default=1)))


def _sides(network: Network, qbuffers: Qbuffers) -> Iterator[_Side]:
    for layer in network.layers:
        if layer.kind == "mrvl":
            outer, inner = (layer.inputs, layer.outputs), (layer.graph.inputs, layer.graph.outputs)
            yield from map(_Side, outer, inner, qbuffers[layer.name])


def _packed_places(side: _Side, alignment: int) -> Iterator[tuple[Tensor, Place]]:
    """The tensors that could lie in a qbuffer of several. A qbuffer of one moves to its tensor instead."""
    if len(side.tensors) > 1:
        starts = offsets(ports(side.tensors, side.packed))
        for tensor, packed, start in zip(side.tensors, side.packed, starts, strict=False):
            if tensor.dtype == packed.dtype and not start % alignment:
                yield tensor, Place(side.qbuffer, start)


def _uses(network: Network, qbuffers: Qbuffers) -> Iterator[tuple[Tensor | Buffer, ...]]:
    """What each step of a run touches."""
    yield network.inputs
    for layer in network.layers:
        if layer.kind == "mrvl":
            packed_inputs, packed_outputs = qbuffers[layer.name]
            yield (*layer.inputs, packed_inputs)
            yield (packed_inputs, packed_outputs)
            yield (packed_outputs, *layer.outputs)
        else:
            yield (*layer.inputs, *layer.outputs)
    yield network.outputs
