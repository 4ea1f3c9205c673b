"""A sample of `python -m tests.support.differential`, and proof that it would notice a fault."""

import dataclasses
import typing

import numpy as np
import pytest

from hybrid.graph import interpreter, ops
from tests.support import differential
from tests.support.random_graphs import random_graph


@pytest.fixture(scope="module", autouse=True)
def warm():
    differential.warm_up()


@pytest.mark.parametrize("seed", range(28))
def test_generated_code_agrees_with_the_interpreter(seed):
    case = differential.random_case(seed)
    assert differential.fault(case) is None, case


def test_the_random_graphs_hold_every_operator():
    used = [node.op for seed in range(700) for node in random_graph(seed)[0].nodes]
    classes = {cls for cls in vars(ops).values() if isinstance(cls, type) and issubclass(cls, ops.Operator)}
    assert {type(op) for op in used} == {cls for cls in classes if not cls.__subclasses__()}
    for cls, kinds in ((ops.Binary, ops.BinaryKind), (ops.Unary, ops.UnaryKind)):
        assert {op.kind for op in used if isinstance(op, cls)} == set(typing.get_args(kinds))


@pytest.mark.parametrize(("family", "change"), [("int8", 1), ("fp32", 1e-3), ("fp16", 5e-2)])
def test_one_wrong_value_is_noticed(family, change):
    graph, inputs = random_graph(1, family, ["conv"], nodes=1)
    outputs = interpreter.run(graph, inputs)
    assert differential.judge(graph, inputs, outputs) is None
    outputs[0].flat[-1:] += np.asarray(change, outputs[0].dtype)
    assert differential.judge(graph, inputs, outputs).startswith("n0:0 (conv): 1 of")


def test_a_read_past_an_input_is_noticed():
    case = differential.random_case(1, ["unary"])
    short = dataclasses.replace(case, inputs=[array.ravel()[:-1] for array in case.inputs])
    assert "SIGSEGV" in differential.fault(short)
