"""Names a graph's nodes, and finds an order in which those that matter can run."""

import collections
import graphlib
from collections.abc import Iterable, Iterator, Mapping

import onnx

from tvm_ext.errors import Error


def named_nodes(nodes: Iterable[onnx.NodeProto]) -> dict[str, onnx.NodeProto]:
    """An unnamed node is called by its type and position, and a repeated name gets a count."""
    nodes = list(nodes)
    given = {node.name for node in nodes}
    repeats: collections.Counter[str] = collections.Counter()
    named: dict[str, onnx.NodeProto] = {}
    for position, node in enumerate(nodes):
        name = stem = str(node.name or f"{node.op_type}_{position}")
        while name in named or (name != node.name and name in given):
            repeats[stem] += 1
            name = f"{stem}_{repeats[stem]}"
        named[name] = node
    return named


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """The values that a node reads, and those that its subgraphs read."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        if attribute.type == onnx.AttributeProto.GRAPH:
            graph = attribute.g
            own = {value.name for value in (*graph.input, *graph.initializer)}
            own.update(name for inner in graph.node for name in inner.output)
            read = [*(name for inner in graph.node for name in names_read(inner)), *(o.name for o in graph.output)]
            yield from (name for name in read if name not in own)


def running_order(nodes: Mapping[str, onnx.NodeProto], outputs: Iterable[str]) -> list[str]:
    """The nodes that the outputs depend on. The file's order is kept if it is valid, which converters often neglect."""
    producers = {value: name for name, node in nodes.items() for value in node.output if value}
    needs: dict[str, list[str]] = {}
    waiting = [producers[value] for value in outputs if value in producers]
    while waiting:
        if (name := waiting.pop()) not in needs:
            needs[name] = [producers[value] for value in names_read(nodes[name]) if value in producers]
            waiting += needs[name]
    positions = {name: position for position, name in enumerate(nodes) if name in needs}
    if all(positions[earlier] < positions[name] for name in needs for earlier in needs[name]):
        return list(positions)
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise Error(f"The model is damaged: node {error.args[1][0]!r} depends on its own result.") from None
