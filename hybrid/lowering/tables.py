"""Replaces each 8-bit function of one 8-bit tensor by a table, however many nodes spell it out."""

import dataclasses

import numpy as np

from hybrid.graph import Graph, Node, Tensor, constant, interpreter, ops
from hybrid.lowering import elementwise

_BYTES = ("int8", "uint8")


def tabulate(graph: Graph) -> Graph:
    """Nodes that are left without a reader are dropped too."""
    functions: dict[Tensor, tuple[Tensor, np.ndarray, tuple[str, ...]]] = {}
    nodes = []
    for node in map(_narrow_tables, graph.nodes):
        nodes.append(node)
        variables = [tensor for tensor in node.inputs if tensor.data is None]
        if not isinstance(node.op, elementwise.OPERATORS) or not variables or not node.output.size:
            continue
        known = [functions.get(tensor) or _identity(tensor) for tensor in variables]
        origins = {entry and entry[0] for entry in known}
        if len(origins) > 1 or (origin := origins.pop()) is None or origin.shape != node.output.shape:
            continue
        values = _evaluate(node, {tensor: entry[1] for tensor, entry in zip(variables, known, strict=True) if entry})
        if values is None:
            continue
        sources = tuple(dict.fromkeys(name for entry in known if entry for name in (*entry[2], *node.sources)))
        functions[node.output] = origin, values, sources
        is_clamp = isinstance(node.op, ops.Clip) and variables == [origin]
        if node.output.dtype in _BYTES and not (is_clamp and origin.quantization == node.output.quantization):
            nodes[-1] = Node(ops.Table(), (origin, constant(values)), node.outputs, sources)

    needed, kept = set(graph.outputs), []
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return dataclasses.replace(graph, nodes=tuple(reversed(kept)))


def _narrow_tables(node: Node) -> Node:
    """A table of anything but bytes is a gather, in which negative codes count from the end."""
    if not isinstance(node.op, ops.Table) or node.output.dtype in _BYTES:
        return node
    codes, table = node.inputs
    entries = constant(np.roll(np.asarray(table.data), np.iinfo(codes.dtype).min))
    return Node(ops.Gather(0), (entries, codes), node.outputs, node.sources)


def _identity(tensor: Tensor) -> tuple[Tensor, np.ndarray, tuple[str, ...]] | None:
    if tensor.dtype not in _BYTES:
        return None
    return tensor, (np.arange(256) + np.iinfo(tensor.dtype).min).astype(tensor.dtype), ()


def _evaluate(node: Node, values: dict[Tensor, np.ndarray]) -> np.ndarray | None:
    """The node's 256 results, unless they depend on the position too, or would hide an overflow of float16."""
    operands = []
    for i, tensor in enumerate(node.inputs):
        if tensor.data is None:
            operands.append(values[tensor])
        elif isinstance(node.op, ops.Table) and i == 1:
            operands.append(tensor.data)
        elif (tensor.data == tensor.data.flat[0]).all():
            operands.append(tensor.data.reshape(-1)[:1])
        else:
            return None
    result = dataclasses.replace(node.output, shape=(256,))
    [results] = interpreter.evaluate(dataclasses.replace(node, outputs=(result,)), operands)
    return None if result.dtype == "float16" and np.isinf(results).any() else results
