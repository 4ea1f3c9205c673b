import numpy as np
import pytest

import hybrid
from hybrid import demo
from hybrid.compiler import compile_network
from hybrid.compiler.calibration import calibrate
from hybrid.compiler.layers import joined
from hybrid.compiler.tracing import Tracer
from hybrid.graph import Graph, Node, State, Tensor, interpreter, ops
from hybrid.graph.serialization import encode
from tests.support.nets import Net, interpreted, placed, samples_kept
from tests.support.random_graphs import random_graph

RULES = ("marvell", "extended")


def in_int8(net, samples, **options):
    return compile_network(net.model(), precision="int8", calibration=samples, **options)


def two_convs():
    net = Net(1, 4, 6, 6)
    net.conv(net.op("Relu", net.conv("x", name="first")), name="second")
    return net


def error(net, network, x):
    """Relative to the largest expected value, however small that is."""
    actual, expected = interpreted(network, x)[0], net.expected(x)[0]
    return np.abs(actual - expected).max() / np.abs(expected).max()


def programs(network):
    return [encode(layer.graph) for layer in network.layers]


@pytest.mark.parametrize("rules", RULES)
def test_the_bundled_model_keeps_its_answers(rules):
    images, labels = demo.samples()
    network = compile_network(demo.MODEL, precision="int8", calibration=images[:100], rules=rules)
    assert {each.precision for each in network.placements if each.op in ("Conv", "Gemm")} == {"int8"}
    graph = joined(network)
    assert np.mean([interpreter.run(graph, [x[None]])[0].argmax() for x in images[100:]] == labels[100:]) > 0.96


def test_a_layer_crosses_as_float32_with_a_zero_point():
    net = two_convs()
    layer = in_int8(net, net.samples()).layers[0]
    assert (layer.inputs[0].dtype, layer.graph.inputs[0].dtype) == ("float32", "int8")
    assert layer.graph.inputs[0].quantization.zero_point == -128


def test_samples_may_be_an_array_a_dict_or_a_generator():
    net = two_convs()
    x = net.samples()
    forms = [{"x": x}, x[:, None], x.astype(np.float64), iter(x), ({"x": each[None]} for each in x), list(x)]
    assert all(programs(in_int8(net, form)) == programs(in_int8(net, x)) for form in forms)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([], "holds no samples"),
        (np.zeros((3, 4, 5, 6), np.float32), r"expects samples as float32\[samples, 4, 6, 6\], got float32\[3, 4, 5"),
        (np.zeros((3, 4, 6, 6), np.uint8), "expects float32"),
        ({"y": np.zeros((3, 4, 6, 6))}, "the model's inputs are"),
        ("samples.npz", "got str"),
        (np.float32([0, np.nan]).repeat(144).reshape(2, 4, 6, 6), "sample 1 holds NaN in the input 'x'"),
    ],
)
def test_wrong_samples_are_named(samples, message):
    with pytest.raises(hybrid.Error, match=message):
        in_int8(two_convs(), samples)


def test_memory_does_not_grow_with_the_samples():
    net = Net(1, 8, 128, 128)
    net.conv("x", 8, kernel=1)
    assert samples_kept(net, lambda samples: in_int8(net, samples)) < 8


def test_an_interrupt_comes_through():
    def samples():
        yield np.zeros((1, 4, 6, 6), np.float32)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        in_int8(two_convs(), samples())


@pytest.mark.parametrize("count", [10, 200])
@pytest.mark.parametrize("spoiled", [np.s_[3], np.s_[3, 0, 0, 0], np.s_[::50, 1, 2, 3]])
def test_outliers_do_not_widen_the_ranges(count, spoiled):
    net = two_convs()
    x = net.samples(count)
    x[spoiled] *= 1e4
    network = in_int8(net, x)
    assert placed(network)["first"].precision == placed(network)["second"].precision == "int8"
    assert error(net, network, x[1:2]) < 0.06


def test_many_huge_samples_leave_the_small_ones_in_float():
    net = two_convs()
    x = net.samples(20)
    x[:5] *= 1000
    network = in_int8(net, x)
    assert "the median sample" in placed(network)["first"].reason
    assert max(error(net, network, x[:1]), error(net, network, x[-1:])) < 0.01


@pytest.mark.parametrize(
    ("weights", "bias"),
    [
        ([0, 1, 1, 1], [0, 0, 0, 0]),
        ([0, 0, 0, 0], [1, 2, 3, 4]),
        ([1e-30, 1e-12, 1, 1], [0.5, -0.5, 0, 0]),
        ([1e-4, 1e-4, 1e-4, 1e-4], [1e4, 2e4, -1e4, 3e4]),
        ([1e-12, 1e-12, 1e-12, 1e-12], [0, 0, 0, 0]),
        ([1e4, 1, 1e-4, 1], [0, 0, 0, 0]),
    ],
)
def test_degenerate_weights_and_biases_give_right_results(weights, bias):
    net = Net(1, 4, 6, 6)
    net.conv("x", weights=net.generator.normal(size=(4, 4, 3, 3)) * np.reshape(weights, (4, 1, 1, 1)), bias=bias)
    x = net.samples()
    assert error(net, in_int8(net, x), x[:1]) < 0.02


