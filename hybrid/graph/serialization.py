"""A graph as bytes: the length of a MessagePack description, the description, then the constants, each aligned."""

import math
import typing

import msgspec
import numpy as np

from hybrid.graph import limits, operators, validation
from hybrid.graph.structure import Graph, Node, Quantization, Tensor
from tvm_ext.errors import Error
from tvm_ext.sizes import round_up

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
    """The inverse of `encode`. Constants are views of `raw`. What is not a valid graph raises an `Error`."""
    try:
        graph = _parse(memoryview(raw))
        validation.check(graph)
    except (Error, msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Error(f"A layer's program is damaged: {error}") from error
    return graph


def _parse(view: memoryview) -> Graph:
    end = 8 + int.from_bytes(view[:8], "little")
    if end > len(view):
        raise Error("it is cut short.")
    stored = msgspec.msgpack.decode(view[8:end], type=_Graph)
    limits.check_node_count(len(stored.nodes))
    constants = view[round_up(end, _ALIGNMENT) :]
    tensors = [
        Tensor(t.name, t.shape, t.dtype, t.quantization, _data(t, constants), t.source_axes) for t in stored.tensors
    ]
    # Constants that overlap would let a small file unpack into any number of packed weights.
    if sum(tensor.size_bytes for tensor in tensors if tensor.data is not None) > len(constants):
        raise Error("its constants overlap.")

    def pick(ids: list[int]) -> tuple[Tensor, ...]:
        if not all(0 <= i < len(tensors) for i in ids):
            raise Error("it refers to a tensor that it lacks.")
        return tuple(tensors[i] for i in ids)

    nodes = tuple(Node(n.op, pick(n.inputs), pick(n.outputs), n.sources) for n in stored.nodes)
    return Graph(pick(stored.inputs), pick(stored.outputs), nodes)


def _data(tensor: _Tensor, constants: memoryview) -> np.ndarray | None:
    if tensor.offset is None:
        return None
    validation.check_type(tensor.name, tensor.shape, tensor.dtype)
    size_bytes = math.prod(tensor.shape) * np.dtype(tensor.dtype).itemsize
    if tensor.offset % _ALIGNMENT or not 0 <= tensor.offset <= len(constants) - size_bytes:
        raise Error(f"the values of {tensor.name!r} lie outside it.")
    return np.frombuffer(constants[tensor.offset : tensor.offset + size_bytes], tensor.dtype).reshape(tensor.shape)
