"""The check of TVM's code against ONNX's reference, and the helper process in which it runs."""

import os
import signal

import numpy as np
import pytest

from hybrid.compiler import isolation
from hybrid.compiler.foreign_check import check_foreign_nodes
from hybrid.graph import Graph, Tensor, constant
from hybrid.importers.foreign import foreign_node
from tvm_ext import cpus


def floats(*shape):
    return Tensor("x", shape, "float32")


def reasons(*nodes):
    graph = Graph(tuple(x for node in nodes for x in node.inputs), tuple(node.output for node in nodes), nodes)
    return [node.op.fallback_reason for node in check_foreign_nodes(graph, cpus.for_this_machine()).nodes]


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HYBRID_CACHE_DIR", str(tmp_path))


SHRINK = constant(np.array([1, 1, 0.6, 0.6], np.float32))


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "reason"),
    [
        ("Det", [floats(2, 2)], {}, "TVM cannot compile it"),
        ("Resize", [floats(1, 1, 4, 4), None, SHRINK], {"mode": "linear"}, "on ordinary values"),
        ("MeanVarianceNormalization", [floats(2, 2, 2, 2)], {"axes": [0, 2, 3]}, "on zeros"),
        ("ThresholdedRelu", [floats(3)], {}, "on infinities"),
        ("BitwiseAnd", [Tensor("x", (3,), "int8")] * 2, {}, ""),
        ("Softplus", [floats(40)], {}, ""),  # here it is the reference that overflows
        ("GridSample", [floats(1, 64, 80, 80), floats(1, 80, 80, 2)], {}, ""),  # the reference would take minutes
    ],
)
def test_tvms_faults_are_found(op_type, operands, attributes, reason):
    [found] = reasons(foreign_node(op_type, operands, attributes))
    assert reason in found and bool(found) == bool(reason)


def test_identical_nodes_are_checked_once_and_the_verdict_is_kept(monkeypatch):
    calls = []
    monkeypatch.setattr(isolation, "call", lambda *arguments, seconds: calls.append(arguments) or "wrong")
    nodes = [foreign_node("Sin", [floats(size)], outputs=[name]) for name, size in (("a", 3), ("b", 3), ("c", 4))]
    assert reasons(*nodes) == reasons(*nodes) == ["wrong"] * 3
    assert len(calls) == 2


def test_a_crash_in_the_check_leaves_the_node_to_the_reference(monkeypatch):
    call = isolation.call
    monkeypatch.setattr(isolation, "call", lambda *_, seconds: call("os:abort", seconds=seconds))
    assert reasons(foreign_node("Sin", [floats(3)])) == ["the check of TVM's code for it crashed with SIGABRT"]


def test_a_hang_ends_the_helper_and_the_next_call_gets_a_new_one():
    with pytest.raises(isolation.Died, match=r"took more than 0\.1 s"):
        isolation.call("time:sleep", 60, seconds=0.1)
    assert isolation.call("math:sqrt", 4, seconds=60) == 2


def test_a_helper_that_has_gone_is_replaced():
    first = isolation.call("os:getpid", seconds=60)
    os.kill(first, signal.SIGKILL)
    os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
    assert isolation.call("os:getpid", seconds=60) not in (first, os.getpid())


def test_an_interrupt_ends_the_helper():
    helper = isolation.call("os:getpid", seconds=60)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    with pytest.raises(KeyboardInterrupt):
        isolation.call("time:sleep", 600, seconds=600)
    signal.signal(signal.SIGALRM, previous)
    assert not os.path.exists(f"/proc/{helper}")
