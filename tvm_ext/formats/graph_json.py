"""mod.json: the graph executor's nodes, and the tensors between them, which it calls entries."""

import dataclasses
import itertools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from tvm_ext.errors import Error
from tvm_ext.formats.dtypes import checked_size_bytes

NOP, COPY = "__nop", "__copy"
_BOOL_SPELLING = "uint1"


@dataclasses.dataclass(frozen=True)
class Entry:
    shape: tuple[int, ...]
    dtype: str
    storage_id: int
    """Entries that have the same one share memory."""

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclasses.dataclass(frozen=True)
class Node:
    name: str
    function: str | None
    """None for an input or a parameter. `NOP` does nothing, since its result shares its operand's storage."""
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    attrs: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """The attributes that the other fields do not stand for."""


@dataclasses.dataclass(frozen=True)
class ExecutorGraph:
    """Nodes in the order in which they run. Entries are numbered through the nodes' outputs."""

    nodes: Sequence[Node]
    entries: Sequence[Entry]
    outputs: Sequence[int]


_Reference = Annotated[list[int], msgspec.Meta(min_length=2, max_length=3)]
"""A node, one of its outputs, and a version that nothing uses."""


class _Node(msgspec.Struct, omit_defaults=True):
    op: Literal["null", "tvm_op"]
    name: str
    inputs: list[_Reference]
    attrs: dict[str, Any] = {}


class _Columns(msgspec.Struct):
    """Each is a tag, and a value for every entry."""

    dltype: tuple[str, list[str]]
    storage_id: tuple[str, list[Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]]]
    shape: tuple[str, list[tuple[int, ...]]]


class _Graph(msgspec.Struct):
    nodes: list[_Node]
    arg_nodes: list[int]
    heads: list[_Reference]
    attrs: _Columns
    node_row_ptr: list[int]


def read_graph(raw: bytes | memoryview) -> ExecutorGraph:
    try:
        text = str(raw, json.detect_encoding(bytes(raw[:4])))  # an editor may have added a BOM, or saved UTF-16
        stored = msgspec.json.decode(text, type=_Graph)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Error(f"mod.json is not a graph executor's graph: {error}.") from error
    entries, starts = _entries(stored.attrs), stored.node_row_ptr
    is_rising = all(start <= end for start, end in itertools.pairwise(starts))
    if len(starts) != len(stored.nodes) + 1 or (starts[0], starts[-1]) != (0, len(entries)) or not is_rising:
        raise Error(f"mod.json's node_row_ptr does not divide {len(entries)} entries among {len(stored.nodes)} nodes.")

    def entry(reference: list[int], user: str, nodes_before: int) -> int:
        node, output = reference[:2]
        if not 0 <= node < nodes_before or not 0 <= output < starts[node + 1] - starts[node]:
            raise Error(f"In mod.json, {user} points outside the graph before it: to output {output} of node {node}.")
        return starts[node] + output

    nodes = []
    for index, node in enumerate(stored.nodes):
        inputs = tuple(entry(reference, f"node {node.name!r}", index) for reference in node.inputs)
        nodes.append(_checked(_node(node, inputs, tuple(range(starts[index], starts[index + 1]))), entries))
    if sorted(stored.arg_nodes) != [index for index, node in enumerate(nodes) if node.function is None]:
        raise Error("mod.json's arg_nodes are not exactly its inputs and parameters.")
    outputs = tuple(entry(reference, "an output", len(nodes)) for reference in stored.heads)
    return ExecutorGraph(tuple(nodes), entries, outputs)


def write_graph(graph: ExecutorGraph) -> bytes:
    references = [[index, output, 0] for index, node in enumerate(graph.nodes) for output in range(len(node.outputs))]
    nodes = [
        _Node(
            "null" if node.function is None else "tvm_op", node.name, [references[e] for e in node.inputs], _attrs(node)
        )
        for node in graph.nodes
    ]
    columns = _Columns(
        ("list_str", [_BOOL_SPELLING if entry.dtype == "bool" else entry.dtype for entry in graph.entries]),
        ("list_int", [int(entry.storage_id) for entry in graph.entries]),
        ("list_shape", [tuple(map(int, entry.shape)) for entry in graph.entries]),
    )
    arguments = [index for index, node in enumerate(graph.nodes) if node.function is None]
    starts = list(itertools.accumulate((len(node.outputs) for node in graph.nodes), initial=0))
    return msgspec.json.encode(_Graph(nodes, arguments, [references[e] for e in graph.outputs], columns, starts))


def _entries(columns: _Columns) -> tuple[Entry, ...]:
    shapes, spellings, storage_ids = columns.shape[1], columns.dltype[1], columns.storage_id[1]
    if not len(shapes) == len(spellings) == len(storage_ids):
        raise Error(f"mod.json has {len(shapes)} shapes, {len(spellings)} types and {len(storage_ids)} storage ids.")
    dtypes = ["bool" if spelling == _BOOL_SPELLING else spelling for spelling in spellings]
    entries = tuple(map(Entry, shapes, dtypes, storage_ids))
    for index, entry in enumerate(entries):
        checked_size_bytes(f"Entry {index} of mod.json", entry.shape, entry.dtype)
    return entries


def _node(stored: _Node, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> Node:
    if stored.op == "null":
        return Node(stored.name, None, inputs, outputs)
    attrs = {key: str(value) for key, value in stored.attrs.items()}
    for key, found in (("num_inputs", len(inputs)), ("num_outputs", len(outputs))):
        if (declared := attrs.pop(key, str(found))) != str(found):
            raise Error(f"In mod.json, node {stored.name!r} declares {key} {declared[:20]} but has {found}.")
    if "func_name" not in attrs:
        raise Error(f"In mod.json, node {stored.name!r} names no function.")
    return Node(stored.name, attrs.pop("func_name"), inputs, outputs, attrs)


def _checked(node: Node, entries: Sequence[Entry]) -> Node:
    counts = (len(node.inputs), len(node.outputs))
    if node.function is None and counts != (0, 1):
        raise Error(f"In mod.json, the input {node.name!r} must have no operand and one entry.")
    if node.function in (NOP, COPY):
        if not node.inputs or counts[1] != 1:
            raise Error(f"In mod.json, the {node.function} node {node.name!r} must have an operand and one result.")
        source, result = entries[node.inputs[0]], entries[node.outputs[0]]
        if source.size_bytes != result.size_bytes:
            raise Error(f"In mod.json, the {node.function} node {node.name!r} changes the size of its operand.")
        if node.function == NOP and source.storage_id != result.storage_id:
            raise Error(f"In mod.json, the {NOP} node {node.name!r} does not share its operand's storage.")
    return node


def _attrs(node: Node) -> dict[str, str]:
    if node.function is None:
        return {}
    counts = {"num_inputs": str(len(node.inputs)), "num_outputs": str(len(node.outputs))}
    return {"func_name": node.function, **counts, "flatten_data": "0", **node.attrs}
