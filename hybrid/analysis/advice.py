"""Which changes would merge the most layers. Each is tried by partitioning an outline of the model again."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence

from hybrid.analysis import units
from hybrid.analysis.grouping import grouped
from hybrid.analysis.subject import is_opaque
from hybrid.analysis.work import total_multiply_adds
from hybrid.compiler import placement
from hybrid.compiler.regions import find_regions, schedule
from hybrid.compiler.rules import EXTENDED, HEAVY, Links, operator_name
from hybrid.graph import Graph, Node, ops
from hybrid.graph.network import Layer, Network

MOST_TRIED, MOST_GIVEN = 12, 4
LEAST_WORK_PER_BYTE = 4
"""With fewer multiply-adds for each byte that crosses its boundary, an MRVL layer mostly moves data."""


@dataclasses.dataclass(frozen=True)
class Advice:
    message: str
    nodes: tuple[str, ...]
    layers_after: int | None = None
    """How many layers would be left. It is a prediction: compile to confirm it."""


def advise(network: Network) -> tuple[Advice, ...]:
    if any(map(is_opaque, network.layers)) or not any(layer.kind == "mrvl" for layer in network.layers):
        return ()
    outline = _Outline(network)
    return (*outline.merges()[:MOST_GIVEN], *outline.other_rules(), *_thin_layers(network.layers))


class _Outline:
    """The model as one graph, in which each MRVL layer is a single node."""

    def __init__(self, network: Network) -> None:
        self.network = network
        nodes, self.offloaded = list[Node](), set[Node]()
        for layer in network.layers:
            if layer.kind == "mrvl":
                nodes.append(Node(ops.Operator(), layer.inputs, layer.outputs))
                self.offloaded.add(nodes[-1])
            else:
                nodes += _on_outer_tensors(layer)
        self.graph = Graph(network.inputs, network.outputs, tuple(nodes))
        reasons = {each.node: each.reason or "" for each in network.placements}
        self.reasons = {node: reasons.get(node.name, "") for node in nodes if node.sources}
        # These are on the host only because their neighbours are.
        self.followers = {node for node, reason in self.reasons.items() if _follows(reason)}
        self.followers |= {node for node in nodes if not node.sources and _is_inside(node, self.graph)}
        self.baseline = self._regions(())

    def merges(self) -> list[Advice]:
        causes = [node for node in self.reasons if node not in self.followers]
        groups = grouped(causes, lambda node: (operator_name(node.op), self._cure(node)))
        found = []
        for (operator, cure), nodes in sorted(groups.items(), key=lambda group: -len(group[1]))[:MOST_TRIED]:
            regions = self._regions(nodes)
            if len(regions) < len(self.baseline):
                names, after = tuple(node.name for node in nodes), self._layer_count(regions)
                subject = f"{units.plural(len(nodes), f'{operator} node')} ({units.listing(names, 2)})"
                cut, them = ("cuts", "it") if len(nodes) == 1 else ("cut", "them")
                effect = f"without {them}, {len(self.network.layers)} layers would become about {after}"
                found.append(Advice(f"{subject} {cut} the model: {effect}. {cure}", names, after))
        return sorted(found, key=lambda advice: advice.layers_after or 0)

    def other_rules(self) -> Iterator[Advice]:
        nodes = [node for node in self.reasons if self._cure(node) in (_USE_RELU, _REPLACE)]
        after = self._layer_count(self._regions(nodes))
        if self.network.rules != EXTENDED.name and after < len(self.network.layers):
            message = (
                f'rules="{EXTENDED.name}" would leave about {units.plural(after, "layer")}. It saves boundaries here,'
                " but is not what Marvell's compiler would do."
            )
            yield Advice(message, tuple(node.name for node in nodes), after)

    def _cure(self, node: Node) -> str:
        reason = self.reasons[node]
        if reason == placement.PINNED:
            return "The host option keeps it so."
        if "fp16" in reason:
            return "Rescale the weights or values that fp16 cannot hold."
        if EXTENDED.refusal(node, _NO_LINKS, int8=False):
            return "No rules offload it: move it out of the model, or to either end."
        return _USE_RELU if isinstance(node.op, ops.Unary | ops.Clip) else _REPLACE

    def _regions(self, moved: Collection[Node]) -> list[list[Node]]:
        """The MRVL layers that there would be if these host nodes were offloaded."""
        regions = find_regions(self.graph, {*self.offloaded, *self.followers, *moved})
        return [nodes for nodes in regions if any(n in self.offloaded or isinstance(n.op, HEAVY) for n in nodes)]

    def _layer_count(self, regions: Sequence[list[Node]]) -> int:
        return len(schedule(self.graph, regions))


_USE_RELU = "A plain ReLU behind a convolution, dense or add would be offloaded."
_REPLACE = "Use operators that the rules take, or move this work to either end of the model."
_NO_LINKS = Links(Graph((), (), ()))


def _follows(reason: str) -> bool:
    return reason == placement.NO_HEAVY_WORK or reason.startswith(placement.FOREIGN_CONCAT.partition("{")[0])


def _is_inside(node: Node, graph: Graph) -> bool:
    return not any(tensor in graph.outputs for tensor in node.outputs)


def _on_outer_tensors(layer: Layer) -> list[Node]:
    outer = dict(zip(layer.graph.inputs + layer.graph.outputs, layer.inputs + layer.outputs, strict=True))
    return [
        Node(n.op, tuple(outer.get(t, t) for t in n.inputs), tuple(outer.get(t, t) for t in n.outputs), n.sources)
        for n in layer.graph.nodes
    ]


def _thin_layers(layers: Sequence[Layer]) -> Iterator[Advice]:
    def crossing_bytes(layer: Layer) -> int:
        return sum(tensor.size_bytes for tensor in (*layer.graph.inputs, *layer.graph.outputs))

    thin = [
        layer
        for layer in layers
        if layer.kind == "mrvl" and total_multiply_adds(layer.graph) < LEAST_WORK_PER_BYTE * crossing_bytes(layer)
    ]
    if len(thin) > 1:
        names = tuple(node.name for layer in thin for node in layer.graph.nodes if isinstance(node.op, HEAVY))
        work = units.count(sum(total_multiply_adds(layer.graph) for layer in thin))
        yield Advice(
            f"{len(thin)} MRVL layers move {units.size(sum(map(crossing_bytes, thin)))} across their boundaries for"
            f" only {work} multiply-adds. Try host=[...] with {units.listing(names)}; profile measures what it gains.",
            names,
        )
