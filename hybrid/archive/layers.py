"""The nodes of an executor's graph as layers: programs of ours, Marvell's layers, and functions of mod.so."""

import binascii
import dataclasses
import errno
from collections.abc import Mapping, Sequence

import numpy as np
import pybase64

from hybrid.archive import layer_binary
from hybrid.archive.contents import OpaqueLayer
from hybrid.archive.driver_error import DriverError
from hybrid.archive.layer_binary import LayerBinary
from hybrid.archive.manifest import Manifest
from hybrid.archive.records import spell
from hybrid.graph import Graph, Tensor
from hybrid.graph.network import Layer, Placement
from hybrid.graph.serialization import decode, encode
from tvm_ext.errors import Error
from tvm_ext.formats.blob import MrvlModule
from tvm_ext.formats.graph_json import COPY, NOP, ExecutorGraph, Node
from tvm_ext.formats.library import LibraryFile

Tensors = tuple[Tensor, ...]


class LayerReader:
    """What contradicts itself raises an `Error`. What is sound but cannot run here is noted in `refusals`."""

    def __init__(
        self,
        library: LibraryFile,
        graph: ExecutorGraph,
        tensors: Sequence[Tensor],
        params: Mapping[str, np.ndarray],
        manifest: Manifest | None,
        precision: str | None,
    ) -> None:
        self._library = library
        self._graph = graph
        self._tensors = tensors
        self._constants = {**library.blob.constants, **params}
        self._portable = {} if manifest is None else manifest.programs
        self._precision = precision
        self._modules = {module.symbol: module for module in library.blob.layers}
        self.programs: dict[str, bytes | memoryview] = {}
        self.binaries: dict[str, LayerBinary] = {}
        self.placements: list[Placement] = []
        self.refusals: list[str] = []
        self.all_portable = True
        """Whether every layer is a program of ours, so that mod.so is needed no more."""
        if kind := library.blob.unknown_kind:
            self.refusals.append(f"mod.so holds a module of the kind '{kind}', which cannot run here.")

    @property
    def tiles(self) -> int:
        return max((binary.metadata.tiles for binary in self.binaries.values()), default=8)

    def read_all(self) -> tuple[Layer, ...]:
        layers = tuple(self._layer(node, node.function) for node in self._graph.nodes if node.function is not None)
        # The driver needs metadata for every layer, so ours stands in for each placeholder.
        lacking = [layer for layer in layers if layer.name in self.programs and layer.name not in self.binaries]
        for name, raw in layer_binary.write_all(lacking, self.tiles).items():
            self.binaries[name] = layer_binary.read(raw)
        return layers

    @staticmethod
    def closed(binary: LayerBinary) -> OpaqueLayer:
        """A bare binary of Marvell's, of which only the metadata can be read."""
        metadata = binary.metadata
        inputs, outputs = (
            tuple(Tensor(port.name, port.shape, port.dtype) for port in side)
            for side in (metadata.inputs, metadata.outputs)
        )
        return OpaqueLayer.of(metadata.name, "mrvl", inputs, outputs, metadata.name)

    def _layer(self, node: Node, symbol: str) -> Layer:
        inputs, outputs = (tuple(self._tensors[entry] for entry in side) for side in (node.inputs, node.outputs))
        if symbol in self.programs:
            raise Error(f"The graph runs layer '{symbol}' twice.")
        if symbol in self._modules:
            return self._accelerated(self._modules[symbol], inputs, outputs)
        if symbol not in self._library.symbols and symbol not in (NOP, COPY):
            if not self._library.blob.unknown_kind:
                raise Error(f"mod.so has no function '{symbol}', which layer '{node.name}' calls.")
            if node.attrs.get("Compiler", "").lower() == "mrvl":
                return OpaqueLayer.of(symbol, "mrvl", inputs, outputs, symbol)
        elif symbol in self._portable:
            self.programs[symbol] = self._portable[symbol].checked(f"layer '{symbol}'")
            graph = decode(self.programs[symbol])
            _check_agreement(symbol, graph, inputs, outputs)
            return Layer(symbol, "llvm", graph, inputs, outputs)
        self.all_portable = False
        self.placements.append(Placement(node.name, symbol, "llvm", node.name, "the archive holds it as host code"))
        return OpaqueLayer.of(node.name, "llvm", inputs, outputs, symbol, node.attrs.get("flatten_data") == "1")

    def _accelerated(self, module: MrvlModule, inputs: Tensors, outputs: Tensors) -> Layer:
        name, binary = module.symbol, _binary(module)
        if binary is not None:
            self.binaries[name] = binary
            if binary.layer is not None:
                _check_agreement(name, binary.layer, inputs, outputs)
                self.programs[name] = binary.program
                return dataclasses.replace(binary.layer, name=name, inputs=inputs, outputs=outputs)
        return self._described(module, binary, inputs, outputs)

    def _described(self, module: MrvlModule, binary: LayerBinary | None, inputs: Tensors, outputs: Tensors) -> Layer:
        from hybrid.archive import marvell

        name, metadata = module.symbol, None if binary is None else binary.metadata
        self.all_portable = False
        try:
            described = marvell.import_layer(name, module.nodes_json, self._constants)
        except Error as error:
            self.refusals.append(str(error))
            return OpaqueLayer.of(name, "mrvl", inputs, outputs, name)
        _check_agreement(name, described, inputs, outputs)
        graph = marvell.program(name, described, metadata, self._precision)
        self.programs[name] = encode(graph)
        self.placements += marvell.placements(name, described, metadata, self._precision)
        return Layer(name, "mrvl", graph, inputs, outputs)


def _binary(module: MrvlModule) -> LayerBinary | None:
    """None for a placeholder."""
    try:
        raw = pybase64.b64decode(module.binary_base64)
        return layer_binary.read(raw) if layer_binary.has_magic(raw) else None
    except binascii.Error as error:
        raise DriverError(errno.EINVAL, f"The binary of layer '{module.symbol}' is not base64: {error}.") from error
    except DriverError as error:
        raise DriverError(error.errno, f"Layer '{module.symbol}': {error}") from error


def _check_agreement(name: str, program: Graph | Layer, inputs: Tensors, outputs: Tensors) -> None:
    for side, own, given in ("inputs", program.inputs, inputs), ("outputs", program.outputs, outputs):
        if [(t.shape, t.dtype) for t in own] != [(t.shape, t.dtype) for t in given]:
            has, gets = (", ".join(map(spell, tensors)) or "none" for tensors in (own, given))
            raise Error(f"Layer '{name}' has the {side} {has}, and mod.json gives it {gets}.")
