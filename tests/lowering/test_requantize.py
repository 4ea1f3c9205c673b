"""The cheap forms of rescaling, on every accumulator in a wide range."""

import numpy as np
import pytest

from hybrid.graph import Quantization, Tensor, constant, fixed_point, interpreter, ops
from hybrid.lowering.staircase import fit_line
from tests.support.lowered import Lowered, graph_of, node

REACH = 60_000
SCALES = {
    "ordinary": np.geomspace(2.0**-9, 0.4, 16),
    "powers of two, which give ties": 2.0 ** -np.resize(np.arange(1, 10), 16),
    "small": np.geomspace(2.0**-24, 2.0**-10, 16),
    "with dead channels": np.resize([0.01, 1e-12, 2.0**-31, 0.003], 16),
    "above one": np.geomspace(0.3, 40, 16),
}


def every_accumulator():
    """Rows whose product with the weights counts through -REACH..REACH."""
    coarse, fine = np.divmod(np.arange(-REACH, REACH + 1), 127)
    return np.stack([fine, *((coarse + i) // 4 for i in range(4))], 1).astype(np.int8), np.int8([1, *[127] * 4])


@pytest.mark.parametrize("low", [None, 0.0], ids=["signed", "relu"])
@pytest.mark.parametrize("scales", SCALES)
def test_every_accumulator_gives_the_interpreters_code(scales, low, cpu):
    rows, weights = every_accumulator()
    per_channel = Quantization(1.0, 0, tuple(map(float, np.float32(SCALES[scales]))))
    bias = np.where(SCALES[scales] < 1e-9, 2**30, np.arange(16) * 77 - 500).astype(np.int32)
    operands = constant(np.tile(weights, (16, 1)), "", per_channel), constant(bias)
    x = Tensor("x", rows.shape, "int8", Quantization(1.0))
    graph = graph_of(node(ops.Dense(low=low), x, *operands, shape=(len(rows), 16), quantization=Quantization(1.0, -9)))
    np.testing.assert_array_equal(Lowered(graph, cpu)(rows)[0], interpreter.run(graph, [rows])[0])


def test_ordinary_multipliers_get_the_single_instruction():
    mantissas, shifts = np.array([fixed_point.multiplier(scale) for scale in SCALES["ordinary"]]).T
    assert fit_line(mantissas, shifts, np.full(16, -REACH), np.full(16, REACH), 0, 255) is not None


@pytest.mark.parametrize("kind", ["add", "sub", "mul"])
@pytest.mark.parametrize("seed", range(6))
def test_every_pair_of_codes_gives_the_interpreters_code(kind, seed):
    generator, codes = np.random.default_rng(seed), np.arange(-128, 128, dtype=np.int8)

    def quantization():
        return Quantization(float(np.float32(2 ** generator.uniform(-7, -2))), int(generator.integers(-128, 128)))

    a, b = Tensor("a", (256, 1), "int8", quantization()), Tensor("b", (256,), "int8", quantization())
    graph = graph_of(node(ops.Binary(kind), a, b, shape=(256, 256), quantization=quantization()))
    np.testing.assert_array_equal(Lowered(graph)(codes, codes)[0], interpreter.run(graph, [codes[:, None], codes])[0])
