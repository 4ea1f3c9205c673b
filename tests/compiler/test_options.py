import pytest

import hybrid
from hybrid.compiler import compile_network
from tests.support.nets import Net, interpreted, placed, relative_error


@pytest.fixture
def net():
    net = Net(1, 4, 6, 6)
    first = net.op("Relu", net.conv("x", name="first"), name="relu")
    net.conv(net.pool(net.conv(first, name="second"), name="pool"), name="third")
    return net


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int4"}, "precision must be one of 'int8', 'fp16', 'fp32'; got 'int4'"),
        ({"precision": ["int8"]}, "precision must be one of"),
        ({"precision": {"first": 8}}, "precision must be one of"),
        ({"precision": {"frist": "fp32"}}, "names 'frist', which is no node of this model. Did you mean 'first'"),
        ({"precision": "int8"}, "pass them as calibration"),
        ({"precision": {"first": "int8"}}, "pass them as calibration"),
        ({"target": "cuda"}, "target must be"),
        ({"rules": "all"}, "rules must be one of 'marvell', 'extended'"),
        ({"tiles": 3}, "tiles must be one of 1, 2, 4, 8"),
        ({"tiles": True}, "tiles must be one of"),
        ({"host": ["Conv", "Softmax"]}, "host names 'Softmax', which is neither a node nor an operator type"),
        ({"host": 3}, "host must be node names or operator types"),
        ({"cpu": "z80"}, "cpu must be one of"),
    ],
)
def test_a_wrong_option_is_named(net, options, message):
    with pytest.raises(hybrid.Error, match=message):
        compile_network(net.model(), **options)


@pytest.mark.parametrize(
    ("host", "on_host"),
    [
        ("second", ["second"]),
        (["maxpool"], ["pool"]),
        (["relu"], ["relu"]),
        (["Conv"], ["first", "relu", "second", "pool", "third"]),
    ],
)
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_host_keeps_nodes_by_name_or_type(net, host, on_host, precision):
    x = net.samples()
    network = compile_network(net.model(), host=host, precision=precision, calibration=x)
    assert [each.node for each in network.placements if each.kind == "llvm"] == on_host
    assert relative_error(interpreted(network, x[:1])[0], net.expected(x[:1])[0]) < 0.03


def test_the_llvm_target_keeps_floats_exact(net):
    network, x = compile_network(net.model(), target="llvm"), net.samples(1)
    assert [layer.kind for layer in network.layers] == ["llvm"]
    assert {(each.precision, each.reason) for each in network.placements} == {("fp32", "the target is llvm")}
    assert relative_error(interpreted(network, x)[0], net.expected(x)[0]) < 1e-5


def test_the_llvm_target_takes_int8(net):
    x = net.samples()
    network = compile_network(net.model(), target="llvm", precision="int8", calibration=x)
    assert {each.precision for each in network.placements} == {"int8"}
    assert relative_error(interpreted(network, x[:1])[0], net.expected(x[:1])[0]) < 0.03


def test_a_change_of_precision_does_not_cut_a_layer(net):
    x, precision = net.samples(), {"first": "int8", "second": "fp32"}
    network = compile_network(net.model(), precision=precision, calibration=x)
    assert [layer.kind for layer in network.layers] == ["mrvl", "llvm"]
    found = [placed(network)[name].precision for name in ("first", "relu", "second", "third")]
    assert found == ["int8", "int8", "fp32", "fp16"]
    assert relative_error(interpreted(network, x[:1])[0], net.expected(x[:1])[0]) < 0.03


def test_a_star_stands_for_the_other_nodes(net):
    network = compile_network(net.model(), precision={"*": "int8", "third": "fp16"}, calibration=net.samples())
    assert [placed(network)[name].precision for name in ("first", "second", "third")] == ["int8", "int8", "fp16"]
