"""The walk that passes share: rebuild a graph node by node, folding constants, and drop what is no longer read.

A rule looks back from a node at the producers of its operands, and emits what replaces it. It never removes those
producers: they go if nothing else reads them. So no rule can break a graph by overlooking a reader.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence

from hybrid.graph import Graph, Node, Tensor, ops
from hybrid.importers.builder import Builder


class Rewriter(Builder):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._uses = collections.Counter([*(t for node in graph.nodes for t in node.inputs), *graph.outputs])
        self._producers: dict[Tensor, Node] = {}
        self._substitutes: dict[Tensor, Tensor] = {}

    def add(self, node: Node) -> tuple[Tensor, ...]:
        results = super().add(node)
        self._producers.update(dict.fromkeys(node.outputs, node))
        return results

    def keep(self, node: Node) -> None:
        self.nodes.append(node)
        for tensor in node.outputs:
            self._producers[tensor] = node

    def producer(self, tensor: Tensor) -> Node | None:
        return self._producers.get(tensor)

    def sole_producer(self, tensor: Tensor) -> Node | None:
        """The producer of a tensor that is read just once, and so can be merged into its reader."""
        return self._producers.get(tensor) if self._uses[tensor] <= 1 else None

    def replace(self, node: Node, op: ops.Operator, inputs: Sequence[Tensor], merged: Iterable[Node] = ()) -> Tensor:
        """Gives a node's result from another operator, which also does the work of `merged`, the main one first."""
        return self.add(Node(op, tuple(inputs), node.outputs, sources_of([*merged, node])))[0]

    def current(self, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(map(self._substitutes.get, tensors, tensors))

    def substitute(self, old: Tensor, new: Tensor) -> None:
        if new is not old:
            self._substitutes[old] = new
            self._uses[new] = max(self._uses[new] - 1, 0) + self._uses[old]


Rule = Callable[[Rewriter, Node], Tensor | None]
"""Returns the tensor that stands for a node's one result, or None to keep the node."""


def rewrite(graph: Graph, rule: Rule) -> Graph:
    edit = Rewriter(graph)
    for node in graph.nodes:
        if (inputs := edit.current(node.inputs)) != node.inputs:
            node = Node(node.op, inputs, node.outputs, node.sources)
        edit.sources = node.sources
        if 0 in node.output.shape or all(tensor.data is not None for tensor in inputs):
            for old, new in zip(node.outputs, edit.add(node), strict=True):
                edit.substitute(old, new)
        elif len(node.outputs) == 1 and (result := rule(edit, node)):
            edit.substitute(node.output, result)
        else:
            edit.keep(node)
    return with_nodes(graph, edit.nodes, edit.current(graph.outputs))


def graph_pass(rule: Rule) -> Callable[[Graph], Graph]:
    """Makes a pass of a rule that keeps no state."""
    return functools.wraps(rule)(functools.partial(rewrite, rule=rule))


def with_nodes(graph: Graph, nodes: Sequence[Node], outputs: Sequence[Tensor]) -> Graph:
    """The graph with these outputs, and with those of the nodes that they need."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    names = graph.output_names or tuple(tensor.name for tensor in graph.outputs)
    return dataclasses.replace(graph, nodes=tuple(reversed(kept)), outputs=tuple(outputs), output_names=names)


def sources_of(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for node in nodes for name in node.sources))
