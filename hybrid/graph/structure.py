"""Tensors, nodes and graphs. All are immutable and compare by identity; a pass builds new ones."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Literal

import msgspec
import numpy as np

from hybrid.graph.operators import Operator, Shape

Precision = Literal["int8", "fp16", "fp32"]


class Quantization(msgspec.Struct, frozen=True):
    """real = scale * (q - zero_point). A scale from a file is its float32 value, widened."""

    scale: float
    zero_point: int = 0
    channel_scales: tuple[float, ...] = ()
    """For weights only: one scale for each index of axis 0, in place of `scale`."""


@dataclasses.dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    """The source's name, if the source has this value. Names need not be unique."""
    shape: Shape
    dtype: str
    """NumPy's name. An operator computes floats in float32 and rounds to its result's type."""
    quantization: Quantization | None = None
    """Only on int8 and uint8."""
    data: np.ndarray | None = dataclasses.field(default=None, repr=False)
    """Set on a constant, which no node produces."""
    source_axes: tuple[int, ...] | None = None
    """The transposition that gives the source's tensor of this name, if the layouts differ."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")


def constant(data: np.ndarray, name: str = "", quantization: Quantization | None = None) -> Tensor:
    return Tensor(name, data.shape, data.dtype.name, quantization, data)


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    op: Operator
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    sources: tuple[str, ...] = ()
    """The source nodes whose work this does, the main one first. Empty for a node that we added."""

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def name(self) -> str:
        return self.sources[0] if self.sources else self.output.name

    @property
    def precision(self) -> Precision:
        """The precision of the result; plain integers count as fp32, which rounds nothing."""
        return "int8" if self.output.quantization else "fp16" if self.output.dtype == "float16" else "fp32"


@dataclasses.dataclass(frozen=True, eq=False)
class State:
    """A value carried from call to call: a trailing input, fed from the trailing output of the same position."""

    initial: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order in which they can run. An output may be an input, a constant or another output."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    source_ops: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Every source node's unique name and its operator type, in source order. One that no node lists was folded."""
    output_names: tuple[str, ...] = ()
    """The source's names for the outputs, which passes keep when they replace the tensors."""
    state: tuple[State, ...] = ()

    def consumers(self) -> dict[Tensor, list[Node]]:
        """The nodes that read each tensor, once for each time that they list it."""
        readers: dict[Tensor, list[Node]] = {}
        for node in self.nodes:
            for tensor in node.inputs:
                readers.setdefault(tensor, []).append(node)
        return readers

    def producers(self) -> dict[Tensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}
