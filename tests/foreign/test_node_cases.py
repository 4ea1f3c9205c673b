"""A seeded sample of ONNX's node tests. `node_cases.py` runs them all."""

import collections
import random
import re

import numpy as np
import pytest

from hybrid.graph import interpreter, ops
from hybrid.importers import import_model
from tests.foreign import node_cases

RARE = (
    "dft", "stft", "resize.*(cubic|antialias)", "l[12p]normalization", "reduce_log_sum_exp_(?!empty)", "hardmax",
    "reduce_m.._bool", "eyelike", "constant_pad(?!_negative_pads)",
)  # fmt: skip


@pytest.fixture(scope="module")
def cases():
    return node_cases.collect()


def test_a_sample_passes_mostly_in_native_code(cases):
    outcomes = {case.name: node_cases.run(case) for case in random.Random(0).sample(cases, 60)}
    counts = collections.Counter(outcome for outcome, _ in outcomes.values())
    failed = {name: found for name, found in outcomes.items() if found[0] in ("wrong", "refused")}
    assert {name: found for name, found in failed.items() if "'bfloat16', which is not supported" not in found[1]} == {}
    assert counts["native"] >= 0.75 * len(outcomes)


@pytest.mark.parametrize("pattern", RARE)
def test_a_rare_operator_is_spelled_in_common_ones(cases, pattern):
    chosen = [case for case in cases if re.match(f"test_{pattern}", case.name)]
    assert chosen
    for case in chosen:
        graph = import_model(case.model)
        foreign = {node.op.op_type for node in graph.nodes if isinstance(node.op, ops.Foreign)}
        assert case.model.graph.node[0].op_type not in foreign, case.name
        [result] = interpreter.run(graph, list(case.inputs.values()))
        np.testing.assert_allclose(result, case.outputs[0], case.rtol, node_cases.ROUNDING, err_msg=case.name)
