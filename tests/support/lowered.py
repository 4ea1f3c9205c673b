"""Small graphs, and running them through generated code."""

import numpy as np

from hybrid.graph import Graph, Node, Quantization, Tensor, constant, ops
from hybrid.lowering.build import lower
from tvm_ext import cpus
from tvm_ext.native.plans import run_build


def graph_of(*nodes, outputs=None):
    made = [tensor for node in nodes for tensor in node.outputs]
    inputs = dict.fromkeys(t for node in nodes for t in node.inputs if t.data is None and t not in made)
    return Graph(tuple(inputs), outputs or (made[-1],), nodes)


def node(op, *inputs, shape=None, dtype=None, quantization=None):
    """The result is like the first operand unless something else is given."""
    first = inputs[0]
    like = first.quantization if dtype is None else None
    return Node(op, inputs, (Tensor("", shape or first.shape, dtype or first.dtype, quantization or like),))


def image(shape, dtype):
    return Tensor("x", shape, dtype, Quantization(0.05, -90) if dtype == "int8" else None)


def conv(x, outputs, kernel=(3, 3), *, weights=None, **attributes):
    """With random weights, and padding that keeps the size at stride 1."""
    rows, columns = (gap * (taps // 2) for gap, taps in zip(attributes.get("dilations", (1, 1)), kernel, strict=True))
    op = ops.Conv(padding=(rows, columns, rows, columns), **attributes)
    generator, shape = np.random.default_rng(outputs), (outputs, *kernel, x.shape[3] // op.groups)
    weights = generator.uniform(-1, 1, shape) if weights is None else weights
    size = (x.shape[0], *(-(-n // step) for n, step in zip(x.shape[1:3], op.strides, strict=True)), outputs)
    spread, bias = np.sqrt(weights[0].size), generator.uniform(-1, 1, outputs)
    if not x.quantization:
        return node(op, x, constant((weights / spread).astype(x.dtype)), constant(bias.astype("float32")), shape=size)
    filters = constant(np.rint(127 * weights).astype("int8"), "", Quantization(1 / 127))
    result = Quantization(float(np.float32(x.quantization.scale * spread * 2)), 5)
    return node(op, x, filters, constant((bias * 999).astype("int32")), shape=size, quantization=result)


def random_inputs(graph):
    generator = np.random.default_rng(1)
    return [(generator.uniform(-1, 1, t.shape) * (1 if t.is_float else 128)).astype(t.dtype) for t in graph.inputs]


class Lowered:
    def __init__(self, graph, cpu=None):
        self.graph, self.build = graph, lower([graph], cpu or cpus.for_this_machine())
        self.labels = [call.label for call in self.build.plans[0].calls]
        self.status = None

    def __call__(self, *inputs, threads=1):
        outputs = [np.zeros(tensor.shape, tensor.dtype) for tensor in self.graph.outputs]
        self.status = run_build(self.build, 0, [np.ascontiguousarray(array) for array in inputs], outputs, threads)
        return outputs
