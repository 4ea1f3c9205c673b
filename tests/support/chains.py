"""Small ONNX models whose nodes follow one another, for tests of reports and of the command line."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

HOSTILE_NAMES = (
    "<script>document.title='run'</script>",
    'a"];',
    "</svg></title><img src=x>",
    "[bold]x[/bold] &amp; {{ 7 * 7 }}",
)


def chain(op_types, names=None, *, channels=2, size=4, input_name="x", output_name="y"):
    """float32[1, channels, size, size] through the operators. A Conv is 1x1."""
    names = names or [f"{op.lower()}_{i}" for i, op in enumerate(op_types)]
    values = [input_name, *(f"{name} out" for name in names[:-1]), output_name]
    generator = np.random.default_rng(0)
    nodes, weights = [], []
    for i, (op, name) in enumerate(zip(op_types, names, strict=True)):
        operands = [values[i]]
        if op == "Conv":
            array = generator.normal(0, channels**-0.5, (channels, channels, 1, 1)).astype(np.float32)
            weights.append(numpy_helper.from_array(array, f"w{i}"))
            operands.append(f"w{i}")
        nodes.append(helper.make_node(op, operands, [values[i + 1]], name))
    shape = [1, channels, size, size]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in (input_name, output_name)]
    graph = helper.make_graph(nodes, "chain", *ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def hostile_chain():
    return chain(["Conv", "Sigmoid", "Conv", "Tanh"], HOSTILE_NAMES, input_name="<b>in</b>", output_name="<i>out</i>")
