"""How much arithmetic a graph holds, and how much data it moves."""

import math

from hybrid.graph import Graph, Node, ops


def multiply_adds(node: Node) -> int:
    """Those of convolutions and matrix products, by their definition. Every other operator counts as none."""
    match node.op:
        case ops.Conv() | ops.Dense():
            return node.output.size * math.prod(node.inputs[1].shape[1:])
        case ops.ConvTranspose():
            return math.prod(node.inputs[0].shape[:3]) * node.inputs[1].size
        case ops.MatMul():
            return node.output.size * node.inputs[0].shape[-1]
        case ops.Lstm():
            return node.inputs[0].size * node.inputs[1].shape[1]
    return 0


def total_multiply_adds(graph: Graph) -> int:
    return sum(map(multiply_adds, graph.nodes))


def crossing_bytes(graph: Graph) -> int:
    """What enters and leaves it in one call."""
    return sum(tensor.size_bytes for tensor in (*graph.inputs, *graph.outputs))
