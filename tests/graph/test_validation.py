import contextlib
import dataclasses
import itertools
import random

import msgspec
import numpy as np
import pytest

from hybrid.graph import Graph, Node, Quantization, Tensor, constant, interpreter, limits, ops, validation
from hybrid.graph.serialization import decode, encode
from tests.support import differential
from tests.support.mutations import mutate_bytes
from tests.support.random_graphs import OPERATORS, random_graph
from tvm_ext import cpus
from tvm_ext.errors import Error

ODD_VALUES = [
    0,
    1,
    -1,
    2,
    3,
    7,
    255,
    2**31 - 1,
    2**31,
    -(2**63),
    2**64 - 1,
    0.5,
    float("nan"),
    float("inf"),
    None,
    [],
    "",
]
ODD_TEXTS = ["float16", "float32", "float64", "int8", "uint8", "int32", "bool", "O", "V8", "Conv", "Gather", "max"]


def real(*shape, dtype="float32"):
    return Tensor("t", shape, dtype)


def codes(*shape, scale=0.5, zero_point=0):
    return Tensor("q", shape, "int8", Quantization(scale, zero_point))


def ones(*shape, dtype="float32"):
    return constant(np.ones(shape, dtype))


IMAGE = real(1, 5, 5, 4)
FAULTS = {
    "must have the shape": (ops.Conv(), [IMAGE, ones(2, 3, 3, 4), ones(2)], real(1, 5, 5, 2)),
    "do not fit 4 channels": (ops.Conv(groups=2), [IMAGE, ones(2, 1, 1, 4), ones(2)], real(1, 5, 5, 2)),
    "must be positive": (ops.Conv(strides=(0, 1)), [IMAGE, ones(2, 1, 1, 4), ones(2)], real(1, 5, 5, 2)),
    "the limit is": (ops.MaxPool(kernel=(1, 1), strides=(2**40, 1)), [IMAGE], real(1, 1, 5, 4)),
    "must be constants": (ops.Dense(), [real(1, 4), real(2, 4), ones(2)], real(1, 2)),
    "only padding": (ops.MaxPool(kernel=(1, 1), padding=(1, 0, 0, 0)), [IMAGE], real(1, 6, 5, 4)),
    "leaves its operand": (ops.Slice((3,), (2,)), [real(5)], real(2)),
    "cannot be reshaped": (ops.Reshape(), [real(5)], real(6)),
    "differ in type or quantization": (ops.Concat(0), [codes(2), codes(2, scale=1.0)], codes(4)),
    "mixes integer types": (ops.Reshape(), [real(4, dtype="int8")], real(4, dtype="int64")),
    "index lies outside": (ops.Gather(0), [real(1), ones(2, dtype="int64")], real(2)),
    "outside the image": (ops.Resize((4.5,), (0.0,)), [IMAGE], real(1, 1, 1, 4)),
    "do not broadcast": (ops.Binary("add"), [real(2), real(3)], real(3)),
    "cannot take 1 operands": (ops.Binary("add"), [real(2)], real(2)),
    "cannot look up": (ops.Table(), [real(2, dtype="int16"), ones(256)], real(2)),
    "its scale is 0": (ops.Quantize(), [real(2)], codes(2, scale=0.0)),
    "cannot hold its zero point": (ops.Quantize(), [real(2)], codes(2, zero_point=128)),
    "has rank 13": (ops.Reshape(), [real(1)], real(*[1] * (limits.MAX_RANK + 1))),
    "takes 4,294,967,296 bytes": (ops.Expand(), [real(1)], real(2**30)),
    "not supported": (ops.Cast(), [real(1)], real(1, dtype="object")),
}


@pytest.mark.parametrize("complaint", FAULTS)
def test_a_wrong_node_is_refused_with_its_fault(complaint):
    op, inputs, output = FAULTS[complaint]
    graph = Graph(tuple(t for t in inputs if t.data is None), (output,), (Node(op, tuple(inputs), (output,)),))
    with pytest.raises(Error, match=complaint):
        validation.check(graph)


