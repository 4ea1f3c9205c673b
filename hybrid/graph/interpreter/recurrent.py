"""Recurrent operators."""

import numpy as np

from hybrid.graph import Node, ops
from hybrid.graph.interpreter.activations import sigmoid


def lstm(
    op: ops.Lstm, node: Node, gates: np.ndarray, weights: np.ndarray, hidden: np.ndarray, cell: np.ndarray
) -> list[np.ndarray]:
    sequence = np.empty(node.output.shape, np.float32)
    for step, projection in enumerate(gates):
        input_gate, forget_gate, candidate, output_gate = np.split(projection + hidden @ weights.T, 4, axis=-1)
        cell = sigmoid(forget_gate) * cell + sigmoid(input_gate) * np.tanh(candidate)
        hidden = sequence[step] = sigmoid(output_gate) * np.tanh(cell)
    return [sequence, cell]
