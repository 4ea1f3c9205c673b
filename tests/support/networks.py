"""Networks that are cut into layers by hand, so that a test decides what crosses each boundary."""

import numpy as np

from hybrid.archive.contents import Contents
from hybrid.graph import Graph, Node, Quantization, State, Tensor, constant, ops
from hybrid.graph.network import Layer, Network
from hybrid.runtime.model import Model


def model_of(inputs, outputs, layers, state=(), **options):
    names = tuple(tensor.name for tensor in outputs)
    network = Network(tuple(inputs), tuple(outputs), names, tuple(layers), (), tuple(map(State, state)))
    return Model(Contents.of(network), **options)


def layer_of(name, kind, op, inputs, output, constants=()):
    """One node, whose types are those of the executor's tensors."""
    node = Node(op, (*inputs, *map(constant, constants)), (output,), (name,))
    inputs = tuple(dict.fromkeys(inputs))
    return Layer(name, kind, Graph(inputs, (output,), (node,)), inputs, (output,))


def echo(**options):
    """An MRVL layer that returns its inputs: through int8 (scale 0.5, zero point 3), as int16, through fp16."""
    outer = [Tensor("a", (1, 5), "float32"), Tensor("b:0", (3,), "int16"), Tensor("c/d.e", (2, 2), "float32")]
    inner = [Tensor("a", (1, 5), "int8", Quantization(0.5, 3)), outer[1], Tensor("c/d.e", (2, 2), "float16")]
    results, packed = ([Tensor(f"{t.name} out", t.shape, t.dtype, t.quantization) for t in ts] for ts in (outer, inner))
    nodes = tuple(Node(ops.Reshape(), (x,), (y,), (x.name,)) for x, y in zip(inner, packed, strict=True))
    layer = Layer("echo", "mrvl", Graph(tuple(inner), tuple(packed), nodes), tuple(outer), tuple(results))
    return model_of(outer, results, [layer], **options)


def echo_inputs():
    return np.float32([[0, 0.25, -0.75, 100, -100]]), np.int16([1, -2, 300]), np.float32([[1, 0.1], [-2, 65504]])


def affine(size=4, **options):
    """(x + 1) * 2 on float32[1, size]: the sum on the accelerator, the product on the host."""
    x, middle, y = (Tensor(name, (1, size), "float32") for name in ("x", "middle", "y"))
    layers = [
        layer_of("add", "mrvl", ops.Binary("add"), [x], middle, [np.ones((1, 1), np.float32)]),
        layer_of("double", "llvm", ops.Binary("mul"), [middle], y, [np.full((1, 1), 2, np.float32)]),
    ]
    return model_of([x], [y], layers, **options)


def running_total(**options):
    """A stateful model: the sum of its inputs so far, starting from 10, which crosses in fp16 to be doubled."""
    x, before, after, y = (Tensor(name, (1, 2), "float32") for name in ("x", "before", "after", "y"))
    half, doubled = (Tensor(name, (1, 2), "float16") for name in ("after", "y"))
    program = Graph((half,), (doubled,), (Node(ops.Binary("add"), (half, half), (doubled,), ("double",)),))
    layers = [
        layer_of("add", "llvm", ops.Binary("add"), [x, before], after),
        Layer("double", "mrvl", program, (after,), (y,)),
    ]
    return model_of([x, before], [y, after], layers, [np.full((1, 2), 10, np.float32)], **options)
