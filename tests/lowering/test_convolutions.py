"""The methods that random graphs are too small or too odd to reach."""

import numpy as np
import pytest

from hybrid.graph import Quantization, interpreter
from tests.support.differential import judge
from tests.support.lowered import Lowered, conv, graph_of, image, node, random_inputs

SHAPES = {
    "winograd with partial patches": ((2, 13, 10, 96), 112, (3, 3), {}),
    "winograd with odd channels": ((1, 22, 19, 75), 83, (3, 3), {"low": 0.0}),
    "several bands of rows": ((1, 61, 50, 24), 20, (3, 3), {"strides": (2, 2)}),
    "several bands of one long row": ((1, 45, 47, 40), 72, (1, 1), {}),
    "large weights": ((1, 5, 7, 640), 520, (1, 1), {}),
    "merged pixels": ((1, 12, 16, 3), 8, (3, 3), {"strides": (2, 2)}),
    "folded sums": ((1, 9, 7, 64), 3, (5, 5), {}),
    "joined groups": ((1, 9, 11, 64), 64, (1, 1), {"groups": 16}),
    "depthwise in blocks": ((1, 30, 40, 200), 200, (3, 3), {"groups": 200}),
    "depthwise on few rows": ((1, 2, 24, 40), 40, (5, 5), {"groups": 40}),
    "depthwise along a row": ((1, 6, 20, 24), 24, (1, 7), {"groups": 24}),
    "a batch of single rows": ((9, 1, 2, 33), 48, (1, 5), {}),
}


@pytest.mark.parametrize("dtype", ["int8", "float16"])
@pytest.mark.parametrize("name", SHAPES)
def test_a_convolution_agrees_with_the_interpreter_on_any_number_of_threads(name, dtype, cpu):
    shape, outputs, kernel, attributes = SHAPES[name]
    graph = graph_of(conv(image(shape, dtype), outputs, kernel, **attributes))
    lowered, inputs = Lowered(graph, cpu), random_inputs(graph)
    results = lowered(*inputs)
    assert judge(graph, inputs, results) is None
    np.testing.assert_array_equal(lowered(*inputs, threads=3)[0], results[0])


@pytest.mark.parametrize("kernel", [(3, 3), (5, 5), (3, 5)])
def test_winograd_keeps_float32_accuracy(kernel, cpu):
    graph = graph_of(conv(image((1, 20, 23, 48), "float32"), 64, kernel))
    lowered, inputs = Lowered(graph, cpu), random_inputs(graph)
    assert lowered.labels[0].startswith("winograd")
    np.testing.assert_allclose(lowered(*inputs)[0], interpreter.run(graph, inputs)[0], rtol=0, atol=5e-6)


@pytest.mark.parametrize(("channels", "method"), [(128, "winograd"), (144, "conv")])
def test_integer_winograd_is_taken_only_while_the_largest_sum_fits(channels, method, cpu):
    x = image((1, 16, 16, channels), "int8")
    layer = conv(x, 64, weights=np.ones((64, 3, 3, channels)))
    coarse = node(layer.op, *layer.inputs, shape=layer.output.shape, quantization=Quantization(128.0, -128))
    graph, extreme = graph_of(coarse), np.full(x.shape, 127, np.int8)
    lowered, [expected] = Lowered(graph, cpu), interpreter.run(graph, [extreme])
    assert lowered.labels == [f"{method} 3x3 int8"]
    assert -128 < expected.min() < expected.max() < 127
    np.testing.assert_array_equal(lowered(extreme)[0], expected)
