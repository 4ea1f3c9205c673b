"""A graph as bytes: the length of a MessagePack description, the description, then the constants, each aligned."""

import typing

import msgspec
import numpy as np

from hybrid.graph import operators
from hybrid.graph.structure import Graph, Node, Quantization, Tensor

_ALIGNMENT = 64
_OPERATORS = [c for c in vars(operators).values() if isinstance(c, type) and issubclass(c, operators.Operator)]
if typing.TYPE_CHECKING:
    _AnyOperator = operators.Operator
else:
    _AnyOperator = typing.Union[tuple(c for c in _OPERATORS if not c.__subclasses__())]  # noqa: UP007


class _Tensor(msgspec.Struct, omit_defaults=True):
    name: str
    shape: tuple[int, ...]
    dtype: str
    quantization: Quantization | None = None
    offset: int | None = None
    source_axes: tuple[int, ...] | None = None


class _Node(msgspec.Struct):
    op: _AnyOperator
    inputs: list[int]
    outputs: list[int]
    sources: tuple[str, ...]


class _Graph(msgspec.Struct):
    tensors: list[_Tensor]
    nodes: list[_Node]
    inputs: list[int]
    outputs: list[int]


def encode(graph: Graph) -> bytes:
    """The tensors and nodes of a graph. What describes a whole model (names, state) is the manifest's to keep."""
    used = (tensor for node in graph.nodes for tensor in (*node.inputs, *node.outputs))
    ids = {tensor: i for i, tensor in enumerate(dict.fromkeys((*graph.inputs, *used, *graph.outputs)))}
    tensors, chunks, size = [], [], 0
    for t in ids:
        tensors.append(
            _Tensor(t.name, t.shape, t.dtype, t.quantization, None if t.data is None else size, t.source_axes)
        )
        if t.data is not None:
            chunks += [t.data.tobytes(), bytes(-t.size_bytes % _ALIGNMENT)]
            size += t.size_bytes + len(chunks[-1])
    nodes = [_Node(n.op, [ids[t] for t in n.inputs], [ids[t] for t in n.outputs], n.sources) for n in graph.nodes]
    text = msgspec.msgpack.encode(
        _Graph(tensors, nodes, [ids[t] for t in graph.inputs], [ids[t] for t in graph.outputs])
    )
    return b"".join([len(text).to_bytes(8, "little"), text, bytes(-(8 + len(text)) % _ALIGNMENT), *chunks])


def decode(raw: bytes | memoryview) -> Graph:
    """The inverse of `encode`. Constants are views of `raw`."""
    view = memoryview(raw)
    end = 8 + int.from_bytes(view[:8], "little")
    stored = msgspec.msgpack.decode(view[8:end], type=_Graph)
    constants = view[end + -end % _ALIGNMENT :]
    tensors = [
        Tensor(
            t.name,
            t.shape,
            t.dtype,
            t.quantization,
            None if t.offset is None else np.ndarray(t.shape, t.dtype, constants, t.offset),
            t.source_axes,
        )
        for t in stored.tensors
    ]

    def pick(ids: list[int]) -> tuple[Tensor, ...]:
        return tuple(tensors[i] for i in ids)

    nodes = tuple(Node(n.op, pick(n.inputs), pick(n.outputs), n.sources) for n in stored.nodes)
    return Graph(pick(stored.inputs), pick(stored.outputs), nodes)
