"""Where the tensors between layers, and the qbuffers, lie in a context's memory."""

import bisect
import collections
import dataclasses
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hybrid.accelerator.device import Buffer
from hybrid.archive.contents import OpaqueLayer
from hybrid.archive.layer_binary import offsets, ports
from hybrid.graph import Tensor
from hybrid.graph.network import Layer, Network
from tvm_ext.formats.graph_json import NOP
from tvm_ext.native.memory import ALIGNMENT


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
    """The inputs or the outputs of an MRVL layer, with the step at which they are converted."""

    tensors: tuple[Tensor, ...]
    packed: tuple[Tensor, ...]
    qbuffer: Buffer
    step: int


def plan_layout(network: Network, qbuffers: Mapping[str, tuple[Buffer, Buffer]], *, coincide: bool) -> Layout:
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
    return Layout(places, *_pack(_lifetimes(network, sides, places)))


def _steps(position: int, layer: Layer) -> tuple[int, int]:
    """When a layer reads its inputs and writes its outputs. An MRVL layer's inference comes between the two."""
    return (3 * position, 3 * position + 2) if layer.kind == "mrvl" else (3 * position, 3 * position)


def _sides(network: Network, qbuffers: Mapping[str, tuple[Buffer, Buffer]]) -> Iterator[_Side]:
    for position, layer in enumerate(network.layers):
        if layer.kind == "mrvl":
            outer, inner = (layer.inputs, layer.outputs), (layer.graph.inputs, layer.graph.outputs)
            yield from map(_Side, outer, inner, qbuffers[layer.name], _steps(position, layer))


def _packed_places(side: _Side, alignment: int) -> Iterator[tuple[Tensor, Place]]:
    """The tensors that could lie in a qbuffer of several. A qbuffer of one moves to its tensor instead."""
    if len(side.tensors) > 1:
        starts = offsets(ports(side.tensors, side.packed))
        for tensor, packed, start in zip(side.tensors, side.packed, starts, strict=False):
            if tensor.dtype == packed.dtype and not start % alignment:
                yield tensor, Place(side.qbuffer, start)


def _lifetimes(
    network: Network, sides: list[_Side], places: Mapping[Tensor | Buffer, Place]
) -> dict[Buffer, tuple[int, int]]:
    """The first and the last step that needs each home."""
    uses: list[tuple[Tensor | Buffer, int]] = [(tensor, -1) for tensor in network.inputs]
    uses += [(tensor, 3 * len(network.layers)) for tensor in network.outputs]
    for position, layer in enumerate(network.layers):
        reading, writing = _steps(position, layer)
        uses += [(tensor, reading) for tensor in layer.inputs] + [(tensor, writing) for tensor in layer.outputs]
    for side in sides:
        inference = side.step // 3 * 3 + 1
        uses += [(side.qbuffer, side.step), (side.qbuffer, inference)]
    lifetimes: dict[Buffer, tuple[int, int]] = {}
    for user, step in uses:
        if isinstance(home := places[user].home, Buffer):
            first, last = lifetimes.get(home, (step, step))
            lifetimes[home] = min(first, step), max(last, step)
    return lifetimes


def _pack(lifetimes: Mapping[Buffer, tuple[int, int]]) -> tuple[dict[Buffer, int], int]:
    """Give each buffer, as it comes to life, the lowest gap that holds it."""
    starts: dict[Buffer, int] = {}
    live: list[tuple[int, int]] = []
    dying = collections.defaultdict(list)
    size_bytes, step = 0, -1
    for buffer, (first, last) in sorted(lifetimes.items(), key=lambda item: (item[1][0], -item[0].size_bytes)):
        for past in range(step, first):
            for span in dying.pop(past, ()):
                live.remove(span)
        step, start = first, 0
        # Even an empty buffer takes a byte, so that two live buffers never have one address.
        needed = max(buffer.size_bytes, 1)
        for taken, end in live:
            if start + needed <= taken:
                break
            start = end + -end % buffer.alignment
        starts[buffer], span = start, (start, start + needed)
        bisect.insort(live, span)
        dying[last].append(span)
        size_bytes = max(size_bytes, start + needed)
    return starts, size_bytes
