"""Which calls a graph becomes."""

import tracemalloc

import numpy as np
import pytest

from hybrid.graph import Quantization, Tensor, constant, ops
from hybrid.lowering.build import lower
from hybrid.lowering.constants import Constants
from hybrid.lowering.pruning import prune
from tests.support.differential import judge
from tests.support.lowered import Lowered, conv, graph_of, image, node, random_inputs
from tvm_ext import cpus
from tvm_ext.plan import Status


def checked(graph):
    lowered, inputs = Lowered(graph), random_inputs(graph)
    assert judge(graph, inputs, lowered(*inputs)) is None
    return lowered


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_a_residual_add_and_an_activation_join_the_convolution(dtype):
    x = image((1, 5, 5, 16), dtype)
    layer = conv(x, 16, (1, 1))
    total = node(ops.Binary("add"), layer.output, x)
    assert len(checked(graph_of(layer, total, node(ops.Unary("hard_swish"), total.output))).labels) == 1


def test_a_value_that_is_also_an_output_is_stored():
    layer = conv(image((1, 5, 5, 16), "float32"), 16, (1, 1))
    last = node(ops.Unary("tanh"), layer.output)
    assert checked(graph_of(layer, last, outputs=(layer.output, last.output))).labels == ["conv 1x1 fp32", "tanh"]


def test_operands_of_a_concat_are_produced_in_place():
    x = image((1, 4, 4, 8), "int8")
    left, right = conv(x, 16, (1, 1)), conv(x, 16, (1, 1), low=0.0)
    joined = node(ops.Concat(3), left.output, right.output, shape=(1, 4, 4, 32))
    flat = node(ops.Reshape(), joined.output, shape=(16, 32))
    assert checked(graph_of(left, right, joined, flat)).labels == ["conv 1x1 int8"] * 2


def test_a_function_of_one_quantized_tensor_is_one_table():
    x = image((3, 100), "int8")
    real = node(ops.Dequantize(), x, dtype="float32")
    square = node(ops.Binary("mul"), real.output, real.output)
    back = node(ops.Quantize(), square.output, dtype="int8", quantization=Quantization(0.25, -128))
    assert checked(graph_of(real, square, back, node(ops.Binary("add"), back.output, x))).labels == ["table"]


def chain_with_unread_channels(dtype):
    first = conv(image((1, 6, 6, 8), dtype), 64, (1, 1), low=0.0)
    middle = conv(first.output, 64, groups=64)
    weights = np.random.default_rng(0).uniform(-1, 1, (16, 1, 1, 64)) * (np.arange(64) % 5 == 0)
    return first, middle, conv(middle.output, 16, (1, 1), weights=weights)


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_channels_that_nothing_reads_are_not_computed(dtype):
    graph = graph_of(*chain_with_unread_channels(dtype))
    assert [layer.output.shape[3] for layer in prune(graph, 16).nodes] == [16, 16, 16]
    checked(graph)


def test_channels_of_an_output_are_all_computed():
    first, middle, last = chain_with_unread_channels("int8")
    graph = graph_of(first, middle, last, outputs=(first.output, last.output))
    assert [layer.output.shape[3] for layer in prune(graph, 16).nodes] == [64, 64, 16]
    checked(graph)


def test_equal_layers_share_their_code_and_constants():
    graphs = [graph_of(conv(image((1, 4, 4, 8), "float16"), 16)) for _ in range(2)]
    one, two = (lower(graphs[:count], cpus.for_this_machine()) for count in (1, 2))
    assert two.plans == one.plans * 2
    assert two.constants == one.constants


@pytest.mark.parametrize(("index", "status"), [(-4, 0), (3, 0), (4, Status.BAD_INDEX), (-5, Status.BAD_INDEX)])
def test_an_index_outside_its_axis_is_reported(index, status):
    table = constant(np.arange(8, dtype=np.float32).reshape(4, 2))
    lowered = Lowered(graph_of(node(ops.Gather(0), table, Tensor("i", (1,), "int64"), shape=(1, 2))))
    lowered(np.int64([index]))
    assert lowered.status == status


@pytest.mark.parametrize(("dtype", "kernel"), [("float32", (31, 31)), ("int8", (1, 2101))])
def test_a_very_large_depthwise_kernel_is_not_unrolled(dtype, kernel):
    lowered = checked(graph_of(conv(image((1, 3, 9, 4), dtype), 4, kernel, groups=4)))
    assert sum(map(len, lowered.build.objects)) < 20_000


def test_equal_weights_are_packed_once_for_each_layout():
    constants, weights, packings = Constants(), np.arange(6, dtype=np.float32), []

    def pack(step):
        return constants.packed(weights.copy(), step, lambda: packings.append(step) or weights[::step])

    assert [pack(step).offset for step in (1, -1, 1, -1)] == [0, 16, 0, 16]
    assert packings == [1, -1]


def test_a_layer_as_wide_as_a_vocabulary_is_lowered_in_little_memory():
    graph = graph_of(conv(image((1, 1, 1, 8), "int8"), 30_000, (1, 1)))
    tracemalloc.start()
    lower([graph], cpus.for_this_machine())
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 50 << 20
    checked(graph)
