"""Builds the network's layers from an assignment, and accounts for every source node."""

from collections.abc import Iterator, Mapping, Sequence

from hybrid.compiler.assignment import Assignment
from hybrid.compiler.precision import with_precisions
from hybrid.compiler.regions import schedule
from hybrid.compiler.rules import HEAVY, Links, operator_name
from hybrid.graph import Graph, Node, Tensor, ops
from hybrid.graph.network import Layer, LayerKind, Network, Placement


def build_layers(assignment: Assignment) -> dict[Layer, list[Node]]:
    """The layers in running order, each with the assignment's nodes that it holds."""
    split = assignment.split
    links = Links(split.graph)
    numbers = {nodes[0]: number for number, nodes in split.regions.items()}
    layers, host_layers = {}, 0
    for nodes in schedule(split.graph, list(split.regions.values())):
        kind: LayerKind = "mrvl" if nodes[0] in numbers else "llvm"
        name = f"tvmgen_mrvl_main_{numbers[nodes[0]]}" if kind == "mrvl" else f"tvmgen_default_host_{host_layers}"
        host_layers += kind == "llvm"
        part = _subgraph(nodes, links)
        program = with_precisions(part, assignment.precisions, assignment.ranges, converts_boundary=kind == "mrvl")
        layers[Layer(name, kind, program, part.inputs, part.outputs)] = nodes
    return layers


def _subgraph(nodes: Sequence[Node], links: Links) -> Graph:
    members = set(nodes)
    read = (tensor for node in nodes for tensor in node.inputs if tensor.data is None)
    made = (tensor for node in nodes for tensor in node.outputs)
    return Graph(
        tuple(dict.fromkeys(tensor for tensor in read if links.producers.get(tensor) not in members)),
        tuple(t for t in made if t in links.outputs or not members.issuperset(links.readers(t))),
        tuple(nodes),
    )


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
        said = [reasons[main]] if main in reasons else [assignment.notes.get(main), next(apart, None)]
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
