"""Simplifying random graphs of all operators, judged by the interpreter on the graph as it was."""

import numpy as np
import pytest

from hybrid.compiler.simplify import simplify
from hybrid.graph import interpreter, ops, validation
from tests.support.random_graphs import random_graph


def results_before_and_after(graph, inputs):
    simplified = simplify(graph)
    validation.check(simplified)
    return zip(interpreter.run(graph, inputs), interpreter.run(simplified, inputs), strict=True)


@pytest.mark.parametrize("family", ["int8", "uint8", "integers"])
def test_integer_results_keep_every_bit(family):
    for seed in range(60):
        graph, inputs = random_graph(seed, family, nodes=8)
        if all(node.op != ops.Quantize("even") for node in graph.nodes):
            for before, after in results_before_and_after(graph, inputs):
                if before.dtype.kind != "f":
                    np.testing.assert_array_equal(after, before, f"seed {seed}", strict=True)


def test_float_results_stay_close():
    smooth = [
        "conv",
        "depthwise",
        "dense",
        "binary",
        "clip",
        "pad",
        "transpose",
        "reshape",
        "slice",
        "concat",
        "reduce",
    ]
    for seed in range(60):
        for before, after in results_before_and_after(*random_graph(seed, "fp32", smooth, nodes=8)):
            largest = np.abs(before[np.isfinite(before)]).max(initial=1)
            np.testing.assert_allclose(after, before, rtol=0, atol=1e-4 * largest, err_msg=f"seed {seed}", strict=True)
