"""Replaces each 8-bit function of one 8-bit tensor by a table, however many nodes spell it out."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from hybrid.graph import Graph, Node, Tensor, constant, ops
from hybrid.graph.byte_functions import BYTES, ByteFunction, function_of


def tabulate(graph: Graph) -> Graph:
    """Nodes that are left without a reader are dropped too."""
    functions: dict[Tensor, ByteFunction] = {}
    nodes = []
    for node in map(_wide_table_as_gather, graph.nodes):
        if function := function_of(node, functions):
            functions[node.output], root = function, function.root
            if node.output.dtype in BYTES and not _only_clamps(node, root):
                sources = tuple(dict.fromkeys(name for step in function.nodes for name in step.sources))
                node = Node(ops.Table(), (root, constant(function.values)), node.outputs, sources)
        nodes.append(node)
    return dataclasses.replace(graph, nodes=_leading_to(graph.outputs, nodes))


def _only_clamps(node: Node, root: Tensor) -> bool:
    """That is cheaper than a table, and further nodes can join it."""
    is_clip_of_root = isinstance(node.op, ops.Clip) and node.inputs[0] is root
    return is_clip_of_root and node.output.quantization == root.quantization


def _leading_to(outputs: Sequence[Tensor], nodes: Sequence[Node]) -> tuple[Node, ...]:
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return tuple(reversed(kept))


def _wide_table_as_gather(node: Node) -> Node:
    """A table of anything but bytes is a gather, in which negative codes count from the end."""
    if not isinstance(node.op, ops.Table) or node.output.dtype in BYTES:
        return node
    codes, table = node.inputs
    entries = constant(np.roll(np.asarray(table.data), np.iinfo(codes.dtype).min))
    return Node(ops.Gather(0), (entries, codes), node.outputs, node.sources)
