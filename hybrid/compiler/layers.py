"""Builds the network's layers from an assignment, and accounts for every source node."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from hybrid.compiler.assignment import Assignment
from hybrid.compiler.links import Links, is_layout_change
from hybrid.compiler.placement import Split
from hybrid.compiler.precision import with_precisions
from hybrid.compiler.regions import schedule
from hybrid.compiler.rules import HEAVY, operator_name
from hybrid.graph import Graph, Node, Precision, Tensor, ops
from hybrid.graph.network import Layer, Network, Placement


def build_layers(assignment: Assignment) -> dict[Layer, list[Node]]:
    """The layers in running order, each with the assignment's nodes that it holds."""
    split = assignment.split
    cutter = _Cutter(split)
    numbers = {nodes[0]: number for number, nodes in split.regions.items()}
    on_host: dict[Node, Precision] = {**assignment.precisions, **dict.fromkeys(cutter.repeated, "fp32")}
    layers, host_layers = {}, 0
    for nodes in schedule(split.graph, list(split.regions.values())):
        part = cutter.subgraph(nodes)
        if nodes[0] in numbers:
            program = with_precisions(part, assignment.precisions, assignment.ranges, converts_boundary=True)
            layer = Layer(f"tvmgen_mrvl_main_{numbers[nodes[0]]}", "mrvl", program, part.inputs, part.outputs)
        else:
            program = with_precisions(part, on_host, assignment.ranges, converts_boundary=False)
            layer = Layer(f"tvmgen_default_host_{host_layers}", "llvm", program, part.inputs, part.outputs)
            host_layers += 1
        layers[layer] = nodes
    return layers


class _Cutter:
    def __init__(self, split: Split) -> None:
        graph = split.graph
        self._links, self._on_host = Links(graph), split.reasons
        self._places = [{tensor: i for i, tensor in enumerate(ends)} for ends in (graph.inputs, graph.outputs)]
        self.repeated = {
            node
            for nodes in split.regions.values()
            for node in nodes
            if is_layout_change(node) and self._is_from_host(node.inputs[0])
        }
        """Changes of layout that lead into a region. The host repeats them, rather than take rounded values back."""

    def subgraph(self, nodes: Sequence[Node]) -> Graph:
        """The model's own inputs and outputs keep their order, since mldev packs a lone layer's tensors in it."""
        links, members = self._links, set(nodes)
        outputs = [
            tensor
            for node in nodes
            for tensor in node.outputs
            if tensor in links.outputs or not members.issuperset(self._readers(tensor))
        ]
        if nodes[0] in self._on_host:
            nodes = list(dict.fromkeys(part for node in nodes for part in (*self._repeated_for(node), node)))
        made = {tensor for node in nodes for tensor in node.outputs}
        inputs = dict.fromkeys(t for node in nodes for t in node.inputs if t.data is None and t not in made)
        return Graph(_in_order(inputs, self._places[0]), _in_order(outputs, self._places[1]), tuple(nodes))

    def _is_from_host(self, tensor: Tensor) -> bool:
        return tensor not in self._links.producers or self._links.producers[tensor] in self._on_host

    def _repeated_for(self, node: Node) -> list[Node]:
        return [other for t in node.inputs if (other := self._links.producers.get(t)) and other in self.repeated]

    def _readers(self, tensor: Tensor) -> Iterator[Node]:
        """Those that need this very tensor, as its producer makes it."""
        is_repeated = self._links.producers[tensor] in self.repeated
        return (node for node in self._links.readers(tensor) if not (is_repeated and node in self._on_host))


def _in_order(tensors: Iterable[Tensor], places: Mapping[Tensor, int]) -> tuple[Tensor, ...]:
    return tuple(sorted(tensors, key=lambda tensor: places.get(tensor, math.inf)))


def placements(assignment: Assignment, layers: Mapping[Layer, Sequence[Node]]) -> Iterator[Placement]:
    """A source node that became several is where its main part is; the reason tells of a part on the host."""
    reasons = assignment.split.reasons
    parts: dict[str, dict[Node, Layer]] = {}
    for layer, nodes in layers.items():
        for node in nodes:
            for name in node.sources:
                parts.setdefault(name, {})[node] = layer

    def importance(node: Node) -> tuple[bool, ...]:
        return isinstance(node.op, HEAVY), not isinstance(node.op, ops.Movement | ops.Clip), node in reasons

    for name, op in assignment.split.graph.source_ops.items():
        if name not in parts:
            yield Placement(name, op, "folded")
            continue
        main = max(parts[name], key=importance)
        apart = (f"its {operator_name(n.op)} runs on the host: {reasons[n]}" for n in parts[name] if n in reasons)
        said: list[str | None] = [reasons[main]] if main in reasons else [assignment.notes.get(main), next(apart, None)]
        if main in reasons and isinstance(main.op, HEAVY):
            said.append(assignment.notes.get(main))
        if isinstance(main.op, ops.Foreign) and main.op.fallback_reason:
            said.append(f"ONNX's reference runs it: {main.op.fallback_reason}")
        layer = parts[name][main]
        reason = "; ".join(filter(None, said)) or None
        yield Placement(name, op, layer.kind, layer.name, reason, assignment.precisions[main])


def joined(network: Network) -> Graph:
    """One graph that computes what the layers do, with the driver's conversions as nodes."""
    nodes: list[Node] = []
    for layer in network.layers:
        nodes += _conversions(layer.inputs, layer.graph.inputs)
        nodes += layer.graph.nodes
        nodes += _conversions(layer.graph.outputs, layer.outputs)
    return Graph(network.inputs, network.outputs, tuple(nodes), output_names=network.output_names, state=network.state)


def _conversions(operands: Sequence[Tensor], results: Sequence[Tensor]) -> Iterator[Node]:
    for x, y in zip(operands, results, strict=True):
        if x is not y:
            scaling = ops.Quantize("driver_full") if y.quantization else ops.Dequantize() if x.quantization else None
            yield Node(ops.Reshape() if x.dtype == y.dtype else scaling or ops.Cast(), (x,), (y,))
