"""What all contexts of a model share: its code, its weights and its place on the device."""

import contextlib
import dataclasses
from collections.abc import Mapping
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from hybrid.accelerator.boundary import Boundary, Direction, conversion_graphs
from hybrid.accelerator.conversion import Rounding
from hybrid.accelerator.device import Buffer, CallbackTable
from hybrid.accelerator.loaded_layer import LoadedLayer
from hybrid.archive.container import LIBRARY
from hybrid.archive.contents import Contents, OpaqueLayer
from hybrid.archive.driver_error import DriverError
from hybrid.archive.layer_binary import Port, ports
from hybrid.archive.layer_metadata import MLIP
from hybrid.graph import Tensor
from hybrid.graph.network import Layer
from hybrid.lowering.programs import Program, load_programs
from tvm_ext.cpus import Cpu
from tvm_ext.formats.graph_json import COPY, NOP, Entry
from tvm_ext.native.memory import aligned
from tvm_ext.sizes import ALIGNMENT, round_up

if TYPE_CHECKING:
    from tvm_ext.native.legacy import LegacyLibrary

_DIRECTIONS: tuple[Direction, Direction] = ("quantize", "dequantize")


@dataclasses.dataclass(frozen=True)
class Blueprint:
    contents: Contents
    programs: Mapping[str, Program]
    """Of each layer that is not opaque."""
    loaded: Mapping[str, LoadedLayer]
    qbuffers: Mapping[str, tuple[Buffer, Buffer]]
    scratch: Buffer
    """Layers run in turn, so their programs share it."""
    library: "LegacyLibrary | None"
    constants: Mapping[Tensor, np.ndarray]
    """The library's parameters, aligned."""


def open_blueprint(
    contents: Contents, callbacks: CallbackTable, cpu: Cpu, threads: int, undo: contextlib.ExitStack
) -> Blueprint:
    """Load a model as TVM's Marvell runtime does. `undo` is given the calls that unload it."""
    accelerated = [layer for layer in contents.network.layers if layer.kind == "mrvl"]
    indices, qbuffers = {}, {}
    for layer in accelerated:
        indices[layer.name] = callbacks.glow_layer_load(layer.name, contents.binaries[layer.name])
        undo.callback(callbacks.glow_layer_unload, layer.name)
        qbuffers[layer.name] = callbacks.io_alloc(layer.name)
        undo.callback(callbacks.io_free, layer.name)
    library = _open_library(contents)

    sides = {layer.name: _sides(contents, layer) for layer in accelerated}
    programs, conversions = _build(contents, [side for pair in sides.values() for side in pair], cpu)
    loaded = {}
    for layer in accelerated:
        inputs, outputs = (side.boundary(conversions) for side in sides[layer.name])
        described = vars(contents.describe(layer))
        loaded[layer.name] = LoadedLayer(**described, index=indices[layer.name], boundaries=(inputs, outputs))

    needs = [program.memory_bytes(threads) for program in (*programs.values(), *conversions.values())]
    scratch = callbacks.malloc("scratch", max(needs, default=0), ALIGNMENT)
    undo.callback(callbacks.free, "scratch")
    return Blueprint(contents, programs, loaded, qbuffers, scratch, library, _constants(contents))


@dataclasses.dataclass(frozen=True)
class _Side:
    """A boundary whose conversions are still to be built."""

    layer_name: str
    direction: Direction
    ports: tuple[Port, ...]
    graphs: list[bytes | None]

    def boundary(self, conversions: Mapping[bytes, Program]) -> Boundary:
        programs = tuple(conversions[graph] if graph else None for graph in self.graphs)
        return Boundary(self.layer_name, self.direction, self.ports, programs)


def _sides(contents: Contents, layer: Layer) -> list[_Side]:
    rounding: Rounding = "driver" if contents.binaries[layer.name].metadata.architecture == MLIP else "driver_full"
    both = ports(layer.inputs, layer.graph.inputs), ports(layer.outputs, layer.graph.outputs)
    try:
        return [
            _Side(layer.name, direction, side, conversion_graphs(direction, side, rounding))
            for direction, side in zip(_DIRECTIONS, both, strict=True)
        ]
    except DriverError as error:
        raise DriverError(error.errno, f"Layer '{layer.name}': {error}") from error


def _build(contents: Contents, sides: list[_Side], cpu: Cpu) -> tuple[dict[str, Program], dict[bytes, Program]]:
    """The layers' programs by name, and the conversions by graph. One build lets them all share kernels."""
    graphs = list(dict.fromkeys(graph for side in sides for graph in side.graphs if graph))
    built = iter(load_programs([*contents.programs.values(), *graphs], cpu))
    return {name: next(built) for name in contents.programs}, {graph: next(built) for graph in graphs}


def _open_library(contents: Contents) -> "LegacyLibrary | None":
    calls = [
        (layer.symbol, [Entry(layer.shape_of(tensor), tensor.dtype, 0) for tensor in (*layer.inputs, *layer.outputs)])
        for layer in contents.network.layers
        if isinstance(layer, OpaqueLayer) and layer.symbol not in (NOP, COPY)
    ]
    if not calls:
        return None
    from tvm_ext.native.legacy import open_library

    return open_library(contents.members[LIBRARY], calls)


def _constants(contents: Contents) -> dict[Tensor, np.ndarray]:
    network = contents.network
    used = (*(tensor for layer in network.layers for tensor in layer.inputs), *network.outputs)
    sizes = {tensor: round_up(tensor.size_bytes, ALIGNMENT) for tensor in used if tensor.data is not None}
    block = aligned(sum(sizes.values()))
    constants = {
        tensor: block[start:] for tensor, start in zip(sizes, accumulate(sizes.values(), initial=0), strict=False)
    }
    for tensor, room in constants.items():
        np.ndarray(tensor.shape, tensor.dtype, room)[...] = tensor.data
    return constants
