"""A checked model, as read from an archive or made by the compiler. Nothing in it has been run."""

import dataclasses
import functools
from collections.abc import Mapping

from hybrid.archive import layer_binary
from hybrid.archive.layer_binary import LayerBinary
from hybrid.archive.records import LayerInfo, TensorInfo, port_infos, spell, tensor_info
from hybrid.graph import Graph, Tensor
from hybrid.graph.network import Layer, LayerKind, Network, Placement
from hybrid.graph.serialization import decode, encode


@dataclasses.dataclass(frozen=True, eq=False)
class OpaqueLayer(Layer):
    """A ready function of mod.so, or Marvell's closed code. Its graph has no nodes, and its inputs may be constants."""

    symbol: str
    flat: bool = False
    """Whether the function takes each tensor with rank 1."""

    @classmethod
    def of(
        cls,
        name: str,
        kind: LayerKind,
        inputs: tuple[Tensor, ...],
        outputs: tuple[Tensor, ...],
        symbol: str,
        flat: bool = False,
    ) -> "OpaqueLayer":
        return cls(name, kind, Graph(inputs, outputs, ()), inputs, outputs, symbol, flat)

    def shape_of(self, tensor: Tensor) -> tuple[int, ...]:
        """As the function expects it."""
        return (tensor.size,) if self.flat else tensor.shape


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Contents:
    """What `hybrid.inspect` returns, and what an executor is made from."""

    network: Network
    programs: Mapping[str, bytes | memoryview]
    """The encoded graph of each layer that is not opaque, by the layer's name."""
    binaries: Mapping[str, LayerBinary]
    machine: str | None = None
    """What mod.so is built for, if there is one."""
    member_sizes: Mapping[str, int] = dataclasses.field(default_factory=dict)
    refusal: str | None = None
    """Why the model cannot run on any machine."""
    bare: bool = False
    """Whether the source was one layer binary."""
    members: Mapping[str, bytes] = dataclasses.field(default_factory=dict)
    """Kept only if another compiler wrote the archive, since we could not write it again."""
    symbols: frozenset[str] = frozenset()
    """What mod.so exports."""
    precision: str | None = None
    """What was asked for Marvell's layers."""

    @classmethod
    def of(cls, network: Network) -> "Contents":
        """A compiled network. Its weights become views of the encoded layers, as they are after loading."""
        written = layer_binary.write_all(network.layers, network.tiles)
        binaries = {name: layer_binary.read(raw) for name, raw in written.items()}
        programs = {
            layer.name: binaries[layer.name].program if layer.kind == "mrvl" else encode(layer.graph)
            for layer in network.layers
        }
        layers = tuple(dataclasses.replace(layer, graph=decode(programs[layer.name])) for layer in network.layers)
        return cls(dataclasses.replace(network, layers=layers), programs, binaries)

    @functools.cached_property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return tuple(map(tensor_info, self._without_state(self.network.inputs)))

    @functools.cached_property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return tuple(map(tensor_info, self._without_state(self.network.outputs), self.network.output_names))

    @functools.cached_property
    def layers(self) -> tuple[LayerInfo, ...]:
        return tuple(map(self.describe, self.network.layers))

    @property
    def placements(self) -> tuple[Placement, ...]:
        return self.network.placements

    @property
    def tiles(self) -> int:
        return self.network.tiles

    @property
    def rules(self) -> str | None:
        return self.network.rules or None

    def describe(self, layer: Layer) -> LayerInfo:
        graph = None if isinstance(layer, OpaqueLayer) else layer.graph
        binary = self.binaries.get(layer.name) if layer.kind == "mrvl" else None
        if graph is not None and layer.kind == "mrvl":
            inputs = port_infos(layer_binary.ports(layer.inputs, graph.inputs))
            outputs = port_infos(layer_binary.ports(layer.outputs, graph.outputs))
        elif binary is not None:
            inputs, outputs = port_infos(binary.metadata.inputs), port_infos(binary.metadata.outputs)
        else:
            inputs = tuple(tensor_info(tensor) for tensor in layer.inputs if tensor.data is None)
            outputs = tuple(map(tensor_info, layer.outputs))
        nodes = tuple(dict.fromkeys(source for node in layer.graph.nodes for source in node.sources))
        return LayerInfo(layer.name, layer.kind, nodes, inputs, outputs, binary.metadata if binary else None, graph)

    def summary(self) -> str:
        """Such as `x: float32[1, 4] -> y: float32[1, 2], 1 MRVL and 1 LLVM layers`."""
        inputs, outputs = (", ".join(f"{t.name}: {spell(t)}" for t in side) for side in (self.inputs, self.outputs))
        kinds = [layer.kind for layer in self.network.layers]
        return f"{inputs} -> {outputs}, {kinds.count('mrvl')} MRVL and {kinds.count('llvm')} LLVM layers"

    def __repr__(self) -> str:
        return f"<Contents {self.summary()}>"

    def _without_state(self, tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tensors[: len(tensors) - len(self.network.state)]