def test_a_tensor_that_was_always_zero_is_left_in_float():
    net = two_convs()
    network = in_int8(net, np.zeros((4, 4, 6, 6), np.float32))
    assert "only zeros" in placed(network)["first"].reason
    assert placed(network)["first"].precision == "fp16"


def test_sums_that_could_overflow_are_left_in_float_even_on_request():
    net = Net(1, 70_000)
    net.op("Gemm", "x", np.full((70_000, 1), 1e-4), name="wide")
    x = np.float32([1, 0.5]).repeat(70_000).reshape(2, -1)
    network = compile_network(net.model(), precision={"wide": "int8"}, calibration=x)
    assert "overflow 32 bits" in placed(network)["wide"].reason
    assert error(net, network, x[:1]) < 0.01


@pytest.mark.parametrize("rules", RULES)
def test_scores_survive_a_concat_with_boxes(rules):
    net = Net(1, 4, 6, 6)
    boxes = net.conv("x", weights=net.generator.uniform(100, 240, (4, 4, 1, 1)), name="boxes")
    scores = net.conv("x", weights=net.generator.uniform(0.1, 0.4, (2, 4, 1, 1)), bias=[0, 0], name="scores")
    net.op("Reshape", net.op("Concat", boxes, scores, axis=1, name="concat"), net.constant([1, 6, 36], "int64"))
    x = net.samples()
    network = in_int8(net, x, rules=rules)
    assert [placed(network)[name].precision for name in ("boxes", "scores", "concat")] == ["int8", "int8", "fp16"]
    assert "'scores' would keep" in placed(network)["concat"].reason
    assert np.abs(interpreted(network, x[:1])[0] - net.expected(x[:1])[0])[:, 4:].max() < 0.01


def test_a_small_difference_of_large_values_is_left_in_float():
    net = Net(1, 2, 6, 6)
    net.conv("x", weights=np.reshape([1, -1], (1, 2, 1, 1)), name="difference")
    x = net.samples()
    x[:, 1] = x[:, 0] + 0.02 * x[:, 1]
    assert (
        "rounding 'x' to int8 would change the results of 'difference'" in placed(in_int8(net, x))["difference"].reason
    )


def test_a_score_may_be_higher_than_any_in_calibration():
    net = Net(1, 4, 6, 6)
    net.op("Sigmoid", net.conv("x", weights=np.reshape([[7, -7, 0, 0]], (1, 4, 1, 1)), bias=[0]))
    x = net.samples()
    x[:, 0] = np.minimum(x[:, 0], x[:, 1] + 0.1)
    high = x[:1, [1, 0, 2, 3]]
    assert error(net, in_int8(net, x, rules="extended"), high) < 0.02


def test_a_stateful_model_is_calibrated_as_a_stream():
    x, total, result = (Tensor(name, (1, 1), "float32") for name in ("x", "total", "result"))
    add = Node(ops.Binary("add"), (x, total), (result,), ("add",))
    graph = Graph((x, total), (result, result), (add,), state=(State(np.zeros((1, 1), np.float32)),))
    assert calibrate(graph, np.ones((5, 1), np.float32))[result].peak == 5


def test_generated_code_takes_over_and_shows_the_same_tensors():
    graph, inputs = random_graph(2, "int8", ["conv", "max_pool"], nodes=3)
    np.testing.assert_equal(dict(Tracer(graph, runs=10**9).trace(inputs)), dict(Tracer(graph, runs=1).trace(inputs)))


def test_a_clip_is_free_in_int8():
    net = Net(1, 4, 6, 6)
    net.conv(net.relu6(net.pool(net.relu6(net.conv("x")))))
    assert [layer.kind for layer in in_int8(net, net.samples()).layers] == ["mrvl", "llvm"]


def test_a_quantized_source_stays_as_it_is():
    graph, inputs = random_graph(1, "int8", ["conv"], nodes=2)
    for precision in ("int8", "fp32"):
        network = compile_network(graph, precision=precision)
        np.testing.assert_equal(interpreted(network, *inputs), interpreter.run(graph, inputs))
    assert network.placements[0].reason == "the source has it quantized"


@pytest.mark.parametrize("rules", RULES)
def test_random_graphs_stay_close_and_their_precisions_can_be_passed_back(rules):
    operators = ["conv", "depthwise", "conv_transpose", "dense", "mat_mul", "max_pool", "average_pool", "reduce"]
    operators += ["concat", "pad", "slice", "gather", "resize", "transpose", "reshape", "expand", "clip", "conv"]
    errors = []
    for seed in range(50):
        graph, inputs = random_graph(seed, "fp32", operators, nodes=4)
        network = compile_network(graph, precision="int8", calibration=[tuple(inputs)], rules=rules)
        for actual, expected in zip(interpreted(network, *inputs), interpreter.run(graph, inputs), strict=True):
            errors.append(np.sqrt(np.mean((actual - expected) ** 2)) / max(1, np.abs(expected).max()))
        chosen = {each.node: each.precision for each in network.placements if each.precision}
        again = compile_network(graph, precision=chosen, calibration=[tuple(inputs)], rules=rules)
        assert programs(again) == programs(network), seed
    assert max(errors) < 0.04
    assert np.median(errors) < 0.004
