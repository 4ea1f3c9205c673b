"""Which changes would merge the most layers. Each is tried by partitioning the model again."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence

from hybrid.analysis import units
from hybrid.analysis.grouping import grouped
from hybrid.analysis.subject import is_opaque
from hybrid.analysis.work import crossing_bytes, multiply_adds, total_multiply_adds
from hybrid.compiler import placement
from hybrid.compiler.links import Links
from hybrid.compiler.regions import schedule
from hybrid.compiler.rules import EXTENDED, HEAVY, RULE_SETS, RuleSet, operator_name
from hybrid.graph import Graph, Node, ops
from hybrid.graph.network import Layer, Network

MOST_TRIED, MOST_GIVEN = 12, 4
NOTABLE_SHARE = 0.1
LEAST_WORK_PER_BYTE = 4
"""With fewer multiply-adds for each byte that crosses its boundary, an MRVL layer mostly moves data."""

_USE_RELU = "A plain ReLU behind a convolution, dense or add would be offloaded."
_REPLACE = "Use operators that the rules take, or move this work to either end of the model."


@dataclasses.dataclass(frozen=True)
class Advice:
    message: str
    nodes: tuple[str, ...]
    layers_after: int | None = None
    """How many layers would be left. It is a prediction: compile to confirm it."""


def advise(network: Network) -> tuple[Advice, ...]:
    offloads = any(layer.kind == "mrvl" for layer in network.layers)
    if not offloads or network.rules not in RULE_SETS or any(map(is_opaque, network.layers)):
        return ()
    adviser = _Adviser(network)
    merges = adviser.merges()[:MOST_GIVEN]
    return (*merges, *adviser.host_work(), *adviser.other_rules(), *_thin_layers(network.layers))


class _Adviser:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.rules = RULE_SETS[network.rules]
        self.placements = {each.node: each for each in network.placements}
        kinds = {node: layer.kind for layer in network.layers for node in _on_outer_tensors(layer)}
        self.graph = Graph(network.inputs, network.outputs, tuple(kinds))
        self.links = Links(self.graph)
        self.reasons = {node: self._reason(node) for node, kind in kinds.items() if kind == "llvm"}
        self.causes = {node: reason for node, reason in self.reasons.items() if not _is_pruning(reason)}
        """The nodes that are on the host for a reason of their own."""

    def merges(self) -> list[Advice]:
        named = [node for node in self.causes if node.sources]
        groups = grouped(named, lambda node: (_operator(node), self._cure(node)))
        before, found = len(self.network.layers), []
        for (operator, cure), nodes in sorted(groups.items(), key=lambda group: -len(group[1]))[:MOST_TRIED]:
            after, share = self._outcome(self.rules, nodes)
            if after < before - 1:  # One layer fewer is only a host layer gone from an end.
                names = tuple(node.name for node in nodes)
                subject = f"{units.plural(len(nodes), f'{operator} node')} ({units.listing(names, 2)})"
                cut, them = ("cuts", "it") if len(nodes) == 1 else ("cut", "them")
                effect = f"without {them}, {before} layers would become about {after}"
                if share < 1:
                    effect += f", with {units.percent(share)} of the multiply-adds offloaded"
                found.append(Advice(f"{subject} {cut} the model: {effect}. {cure}", names, after))
        return sorted(found, key=lambda advice: advice.layers_after or 0)

    def host_work(self) -> Iterator[Advice]:
        heavy = grouped(filter(multiply_adds, self.reasons), lambda node: self.reasons[node].partition(", found")[0])
        for reason, nodes in heavy.items():
            if (share := self._share(nodes)) >= NOTABLE_SHARE and reason != placement.PINNED:
                names = tuple(node.name for node in nodes)
                where = f"{units.percent(share)} of the multiply-adds ({units.listing(names, 2)}) stay on the host"
                yield Advice(f"{where}: {reason}.", names)

    def other_rules(self) -> Iterator[Advice]:
        if self.rules is EXTENDED:
            return
        nodes = [node for node in self.causes if self._cure(node) in (_USE_RELU, _REPLACE)]
        if (after := self._outcome(EXTENDED, nodes)[0]) < len(self.network.layers) - 1:
            message = (
                f'rules="{EXTENDED.name}" would leave about {units.plural(after, "layer")}. It saves boundaries here,'
                " but is not what Marvell's compiler would do."
            )
            yield Advice(message, tuple(node.name for node in nodes if node.sources), after)

    def _reason(self, node: Node) -> str:
        if node.sources and node.name in self.placements:
            return self.placements[node.name].reason or ""
        return self.rules.refusal(node, self.links, int8=node.precision == "int8") or placement.NO_HEAVY_WORK

    def _cure(self, node: Node) -> str:
        reason = self.causes[node]
        if reason == placement.PINNED:
            return "The host option is the cause."
        if reason == placement.CROSSES_AS_INT8:
            return "Quantize the float operators beside these conversions too."
        if "fit fp16" in reason:
            return "Rescale the weights or values that fp16 cannot hold."
        if EXTENDED.refusal(node, self.links, int8=False):
            return "No rules offload this work: move it out of the model, or to either end."
        return _USE_RELU if isinstance(node.op, ops.Unary | ops.Clip | ops.Table) else _REPLACE

    def _share(self, nodes: Iterable[Node]) -> float:
        return sum(map(multiply_adds, nodes)) / (total_multiply_adds(self.graph) or 1)

    def _outcome(self, rules: RuleSet, offloaded: Collection[Node]) -> tuple[int, float]:
        """The number of layers and the offloaded share of the multiply-adds, if the rules took these nodes too."""
        remaining = self.causes.keys() - offloaded
        split = placement.pruned(self.graph, rules, {node: self.causes[node] for node in remaining})
        regions = list(split.regions.values())
        return len(schedule(self.graph, regions)), self._share(node for region in regions for node in region)


def _is_pruning(reason: str) -> bool:
    """Whether a node is on the host only because its neighbours are."""
    return placement.NO_HEAVY_WORK in reason or placement.FOREIGN_CONCAT.partition("{")[0] in reason


def _operator(node: Node) -> str:
    return "quantized activation" if isinstance(node.op, ops.Table) else operator_name(node.op)


def _on_outer_tensors(layer: Layer) -> list[Node]:
    """The layer's nodes, reading and writing the executor's tensors, so that all layers join into one graph."""
    outer = dict(zip(layer.graph.inputs + layer.graph.outputs, layer.inputs + layer.outputs, strict=True))
    return [
        Node(n.op, tuple(outer.get(t, t) for t in n.inputs), tuple(outer.get(t, t) for t in n.outputs), n.sources)
        for n in layer.graph.nodes
    ]


def _thin_layers(layers: Sequence[Layer]) -> Iterator[Advice]:
    thin = [
        layer.graph
        for layer in layers
        if layer.kind == "mrvl" and total_multiply_adds(layer.graph) < LEAST_WORK_PER_BYTE * crossing_bytes(layer.graph)
    ]
    if len(thin) > 1:
        names = tuple(node.name for graph in thin for node in graph.nodes if isinstance(node.op, HEAVY))
        moved, work = units.size(sum(map(crossing_bytes, thin))), units.count(sum(map(total_multiply_adds, thin)))
        yield Advice(
            f"{len(thin)} MRVL layers move {moved} across their boundaries for only {work} multiply-adds."
            f" Try host=[...] with {units.listing(names)}; profile measures what it gains.",
            names,
        )
