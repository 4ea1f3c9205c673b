"""Transcendental functions against float64, and the edges of float16."""

import math

import numpy as np
import pytest

from hybrid.graph import Tensor, constant, ops
from tests.support.lowered import Lowered, graph_of, node
from tvm_ext.plan import Status

erf = np.vectorize(math.erf)
EXACT = {
    "exp": np.exp,
    "tanh": np.tanh,
    "erf": erf,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
}


def converted(values, dtype, cpu):
    lowered = Lowered(graph_of(node(ops.Cast(), Tensor("x", values.shape, values.dtype.name), dtype=dtype)), cpu)
    return lowered(values)[0], lowered.status


@pytest.mark.parametrize("kind", EXACT)
def test_a_function_is_accurate_everywhere_and_keeps_nan(kind, cpu):
    sizes = np.concatenate([np.linspace(0, 20, 4001), np.geomspace(1e-20, 3e38, 500), [88.7, 88.8, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    [actual] = Lowered(graph_of(node(ops.Unary(kind), Tensor("x", x.shape, "float32"))), cpu)(x)
    with np.errstate(all="ignore"):
        expected = EXACT[kind](x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=2e-6)


@pytest.mark.parametrize("kind", sorted(set(EXACT) - {"exp"}))
def test_a_bounded_function_of_extreme_values_reports_no_overflow(kind, cpu):
    x = np.float16([65504, -65504, 0, 100, -100])
    lowered = Lowered(graph_of(node(ops.Unary(kind), Tensor("x", x.shape, "float16"))), cpu)
    assert np.isfinite(lowered(x)[0]).all()
    assert lowered.status == Status(0)


def test_every_half_widens_exactly(cpu):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    np.testing.assert_array_equal(converted(halves, "float32", cpu)[0], halves.astype(np.float32))


def test_values_beside_every_tie_round_to_the_nearest_half(cpu):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    sizes = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, 1e9), np.float32([np.inf, np.nan])])
    values = np.concatenate([sizes, -sizes])
    actual, status = converted(values, "float16", cpu)
    np.testing.assert_array_equal(actual, values.astype(np.float16))
    assert status == Status(0)


@pytest.mark.parametrize(("value", "status"), [(65519.996, 0), (65520, 1), (-65520, 1), (3e38, 1)])
def test_overflow_is_reported_from_the_first_value_that_rounds_to_infinity(value, status, cpu):
    assert converted(np.float32([1, value, 2]), "float16", cpu)[1] == Status.HALF_OVERFLOW * status


def test_lanes_past_the_end_of_a_tensor_report_no_overflow(cpu):
    centred = node(ops.Binary("sub"), Tensor("x", (3,), "float16"), constant(np.float16(1000)))
    lowered = Lowered(graph_of(centred, node(ops.Binary("mul"), centred.output, constant(np.float16(1000)))), cpu)
    np.testing.assert_array_equal(lowered(np.float16([999, 1000, 1001]))[0], [-1000, 0, 1000])
    assert lowered.status == Status(0)
