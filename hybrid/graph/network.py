"""A graph cut into layers: what the compiler makes, an archive holds and the runtime runs."""

import dataclasses
from typing import Literal

import msgspec

from hybrid.graph.structure import Graph, Precision, State, Tensor

LayerKind = Literal["mrvl", "llvm"]


@dataclasses.dataclass(frozen=True, eq=False)
class Layer:
    """A largest region on one side, and one node of the executor's graph."""

    name: str
    kind: LayerKind
    graph: Graph
    """The layer's program. For an MRVL layer, its inputs and outputs have the types that the qbuffers hold."""
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    """The executor's tensors, never constants. Where one's type differs from the program's, the driver converts."""


class Placement(msgspec.Struct, frozen=True):
    """Where a source node went, and why."""

    node: str
    op: str
    kind: Literal["mrvl", "llvm", "folded"]
    layer: str | None = None
    reason: str | None = None
    """Set for every host node, and for any other that did not get the precision that was asked for."""
    precision: Precision | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Network:
    """Layers in an order in which they can run. Each output is an input or a layer's output, and may repeat."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    output_names: tuple[str, ...]
    layers: tuple[Layer, ...]
    placements: tuple[Placement, ...]
    state: tuple[State, ...] = ()
    tiles: int = 8
    rules: str = "marvell"
    source: Graph | None = None
    """The model as it was imported, which `compare` measures against. An archive does not hold it."""
