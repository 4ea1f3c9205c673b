"""Spells out a float LSTM, step by step, in operators that have kernels."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from hybrid.graph import Graph, Node, Tensor, constant, ops


def unroll(graph: Graph) -> Graph:
    nodes = (part for node in graph.nodes for part in (_steps(node) if isinstance(node.op, ops.Lstm) else [node]))
    return dataclasses.replace(graph, nodes=tuple(nodes))


def _steps(node: Node) -> Iterator[Node]:
    (projections, weights, hidden, cell), (sequence, last_cell) = node.inputs, node.outputs
    steps, batch, size = sequence.shape
    assert isinstance(node.op, ops.Lstm)
    limit = node.op.cell_limit
    bounded_sum = ops.Binary("add") if limit is None else ops.Binary("add", low=-limit, high=limit)
    nodes: list[Node] = []

    def add(
        op: ops.Operator, *inputs: Tensor, shape: tuple[int, ...] = (batch, size), dtype: str = "float32"
    ) -> Tensor:
        nodes.append(Node(op, inputs, (Tensor("", shape, dtype),), node.sources))
        return nodes[-1].output

    def gate(sums: Tensor, index: int, kind: ops.UnaryKind) -> Tensor:
        return add(ops.Unary(kind), add(ops.Slice((0, index * size), (1, 1)), sums))

    wide, no_bias, results = (batch, 4 * size), constant(np.zeros(4 * size, np.float32)), []
    rows = add(ops.Reshape(), projections, shape=(steps * batch, 4 * size), dtype=projections.dtype)
    for step in range(steps):
        projection = add(ops.Slice((step * batch, 0), (1, 1)), rows, shape=wide, dtype=rows.dtype)
        sums = add(ops.Binary("add"), add(ops.Dense(), hidden, weights, no_bias, shape=wide), projection, shape=wide)
        kept = add(ops.Binary("mul"), gate(sums, 1, "sigmoid"), cell)
        cell = add(bounded_sum, kept, add(ops.Binary("mul"), gate(sums, 0, "sigmoid"), gate(sums, 2, "tanh")))
        hidden = add(ops.Binary("mul"), gate(sums, 3, "sigmoid"), add(ops.Unary("tanh"), cell))
        results.append(hidden)
    joined = add(ops.Concat(0), *results, shape=(steps * batch, size)) if results else constant(np.zeros(0, np.float32))
    yield from nodes
    yield Node(ops.Reshape(), (joined,), (sequence,), node.sources)
    yield Node(ops.Reshape(), (cell,), (last_cell,), node.sources)
