import numpy as np
import pytest

from hybrid.compiler import compile_network
from hybrid.compiler.precision import to_half
from hybrid.graph import interpreter, validation
from tests.support.nets import Net, interpreted, placed, relative_error
from tests.support.random_graphs import random_graph


def on_host(network):
    return [each.node for each in network.placements if each.kind == "llvm"]


def assert_right(net, network, x):
    assert relative_error(interpreted(network, x)[0], net.expected(x)[0]) < 5e-3


def test_fp16_rounds_weights_and_results_but_not_the_bias():
    net = Net(1, 4, 6, 6)
    net.conv("x")
    layer = compile_network(net.model()).layers[0]
    conv = layer.graph.nodes[-1]
    assert [tensor.dtype for tensor in (*conv.inputs, conv.output)] == ["float16", "float16", "float32", "float16"]
    assert [tensor.dtype for tensor in (*layer.graph.inputs, *layer.inputs)] == ["float16", "float32"]


def test_large_weights_stay_on_the_host_until_the_values_are_bounded():
    net = Net(1, 4, 6, 6)
    large = net.conv(net.conv("x"), weights=net.generator.normal(0, 1e6, (4, 4, 1, 1)), name="large")
    net.conv(net.op("Tanh", net.op("Mul", net.pool(large, name="pool"), 1e-6, name="back"), name="tanh"))
    network = compile_network(net.model(), rules="extended")
    assert on_host(network) == ["large", "pool", "back"]
    assert "must fit fp16" in placed(network)["pool"].reason and "'large'" in placed(network)["pool"].reason
    assert_right(net, network, net.samples(1))
    assert on_host(compile_network(net.model(), rules="extended", precision="fp32")) == []


@pytest.mark.parametrize("masked", [-1e9, np.finfo(np.float32).min])
def test_an_attention_mask_stays_on_the_host_up_to_its_softmax(masked):
    net = Net(1, 8)
    mask = net.op("Mul", net.op("Floor", "x"), masked, name="mask")
    net.dense(net.op("Softmax", net.op("Add", net.dense("x", 8, 8), mask, name="add"), name="softmax"), 8, 2)
    network = compile_network(net.model(), rules="extended")
    assert on_host(network)[-3:] == ["mask", "add", "softmax"]
    assert_right(net, network, np.float32([[0, 0, 0, 0, 0, 1, 1, 1]]))


def test_a_guard_too_small_for_fp16_stays_on_the_host():
    net = Net(1, 4)
    y = net.op("Relu", net.dense("x", 4, 16))
    net.op("Div", y, net.op("Add", y, 1e-12))
    assert_right(net, compile_network(net.model(), rules="extended"), net.samples(1))


def test_calibration_keeps_large_values_on_the_host():
    net = Net(1, 4, 6, 6)
    y = net.conv("x", weights=np.eye(4).reshape(4, 4, 1, 1))
    net.op("Sqrt", net.op("ReduceMean", net.op("Mul", y, y, name="square"), name="mean"), name="root")
    x = net.samples(low=290, high=310)
    network = compile_network(net.model(), rules="extended", calibration=x)
    assert on_host(network) == ["square", "mean", "root"]
    assert "calibration saw" in placed(network)["square"].reason
    assert_right(net, network, x[:1])


def test_a_layer_turned_to_half_is_close_to_its_source():
    graph, inputs = random_graph(3, "fp32", ["conv", "max_pool", "concat"], nodes=4)
    half = to_half(graph)
    validation.check(half)
    assert {tensor.dtype for tensor in (*half.inputs, *half.outputs)} == {"float16"}
    for actual, expected in zip(interpreter.run(half, inputs), interpreter.run(graph, inputs), strict=True):
        assert 0 < relative_error(actual, expected) < 5e-3
