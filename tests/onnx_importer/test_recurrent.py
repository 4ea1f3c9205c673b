import numpy as np
import pytest

from tests.support.onnx_models import checked, is_native, normal, operators

STEPS, BATCH, FEATURES, HIDDEN = 5, 2, 3, 4
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrence(op_type, direction, attributes="", lengths=None, peepholes=False):
    count, width = 2 if direction == "bidirectional" else 1, GATES[op_type] * HIDDEN
    states = ["h", "c"] if op_type == "LSTM" else ["h"]
    inputs = {"x": (STEPS, BATCH, FEATURES), **dict.fromkeys(states, (count, BATCH, HIDDEN))}
    constants = {"w": normal(count, width, FEATURES), "r": normal(count, width, HIDDEN), "b": normal(count, 2 * width)}
    if lengths:
        inputs["lengths"] = np.array(lengths, np.int32)
    if peepholes:
        constants["p"] = normal(count, 3 * HIDDEN)
    operands = ["x", "w", "r", "b", "lengths" if lengths else "", *states, *["p"] * peepholes]
    outputs = ["y", *(f"last_{state}" for state in states)]
    call = f'{op_type}<hidden_size={HIDDEN}, direction="{direction}"{attributes}>({", ".join(operands)})'
    return checked(f"{', '.join(outputs)} = {call}", inputs, " ".join(outputs), **constants)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, [3, 5]])
@pytest.mark.parametrize("op_type", GATES)
def test_directions_and_lengths(op_type, direction, lengths):
    assert is_native(recurrence(op_type, direction, lengths=lengths))


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("GRU", ", linear_before_reset=1"),
        ("GRU", ", clip=0.5"),
        ("RNN", ', activations=["LeakyRelu"], activation_alpha=[0.2]'),
        ("LSTM", ', activations=["HardSigmoid", "Relu", "Softsign"], activation_alpha=[0.3], activation_beta=[0.4]'),
    ],
)
def test_unusual_cells(op_type, attributes):
    assert is_native(recurrence(op_type, "forward", attributes))


def test_peepholes():
    assert is_native(recurrence("LSTM", "bidirectional", peepholes=True))


def test_a_plain_lstm_is_one_projection_and_one_recurrence():
    assert operators(recurrence("LSTM", "forward")) == ["dense", "lstm", "slice"]
