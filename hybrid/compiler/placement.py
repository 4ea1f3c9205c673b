"""Decides which nodes the accelerator runs, and why each of the others stays on the host."""

import dataclasses
from collections.abc import Collection, Mapping

from hybrid.compiler.links import Links
from hybrid.compiler.options import Options
from hybrid.compiler.prepared import Prepared, unfused
from hybrid.compiler.regions import find_regions
from hybrid.compiler.rules import HEAVY, RuleSet
from hybrid.graph import Graph, Node, Tensor, ops

HOST_TARGET = "the target is llvm"
PINNED = "the host option names it"
NO_HEAVY_WORK = "a region must hold a convolution or a matrix product, found none"
FOREIGN_CONCAT = "a concat must take all its operands from its own region, found one from outside at {}"
CROSSES_AS_INT8 = "a quantized model crosses the boundary as int8, and the float side of this node is on the host"


@dataclasses.dataclass(frozen=True)
class Split:
    graph: Graph
    """Clips that the accelerator cannot fuse are nodes of their own."""
    regions: Mapping[int, list[Node]]
    """By the number in their layer's name."""
    reasons: Mapping[Node, str]
    """For every host node."""


@dataclasses.dataclass(frozen=True)
class Placer:
    prepared: Prepared
    options: Options
    unsafe: Mapping[Node, str]
    """Nodes that fp16 cannot hold."""

    def split(self, int8: Collection[Node]) -> Split:
        """The partition, given the float nodes that are to be quantized."""
        graph = self.prepared.graph
        if not self.options.accelerated:
            return Split(graph, {}, dict.fromkeys(graph.nodes, HOST_TARGET))
        links = Links(graph)
        nodes = tuple(part for node in graph.nodes for part in self._parts(node, links, int8))
        graph = dataclasses.replace(graph, nodes=nodes)
        links = Links(graph)
        reasons = {node: reason for node in nodes if (reason := self._refusal(node, links, int8))}
        reasons |= dict.fromkeys(_stranded_conversions(graph, reasons), CROSSES_AS_INT8)
        return pruned(graph, self.options.rules, reasons)

    def _refusal(self, node: Node, links: Links, int8: Collection[Node]) -> str | None:
        if any(name in self.prepared.pinned for name in node.sources):
            return PINNED
        return self.options.rules.refusal(node, links, int8=_is_int8(node, int8)) or self.unsafe.get(node)

    def _parts(self, node: Node, links: Links, int8: Collection[Node]) -> list[Node]:
        """A node, or its two halves if only the clip that is fused into it keeps it from the accelerator."""
        if (
            not isinstance(node.op, ops.Clipping)
            or self.options.rules.takes_fused_clip(node.op, int8=_is_int8(node, int8))
            or self._refusal(node, links, int8)
        ):
            return [node]
        return unfused(node, self.prepared.clips)


def pruned(graph: Graph, rules: RuleSet, reasons: Mapping[Node, str]) -> Split:
    """The regions of the nodes that have no reason to stay on the host, less those that the rules give back."""
    links, reasons = Links(graph), dict(reasons)
    offloaded = {node for node in graph.nodes if node not in reasons}
    strict = rules.cuts_as_tvm
    concats = {node for node in offloaded if strict and isinstance(node.op, ops.Concat)}
    # TVM gathers a concat's operands on the host if any of them is there, so the others' regions end before it.
    detached = {node for node in concats if _reads_outside(node, offloaded, links)}
    detached |= {node for node in offloaded if strict and links.returns_to_nchw(node)}
    regions, number = {}, 0
    for region in find_regions(graph, offloaded, detached):
        members = set(region)
        open_concats = [node for node in region if node in concats and _reads_outside(node, members, links)]
        if not any(isinstance(node.op, HEAVY) for node in region):
            reasons |= dict.fromkeys(region, NO_HEAVY_WORK)
        elif open_concats:
            reasons |= dict.fromkeys(region, FOREIGN_CONCAT.format(repr(open_concats[0].name)))
        else:
            regions[number] = region
        # TVM numbers regions before it prunes them, but it has none for a layout change that the host needs.
        number += any(node.sources for node in region)
    return Split(graph, regions, reasons)


def _is_int8(node: Node, int8: Collection[Node]) -> bool:
    return node.output.quantization is not None or node in int8


def _reads_outside(node: Node, members: Collection[Node], links: Links) -> bool:
    return any(tensor.data is None and links.producers.get(tensor) not in members for tensor in node.inputs)


def _stranded_conversions(graph: Graph, refused: Collection[Node]) -> list[Node]:
    """The source's Quantize and Dequantize nodes whose float side meets no arithmetic on the accelerator."""
    offloaded = [node for node in graph.nodes if node not in refused]
    computed, used = set[Tensor](), set[Tensor]()
    for node in offloaded:
        if not isinstance(node.op, ops.Movement) or any(tensor in computed for tensor in node.inputs):
            computed.update(node.outputs)
    for node in reversed(offloaded):
        if not isinstance(node.op, ops.Movement) or node.output in used:
            used.update(node.inputs)
    return [
        node
        for node in offloaded
        if (isinstance(node.op, ops.Quantize) and node.inputs[0] not in computed)
        or (isinstance(node.op, ops.Dequantize) and node.output not in used)
    ]
