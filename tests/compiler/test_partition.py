import random
import sys

import numpy as np
import pytest

from hybrid.compiler import compile_network
from hybrid.compiler.regions import find_regions, schedule
from hybrid.graph import Graph, Node, Tensor, constant, interpreter, ops
from tests.support.nets import Net, interpreted, placed, relative_error, residual_chain
from tests.support.onnx_models import model_of, normal
from tests.support.random_graphs import random_graph


def classifier(net):
    net.op("Softmax", net.dense(net.op("Flatten", net.op("GlobalAveragePool", net.conv("x"))), 4, 3))


def ten_clipped_convs(net):
    x = "x"
    for _ in range(10):
        x = net.relu6(net.conv(x))


def concat_of_convs(net):
    net.conv(net.op("Concat", net.conv("x"), net.conv("x"), axis=1), 8)


def side_branch(net):
    a = net.conv("x")
    net.op("Add", net.op("Relu", net.conv(a)), net.op("Tanh", a))


def two_denses(net):
    flat = net.op("Flatten", "x")
    net.op("Add", net.dense(flat, 144, 3), net.dense(net.op("Tanh", flat), 144, 3))


def concat_with_host_operand(net):
    a = net.conv("x")
    net.conv(net.op("Concat", a, net.op("Tanh", a), axis=1), 8)


# What TVM 0.19 gives: the batch, the graph, the outputs of each MRVL layer, and the operators on the host.
EXPECTED = {
    "classifier": (1, classifier, [1], ["Softmax"]),
    "batch of 8": (8, lambda net: net.conv("x"), [1], []),
    "batch of 9": (9, lambda net: net.conv("x"), [], ["Conv"]),
    "lone pool": (1, lambda net: net.pool("x"), [], ["MaxPool"]),
    "relu behind a pool": (1, lambda net: net.conv(net.op("Relu", net.pool(net.conv("x")))), [1, 1], ["Relu"]),
    "relu6": (1, ten_clipped_convs, [1] * 10, ["Clip"] * 10),
    "concat": (1, concat_of_convs, [1], []),
    "concat in a batch": (2, concat_of_convs, [2, 1], ["Concat"]),
    "side branch": (1, side_branch, [2], ["Tanh", "Add"]),
    "pool before the host": (1, lambda net: net.conv(net.op("Tanh", net.pool("x"))), [1], ["MaxPool", "Tanh"]),
    "add of rank 2": (1, two_denses, [2, 1], ["Tanh", "Add"]),
    "large window": (1, lambda net: net.conv("x", kernel=11, strides=[5, 5], dilations=[2, 2], pads=[10] * 4), [1], []),
    "groups": (1, lambda net: net.conv("x", group=2), [], ["Conv"]),
    "depthwise": (1, lambda net: net.conv("x", group=4), [1], []),
    "depth multiplier": (1, lambda net: net.conv("x", 4, 8, group=4), [], ["Conv"]),
    "input plus conv": (1, lambda net: net.op("Add", "x", net.conv("x")), [1], ["Add"]),
    "conv plus input": (1, lambda net: net.op("Add", net.conv("x"), "x"), [1], []),
    "concat with the input": (1, lambda net: net.op("Concat", net.conv("x"), "x", axis=1), [1], ["Concat"]),
    "open concat": (1, concat_with_host_operand, [1], ["Tanh", "Concat", "Conv"]),
}


@pytest.mark.parametrize("case", EXPECTED)
def test_the_marvell_rules_give_the_vendors_partition(case):
    batch, build, outputs, on_host = EXPECTED[case]
    build(net := Net(batch, 4, 6, 6))
    network = compile_network(net.model(), precision="fp32")
    assert [len(layer.outputs) for layer in network.layers if layer.kind == "mrvl"] == outputs
    assert [each.op for each in network.placements if each.kind == "llvm"] == on_host
    assert all(each.reason for each in network.placements if each.kind == "llvm")
    x = net.samples(batch)
    assert relative_error(interpreted(network, x)[0], net.expected(x)[0]) < 1e-5


@pytest.mark.parametrize("case", EXPECTED)
def test_the_extended_rules_take_all_of_a_graph_with_heavy_work(case):
    batch, build, *_ = EXPECTED[case]
    build(net := Net(batch, 4, 6, 6))
    kinds = [layer.kind for layer in compile_network(net.model(), rules="extended").layers]
    assert kinds == ["llvm" if case == "lone pool" else "mrvl"]


def test_a_pruned_region_leaves_a_gap_in_the_names():
    net = Net(1, 4, 6, 6)
    net.conv(net.op("Tanh", net.pool("x")))
    assert [each.name for each in compile_network(net.model()).layers if each.kind == "mrvl"] == ["tvmgen_mrvl_main_1"]


def test_a_reason_gives_the_limit_and_what_was_found():
    net = Net(1, 8, 6, 6)
    net.conv("x", 8, group=4, name="grouped")
    reason = placed(compile_network(net.model()))["grouped"].reason
    assert reason == "groups must be 1 or equal the input and output channels, found 4 groups for 8 and 8 channels"


