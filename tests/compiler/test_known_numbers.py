"""Cases in which other int8 runtimes have been wrong."""

import numpy as np
import pytest

import hybrid
from hybrid.graph import Graph, Node, Quantization, Tensor, constant, ops
from tests.support.nets import Net
from tvm_ext import cpus

CPUS = [cpu.name for cpu in cpus.available()]


def dense(depth, weight, weight_scale, bias, result):
    x, y = Tensor("x", (1, depth), "int8", Quantization(1.0, -128)), Tensor("y", (1, 16), "int8", result)
    weights = constant(np.full((16, depth), weight, np.int8), quantization=Quantization(weight_scale))
    node = Node(ops.Dense(), (x, weights, constant(np.full(16, bias, np.int32))), (y,), ("dense",))
    return Graph((x,), (y,), (node,), {"dense": "Dense"})


@pytest.mark.parametrize("cpu", CPUS)
def test_a_value_just_above_a_tie_rounds_up(cpu):
    model = hybrid.compile(dense(1, 5, 0.011111111910680305, 0, Quantization(1.0, -126)), cpu=cpu)
    assert model(np.int8([[117 - 128]])).tolist() == [[-119] * 16]  # 585 is 6.5000005 steps.


@pytest.mark.parametrize("cpu", CPUS)
def test_pairs_of_the_largest_products_do_not_saturate(cpu):
    model = hybrid.compile(dense(256, 127, 1.0, 42 - 256 * 255 * 127, Quantization(1.0)), cpu=cpu)
    assert model(np.full((1, 256), 127, np.int8)).tolist() == [[42] * 16]


def test_a_traced_run_gives_the_bits_of_a_plain_one():
    net = Net(1, 4, 6, 6)
    net.conv(net.op("Relu", net.conv("x")), name="last")
    x = net.samples()
    model = hybrid.compile(net.model(), precision="int8", calibration=x)
    assert np.array_equal(hybrid.compare(model, x[:1]).tensor("last").actual, model(x[:1]))
