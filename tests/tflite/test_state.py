"""Recurrent operators, variables and subgraphs, over several calls."""

import pytest

import hybrid
from tests.support.tflite_models import assert_close, interpreted, litert, samples, write
from tests.support.tflite_stateful_cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_a_stream_of_calls_agrees_with_litert(name):
    content = write(CASES[name])
    ours, theirs = interpreted(content), litert(content)
    for call in range(4):
        inputs = [x ^ bool(call % 2) if x.dtype == bool else x * (1 - call) for x in samples(CASES[name])]
        assert_close(ours(inputs), theirs(inputs))


@pytest.mark.parametrize("name", ["LSTM with a clipped cell", "resource variable"])
def test_a_compiled_model_keeps_its_state_only_in_a_stream(name):
    content, inputs = write(CASES[name]), samples(CASES[name])
    model, oracle = hybrid.compile(content, precision="fp32"), litert(content)
    stream, expected = model.stream(), [oracle(inputs)[0] for _ in range(3)]
    assert_close([stream(*inputs) for _ in range(3)], expected)
    assert_close([model(*inputs) for _ in range(2)], [expected[0]] * 2)
