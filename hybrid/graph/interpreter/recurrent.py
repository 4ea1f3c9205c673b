"""Recurrent operators."""

import numpy as np

from hybrid.graph import Node, lstm_arithmetic, ops
from hybrid.graph.fixed_point import quantization_of, rescale
from hybrid.graph.interpreter.activations import sigmoid
from hybrid.graph.interpreter.results import centred, clamped


def lstm(
    op: ops.Lstm, node: Node, gates: np.ndarray, weights: np.ndarray, hidden: np.ndarray, cell: np.ndarray
) -> list[np.ndarray]:
    sequence = np.empty(node.output.shape, np.float32)
    for step, projection in enumerate(gates):
        input_gate, forget_gate, candidate, output_gate = np.split(projection + hidden @ weights.T, 4, axis=-1)
        cell = sigmoid(forget_gate) * cell + sigmoid(input_gate) * np.tanh(candidate)
        if op.cell_limit is not None:
            cell = np.clip(cell, -op.cell_limit, op.cell_limit)
        hidden = sequence[step] = sigmoid(output_gate) * np.tanh(cell)
    return [sequence, cell]


def quantized_lstm(
    op: ops.QuantizedLstm,
    node: Node,
    x: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
    recurrent_weights: np.ndarray,
    hidden: np.ndarray,
    cell: np.ndarray,
) -> list[np.ndarray]:
    scaling = lstm_arithmetic.scaling(op, node.inputs)
    sequence, cell = np.empty(node.output.shape, np.int8), cell.astype(np.int64)
    projections = _int16(rescale(centred(node.inputs[0], x) @ weights.T + bias, *scaling.of_input))
    for step, projection in enumerate(projections):
        feedback = _int16(rescale(centred(node.output, hidden) @ recurrent_weights.T, *scaling.of_hidden))
        input_gate, forget_gate, candidate, output_gate = np.split(_int16(projection + feedback), 4, axis=-1)
        kept = rescale(lstm_arithmetic.sigmoid(forget_gate) * cell, *scaling.of_kept)
        taken = rescale(lstm_arithmetic.sigmoid(input_gate) * lstm_arithmetic.tanh(candidate), *scaling.of_taken)
        cell = np.clip(_int16(kept) + _int16(taken), *scaling.cell_range)
        shown = lstm_arithmetic.sigmoid(output_gate) * lstm_arithmetic.tanh(cell, scaling.cell_fraction_bits)
        steps = rescale(shown, *scaling.of_shown)
        hidden = sequence[step] = clamped(node, steps + quantization_of(node.output).zero_point)
    return [sequence, cell]


def _int16(values: np.ndarray) -> np.ndarray:
    return np.clip(values, -(2**15), 2**15 - 1)
