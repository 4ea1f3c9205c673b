"""Values that an optimizer or a narrower type would get wrong."""

import numpy as np
import pytest

from hybrid.graph import Quantization, Tensor, constant, ops
from tests.support.lowered import Lowered, graph_of, node

DOUBLES = np.array([1e10 + 1, 1e10 + 2, 2.0**31 - 1, -1e-300])


def binary(kind, left, right, **result):
    right = right if isinstance(right, Tensor) else constant(np.array(right, left.dtype))
    return node(ops.Binary(kind), left, right, **result)


def result_of(nodes, values, cpu=None):
    return Lowered(graph_of(*nodes), cpu)(values)[0]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_later_nodes_see_an_integer_that_wrapped(dtype, cpu):
    limits, x = np.iinfo(dtype), Tensor("x", (4,), dtype)
    values = np.array([limits.max, limits.min, 1.1 * limits.max**0.5, 3], dtype)
    following, square, size = binary("add", x, 1), binary("mul", x, x), node(ops.Unary("abs"), x)
    fell, negative = binary("less", following.output, x, dtype="bool"), binary("less", size.output, 0, dtype="bool")
    assert result_of([following, fell], values, cpu).tolist() == [True, False, False, False]
    assert result_of([size, negative], values, cpu).tolist() == [False, True, False, False]
    assert result_of([square, binary("max", square.output, 0)], values, cpu).tolist() == [1, 0, 0, 9]


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        (DOUBLES, "int64", [10**10 + 1, 10**10 + 2, 2**31 - 1, 0]),
        (DOUBLES - 1, "int32", [2**31 - 1, 2**31 - 1, 2**31 - 2, -1]),
        (DOUBLES, "bool", [True] * 4),
        (np.int64([2**40 + 1]), "float64", [2**40 + 1]),
    ],
)
def test_a_cast_keeps_the_digits_of_float64(values, dtype, expected, cpu):
    cast = node(ops.Cast(), Tensor("x", values.shape, values.dtype.name), dtype=dtype)
    assert result_of([cast], values, cpu).tolist() == expected


def test_float64_is_chosen_and_compared_in_full(cpu):
    x, values = Tensor("x", (1, 1, 1, 4), "float64"), DOUBLES.reshape(1, 1, 1, 4)
    chosen = node(ops.Where(), constant(np.arange(4) < 3), x, constant(np.array(0.1)), shape=x.shape, dtype=x.dtype)
    repeated = node(ops.Resize((0.0, 0.0), (0.0,)), x, shape=(1, 2, 1, 4))
    greatest = node(ops.ArgReduce("max", 3), x, shape=(1, 1, 1, 1), dtype="int64")
    assert result_of([chosen], values, cpu).ravel().tolist() == [*DOUBLES[:3], 0.1]
    assert result_of([repeated], values, cpu).ravel().tolist() == [*DOUBLES, *DOUBLES]
    assert result_of([greatest], values, cpu).item() == 1


@pytest.mark.parametrize("divisor", [[0.0, -0.0], [-0.0, -0.0], [0.0, 0.0]])
def test_a_constant_zero_keeps_its_sign(divisor):
    quotient = binary("div", Tensor("x", (2,), "float32"), divisor)
    assert result_of([quotient], np.ones(2, "float32")).tolist() == np.copysign(np.inf, divisor).tolist()


def test_a_quantized_function_of_a_constant_is_computed_while_compiling():
    quantization = Quantization(0.5)
    size = node(ops.Unary("abs"), constant(np.int8([-128, -3, 5]), "", quantization))
    total = binary("add", size.output, Tensor("x", (3,), "int8", quantization))
    assert result_of([size, total], np.int8([-1, 1, 1])).tolist() == [126, 4, 6]


@pytest.mark.parametrize(
    ("shape", "axes"), [((300_007, 2), (0,)), ((300_007, 1, 2), (0, 1)), ((1, 3_000_017), (1,))], ids=str
)
def test_a_long_sum_does_not_round_its_terms_away(shape, axes, cpu):
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    mean = node(ops.Reduce("mean", axes), Tensor("x", shape, "float32"), shape=kept)
    np.testing.assert_allclose(result_of([mean], np.full(shape, 0.7, "float32"), cpu), 0.7, rtol=1e-5)


def test_a_long_padded_window_takes_each_cell_once():
    values = np.random.default_rng(0).uniform(0, 1, (1, 1, 900, 1)).astype("float32")
    op = ops.AveragePool(kernel=(1, 601), padding=(0, 600, 0, 0))
    expected = [values[0, 0, max(end - 600, 0) : end + 1].mean() for end in range(900)]
    means = result_of([node(op, Tensor("x", values.shape, "float32"))], values)
    np.testing.assert_allclose(means.ravel(), expected, rtol=1e-5)