def test_a_tensor_gets_its_value_once_and_before_it_is_read():
    x, y, z = real(1), real(1), real(1)
    first, second = Node(ops.Reshape(), (x,), (y,)), Node(ops.Reshape(), (y,), (z,))
    with pytest.raises(Error, match="read before"):
        validation.check(Graph((x,), (z,), (second, first)))
    with pytest.raises(Error, match="twice"):
        validation.check(Graph((x,), (y,), (first, first)))


def test_a_foreign_node_must_have_the_tensors_of_its_model():
    graph, _ = random_graph(0, "fp32", ["foreign"], nodes=1)
    larger = real(graph.outputs[0].size + 1)
    node = dataclasses.replace(graph.nodes[0], outputs=(larger,))
    with pytest.raises(Error, match="must have the shape"):
        validation.check(Graph(graph.inputs, (larger,), (node,)))


def test_too_many_nodes_are_refused():
    x = real(1)
    with pytest.raises(Error, match="the limit is 200,000"):
        validation.check(Graph((x,), (x,), (Node(ops.Reshape(), (x,), (x,)),) * (limits.MAX_NODES + 1)))


def test_a_decoded_graph_computes_the_same():
    for seed in range(60):
        graph, inputs = random_graph(seed)
        np.testing.assert_equal(interpreter.run(decode(encode(graph)), inputs), interpreter.run(graph, inputs))


def mutate_description(raw, choices: random.Random):
    """Changes values in the description, so that the damage gets past MessagePack."""
    if choices.random() < 0.2:
        return mutate_bytes(raw, choices)
    end = 8 + int.from_bytes(raw[:8], "little")
    description = msgspec.msgpack.decode(raw[8:end])
    places, pending = [], [description]
    while pending:
        container = pending.pop()
        for key in container if isinstance(container, dict) else range(min(len(container), 12)):
            places.append((container, key))
            if isinstance(container[key], dict | list):
                pending.append(container[key])
    for container, key in choices.sample(places, choices.choice([1, 1, 2, 3])):
        old = container[key]
        if isinstance(old, list) and old and choices.random() < 0.7:
            container[key] = choices.choice([old[1:], old + old[-1:], old[::-1]])
        elif isinstance(old, int) and choices.random() < 0.5:
            container[key] = old + choices.choice([-1, 1])
        else:
            container[key] = choices.choice(ODD_TEXTS if isinstance(old, str) else ODD_VALUES)
    text = msgspec.msgpack.encode(description)
    return b"".join([len(text).to_bytes(8, "little"), text, bytes(-(8 + len(text)) % 64), raw[end + -end % 64 :]])


def decode_and_run(raw):
    """The interpreter checks every index and shape, so it fails on a graph that validation should have refused."""
    graph = decode(raw)
    is_small = all(t.size < 20_000 for node in graph.nodes for t in (*node.inputs, *node.outputs))
    is_plain = not any(isinstance(node.op, ops.Foreign) for node in graph.nodes)
    if is_small and is_plain and sum(tensor.size for tensor in graph.inputs) < 100_000:
        interpreter.run(graph, [np.zeros(tensor.shape, tensor.dtype) for tensor in graph.inputs])


def test_a_damaged_program_is_refused_or_runs(fuzz):
    graphs = [random_graph(seed, "mixed", [name], nodes=1)[0] for name in OPERATORS for seed in range(4)]
    fuzz(decode_and_run, [raw for raw in map(encode, graphs) if len(raw) < 100_000], 1500, mutate=mutate_description)


def test_a_damaged_program_that_is_accepted_stays_inside_its_buffers():
    differential.warm_up()
    for name in ("conv", "depthwise", "max_pool", "pad", "resize", "binary"):
        graph, _ = random_graph(0, "int8", [name], nodes=1)
        for number in itertools.count():
            with contextlib.suppress(Error):
                damaged = decode(mutate_description(encode(graph), random.Random(number)))
                if damaged.nodes and damaged.nodes[0].op != graph.nodes[0].op:
                    break
        inputs = [np.ones(tensor.shape, tensor.dtype) for tensor in damaged.inputs]
        assert differential.fault(differential.Case(damaged, inputs, cpus.for_this_machine(), 1)) is None
