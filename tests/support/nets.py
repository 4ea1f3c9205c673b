"""Small float ONNX models in NCHW, written one node at a time. A node and its result have the same name."""

import tracemalloc

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from hybrid.analysis.work import multiply_adds
from hybrid.compiler.layers import joined
from hybrid.graph import interpreter, validation


class Net:
    def __init__(self, *shape, seed=0):
        self.generator = np.random.default_rng(seed)
        self.inputs, self.nodes, self.constants = {"x": shape}, [], []

    def constant(self, values, dtype=np.float32):
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def op(self, op_type, *operands, name=None, **attributes):
        """Operands that are no names become float constants."""
        name = name or f"{op_type.lower()}_{len(self.nodes)}"
        operands = [item if isinstance(item, str) else self.constant(item) for item in operands]
        self.nodes.append(helper.make_node(op_type, operands, [name], name, **attributes))
        return name

    def conv(self, x, channels=4, results=None, *, kernel=3, group=1, weights=None, bias=None, **attributes):
        """Keeps the height and width, unless `attributes` say otherwise."""
        shape = (results or channels, channels // group, kernel, kernel)
        weights = self.generator.normal(0, np.prod(shape[1:]) ** -0.5, shape) if weights is None else weights
        bias = self.generator.normal(0, 0.1, len(weights)) if bias is None else bias
        attributes.setdefault("pads", [np.shape(weights)[-1] // 2] * 4)
        return self.op("Conv", x, weights, bias, group=group, **attributes)

    def dense(self, x, width, results, **attributes):
        weights = self.generator.normal(0, width**-0.5, (results, width))
        return self.op("Gemm", x, weights, self.generator.normal(0, 0.1, results), transB=1, **attributes)

    def relu6(self, x, **attributes):
        return self.op("Clip", x, 0, 6, **attributes)

    def pool(self, x, op_type="MaxPool", **attributes):
        return self.op(op_type, x, kernel_shape=[3, 3], pads=[1] * 4, **attributes)

    def model(self, *outputs):
        """The outputs are by default the results that no node reads."""
        read = {name for node in self.nodes for name in node.input}
        outputs = outputs or [node.name for node in self.nodes if node.name not in read]
        graph = helper.make_graph(
            self.nodes,
            "net",
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in self.inputs.items()],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            self.constants,
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)

    def samples(self, count=16, low=0.0, high=1.0):
        return self.generator.uniform(low, high, (count, *self.inputs["x"][1:])).astype(np.float32)

    def expected(self, x, *outputs):
        """ONNX Runtime's results for one input."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        return onnxruntime.InferenceSession(self.model(*outputs).SerializeToString(), options).run(None, {"x": x})


def residual_chain(nodes):
    net, x = Net(1, 2, 2, 2), "x"
    while len(net.nodes) < nodes:
        a = net.op("Relu", net.conv(x, 2, kernel=1))
        x = net.op("Add", net.op("Tanh", net.conv(a, 2, kernel=1)), a)
    return net.model()


def relative_error(actual, expected):
    """The largest difference, divided by the largest expected magnitude or by 1."""
    return np.abs(actual - expected).max() / max(1, np.abs(expected).max())


def interpreted(network, *inputs):
    """A compiled network's outputs by the NumPy interpreter, which spares a test the generation of code."""
    graph = joined(network)
    validation.check(graph)
    return interpreter.run(graph, inputs)


def int8_share(model):
    nodes = [node for layer in model.network.layers for node in layer.graph.nodes]
    return sum(multiply_adds(node) for node in nodes if node.precision == "int8") / sum(map(multiply_adds, nodes))


def placed(network):
    return {placement.node: placement for placement in network.placements}


def samples_kept(net, consume):
    """How many samples' worth more memory `consume` takes for 40 than for 4. Python's own pools vary by some MB."""
    peaks = []
    for count in (4, 40):
        tracemalloc.start()
        consume(net.samples(1) for _ in range(count))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return (peaks[1] - peaks[0]) / net.samples(1).nbytes
