"""The 16-bit arithmetic inside TFLite Micro's LSTM. A gate's input has 12 fraction bits, and its output 15."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybrid.graph.fixed_point import Multiplier, linear_multipliers, multiplier, quantization_of
from hybrid.graph.operators import QuantizedLstm
from hybrid.graph.structure import Quantization, Tensor

GATE_FRACTION_BITS = 12
_GATE_INPUT = Tensor("gate", (), "int16", Quantization(2.0**-GATE_FRACTION_BITS))
_GATE_OUTPUT_SCALE = 2.0**-15


class Scaling(NamedTuple):
    of_input: tuple[np.ndarray, np.ndarray]
    """The mantissa and shift of each row of the weights."""
    of_hidden: tuple[np.ndarray, np.ndarray]
    of_kept: Multiplier
    """For the forget gate times the cell state."""
    of_taken: Multiplier
    """For the input gate times the candidate."""
    of_shown: Multiplier
    """For the output gate times the cell state's tanh."""
    cell_range: tuple[int, int]
    cell_fraction_bits: int


def scaling(op: QuantizedLstm, operands: Sequence[Tensor]) -> Scaling:
    x, weights, _, recurrent_weights, hidden, cell = operands
    cell_scale = quantization_of(cell).scale
    limit = None if op.cell_limit is None else int(min(op.cell_limit / cell_scale, 2**15 - 1))
    return Scaling(
        of_input=linear_multipliers(x, weights, _GATE_INPUT),
        of_hidden=linear_multipliers(hidden, recurrent_weights, _GATE_INPUT),
        of_kept=multiplier(_GATE_OUTPUT_SCALE),
        of_taken=multiplier(_GATE_OUTPUT_SCALE**2 / cell_scale),
        of_shown=multiplier(_GATE_OUTPUT_SCALE**2 / quantization_of(hidden).scale),
        cell_range=(-(2**15), 2**15 - 1) if limit is None else (-limit, limit),
        cell_fraction_bits=-round(math.log2(cell_scale)),
    )


def _sigmoid_knots() -> np.ndarray:
    """2**16 * sigmoid(i / 24), each raised by an eighth of its bulge, so that interpolation errs less to one side."""
    exact = 2**16 / (1 + np.exp(-np.arange(-1, 257) / 24))
    bulges = exact[1:-1] - (exact[:-2] + exact[2:]) / 2
    return np.minimum(np.rint(exact[1:-1] + bulges / 8), 2**16 - 1).astype(np.int64)


SIGMOID_KNOTS = _sigmoid_knots()
SIGMOID_RISES = np.diff(SIGMOID_KNOTS, append=SIGMOID_KNOTS[-1])


def _interpolated(positions: np.ndarray, bits: int) -> np.ndarray:
    """The knots at positions that have this many fraction bits; the result gains as many."""
    index = np.minimum(positions >> bits, 255)
    return (SIGMOID_KNOTS[index] << bits) + SIGMOID_RISES[index] * (positions % (1 << bits))


def sigmoid(x: np.ndarray) -> np.ndarray:
    share = _interpolated(3 * np.abs(x), 9)
    return np.where(x >= 0, share + 2**9, 2**25 - share + 2**9 - 1) >> 10


def tanh(x: np.ndarray, fraction_bits: int = GATE_FRACTION_BITS) -> np.ndarray:
    """2 * sigmoid(2 * x) - 1."""
    extra = fraction_bits - GATE_FRACTION_BITS
    x = (3 * x + (1 << (extra - 1))) >> extra if extra > 0 else 3 * x << -extra
    share = _interpolated(np.abs(x), 8)
    return np.where(x >= 0, share - 2**23 + 2**7, 2**23 - share + 2**7 - 1) >> 8