@pytest.mark.parametrize("first", [False, True])
def test_a_mean_over_height_and_width_is_offloaded(first):
    net = Net(1, 4, 6, 6)
    net.dense(net.op("ReduceMean", "x" if first else net.conv("x"), axes=[2, 3], keepdims=0), 4, 3)
    assert [layer.kind for layer in compile_network(net.model()).layers] == ["mrvl"]


def test_a_detour_over_the_host_makes_no_cycle():
    net = Net(1, 4, 6, 6)
    a = net.conv("x")
    net.conv(net.op("Add", a, net.op("Tanh", a)))
    assert [layer.kind for layer in compile_network(net.model()).layers] == ["mrvl", "llvm", "mrvl", "llvm"]


def test_the_host_gets_an_input_unrounded_although_the_accelerator_transposes_it():
    net = Net(1, 4, 6, 6)
    net.op("Mul", net.op("Clip", net.op("Abs", net.conv("x")), 1, 1), "x")
    x = net.samples(1)
    assert np.array_equal(interpreted(compile_network(net.model()), x)[0], x)


def test_outputs_may_be_inputs_constants_or_repeats():
    x, y, fixed = Tensor("x", (2,), "float32"), Tensor("y", (2,), "float32"), constant(np.float32([5, 6]), "fixed")
    graph = Graph((x,), (y, x, fixed, y), (Node(ops.Unary("neg"), (x,), (y,), ("neg",)),), {"neg": "Neg"})
    network = compile_network(graph)
    assert all(tensor.data is None for tensor in network.outputs)
    assert np.array_equal(interpreted(network, np.float32([1, 2])), [[-1, -2], [1, 2], [5, 6], [-1, -2]])


@pytest.mark.parametrize("rules", ["marvell", "extended"])
def test_random_graphs_keep_their_results_and_account_for_every_node(rules):
    operators = ["conv", "depthwise", "dense", "max_pool", "concat", "clip", "pad", "reshape", "transpose", "softmax"]
    for seed in range(60):
        graph, inputs = random_graph(seed, ["fp32", "int8", "uint8"][seed % 3], operators, nodes=12)
        network = compile_network(graph, precision="fp32", rules=rules)
        for actual, expected in zip(interpreted(network, *inputs), interpreter.run(graph, inputs), strict=True):
            assert relative_error(actual.astype(float), expected.astype(float)) < 1e-5, seed
        assert [each.node for each in network.placements] == list(graph.source_ops)
        assert all(each.reason for each in network.placements if each.kind == "llvm")


def random_dag(seed, count, reach):
    """A graph of nodes that mean nothing, and a random part of them."""
    choices, tensors, nodes = random.Random(seed), [Tensor("x", (), "float32")], []
    for _ in range(count):
        operands = tuple(choices.choices(tensors[-reach:], k=choices.randint(1, 3)))
        tensors.append(Tensor("", (), "float32"))
        nodes.append(Node(ops.Concat(0), operands, (tensors[-1],)))
    return Graph((tensors[0],), (tensors[-1],), tuple(nodes)), {node for node in nodes if choices.random() < 0.7}


def can_run(graph, regions):
    return sum(map(len, schedule(graph, regions))) == len(graph.nodes)


def test_regions_form_no_cycle_and_no_two_neighbours_could_merge():
    for seed in range(150):
        graph, offloaded = random_dag(seed, 25, 2 + seed % 9)
        regions = find_regions(graph, offloaded)
        assert {node for region in regions for node in region} == offloaded
        known = set(graph.inputs)
        for node in (node for layer in schedule(graph, regions) for node in layer):
            assert known.issuperset(node.inputs)
            known.add(node.output)
        assert len(known) == 1 + len(graph.nodes)
        for first in regions:
            for second in regions:
                made = {node.output for node in first}
                if first is not second and any(made.intersection(node.inputs) for node in second):
                    others = [region for region in regions if region is not first and region is not second]
                    assert not can_run(graph, [*others, first + second]), seed


def calls_made(function, *arguments):
    """A measure of work that no other process disturbs."""
    count = 0

    def tally(*_):
        nonlocal count
        count += 1

    sys.setprofile(tally)
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("reach", [3, 30])
def test_finding_regions_takes_work_in_proportion_to_the_graph(reach):
    small, large = (calls_made(find_regions, *random_dag(0, count, reach)) for count in (500, 5000))
    assert large < 14 * small


def test_compiling_takes_work_in_proportion_to_the_graph():
    compile_network(residual_chain(5))
    small, large = (calls_made(compile_network, residual_chain(nodes)) for nodes in (50, 500))
    assert large < 11 * small


def test_an_unusual_form_of_an_offloaded_operator_is_called_so():
    source = model_of("y = Conv(x, w)", {"x": (1, 1, 2, 2, 2)}, w=normal(1, 1, 1, 1, 1))
    [placement] = compile_network(source).placements
    assert "lack this form of Conv" in placement.reason
