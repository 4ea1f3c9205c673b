"""Packs an int8 LSTM's parameters for its kernel."""

import numpy as np

from hybrid.graph import Tensor, fixed_point, lstm_arithmetic, ops
from hybrid.lowering.fusion import Group
from hybrid.lowering.schedule import Schedule, code_shift
from hybrid.lowering.views import View
from tvm_ext.codegen.kernels.quantized_lstm import GATES, Encoding, QuantizedLstm


def quantized_lstm(schedule: Schedule, group: Group) -> None:
    node, lanes = group.node, schedule.isa.lanes
    assert isinstance(node.op, ops.QuantizedLstm)
    x, weights, bias, recurrent_weights, hidden, cell = node.inputs
    scaling = lstm_arithmetic.scaling(node.op, node.inputs)
    blocks = [
        _block(np.asarray(weights.data), np.asarray(bias.data), *scaling.of_input, lanes),
        _block(np.asarray(recurrent_weights.data), np.zeros(bias.shape, np.int32), *scaling.of_hidden, lanes),
    ]
    knots = lstm_arithmetic.SIGMOID_KNOTS | lstm_arithmetic.SIGMOID_RISES << 16
    constants = [View.of_constant(data.astype(np.int32)) for data in (np.concatenate(blocks, axis=1), knots)]
    operands = [schedule.compact(schedule.view(tensor)) for tensor in (x, hidden, cell)]
    results = [schedule.target(tensor, compact=True) for tensor in node.outputs]
    (steps, batch, depth), width = x.shape, hidden.shape[1]
    kernel = QuantizedLstm(
        steps=steps,
        batch=batch,
        depth=depth,
        width=width,
        x=_encoding(x, operands[0]),
        h=_encoding(hidden, operands[1]),
        y=_encoding(node.output, results[0]),
        of_kept=scaling.of_kept,
        of_taken=scaling.of_taken,
        of_shown=scaling.of_shown,
        cell_range=scaling.cell_range,
        cell_shift=scaling.cell_fraction_bits - lstm_arithmetic.GATE_FRACTION_BITS,
    )
    schedule.call(kernel, "lstm int8", [*operands, *constants, *results], steps * batch * constants[0].size // lanes)


def _encoding(tensor: Tensor, view: View) -> Encoding:
    return Encoding(view.dtype, fixed_point.quantization_of(tensor).zero_point + code_shift(tensor.dtype, view.dtype))


def _block(weights: np.ndarray, bias: np.ndarray, mantissas: np.ndarray, shifts: np.ndarray, lanes: int) -> np.ndarray:
    """int32[vectors of cells, pairs of weights and then the scaling, gates, lanes]."""
    pairs = np.ascontiguousarray(np.pad(weights, ((0, 0), (0, weights.shape[1] % 2))), np.int16).view(np.int32)
    rows = np.column_stack([pairs, bias, np.maximum(shifts, 0), mantissas, np.maximum(-shifts, 0)])
    by_gate = rows.reshape(GATES, -1, rows.shape[1])
    padded = np.pad(by_gate, ((0, 0), (0, -by_gate.shape[1] % lanes), (0, 0)))
    return padded.reshape(GATES, -1, lanes, rows.shape[1]).transpose(1, 3, 0, 2)
