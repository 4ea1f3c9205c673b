"""Each operator means what it means in LiteRT."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType

from tests.support.tflite_float_cases import CASES, OPTIMIZED_CASES
from tests.support.tflite_models import assert_close, interpreted, litert, samples, write


@pytest.mark.parametrize("name", CASES)
def test_an_operator_agrees_with_litert(name):
    content, inputs = write(CASES[name]), samples(CASES[name])
    assert_close(interpreted(content)(inputs), litert(content)(inputs))


@pytest.mark.parametrize("name", OPTIMIZED_CASES)
def test_an_operator_agrees_with_literts_optimized_kernel(name):
    content, inputs = write(OPTIMIZED_CASES[name]), samples(OPTIMIZED_CASES[name])
    assert_close(interpreted(content)(inputs), litert(content, OpResolverType.AUTO)(inputs))


def test_places_that_no_detection_fills_hold_zeros():
    model = OPTIMIZED_CASES["detection"]
    offsets, scores = samples(model)
    scores = np.zeros_like(scores)
    scores[0, 7, 2] = 0.9
    boxes, classes, scores, count = interpreted(write(model))([offsets, scores])
    assert (count[0], classes[0, 0], scores[0, 0]) == (1, 1, np.float32(0.9))
    assert not (boxes[0, 1:].any() or classes[0, 1:].any() or scores[0, 1:].any())
