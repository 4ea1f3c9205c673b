"""What users see of a model's tensors and layers."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from hybrid.archive.layer_binary import Metadata, Port, offsets
from hybrid.graph import Graph, Tensor
from hybrid.graph.network import LayerKind


@dataclasses.dataclass(frozen=True)
class TensorInfo:
    """real = scale * (q - zero_point). Both are None for a tensor that is not quantized."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    scale: float | None = None
    zero_point: int | None = None
    qtype: str | None = None
    """For an MRVL layer's tensor, its type in the qbuffer, to which the scale and zero point then apply."""
    offset: int | None = None
    """For an MRVL layer's tensor, its first byte in the qbuffer."""


@dataclasses.dataclass(frozen=True)
class LayerInfo:
    name: str
    kind: LayerKind
    nodes: tuple[str, ...]
    """The source nodes whose work the layer does, where the archive records them."""
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    metadata: Metadata | None = dataclasses.field(repr=False)
    """Of an MRVL layer's binary."""
    graph: Graph | None = dataclasses.field(repr=False, compare=False)
    """None for a ready function in mod.so, and for closed code."""


def tensor_info(tensor: Tensor, name: str | None = None) -> TensorInfo:
    scaling = (tensor.quantization.scale, tensor.quantization.zero_point) if tensor.quantization else ()
    return TensorInfo(tensor.name if name is None else name, tensor.shape, tensor.dtype, *scaling)


def port_infos(ports: Sequence[Port]) -> tuple[TensorInfo, ...]:
    return tuple(
        TensorInfo(port.name, port.shape, port.dtype, port.scale, port.zero_point, port.qtype, offset)
        for port, offset in zip(ports, offsets(ports), strict=False)
    )


def spell(tensor: TensorInfo | Tensor | Port | np.ndarray) -> str:
    """Such as `float32[1, 10]`."""
    return f"{tensor.dtype}{list(tensor.shape)}"
