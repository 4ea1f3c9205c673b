"""Recurrent operators, variables and subgraphs, over several calls."""

import pytest

from tests.support.tflite_models import assert_close, interpreted, litert, samples, write
from tests.support.tflite_stateful_cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_a_stream_of_calls_agrees_with_litert(name):
    content = write(CASES[name])
    ours, theirs = interpreted(content), litert(content)
    for call in range(4):
        inputs = [x ^ bool(call % 2) if x.dtype == bool else x * (1 - call) for x in samples(CASES[name])]
        assert_close(ours(inputs), theirs(inputs))
