"""Small ONNX models written as text, with ONNX Runtime as their judge."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from hybrid.compiler.rules import operator_name
from hybrid.compiler.simplify import simplify
from hybrid.graph import interpreter, ops, validation
from hybrid.importers import import_model


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def model_of(body, inputs, outputs="y", opset=17, **constants):
    """`body` is in ONNX's textual syntax. `inputs` maps names to arrays, or to the shapes of float32 ones."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]> test () => () {{ {body} }}'
    )
    for name, value in inputs.items():
        dtype, shape = (value.dtype, value.shape) if isinstance(value, np.ndarray) else (np.dtype("float32"), value)
        model.graph.input.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs.split())
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 and not isinstance(value, np.ndarray) else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def session_of(model, optimize=False):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source, options)


def error(result, expected):
    """The largest difference, divided by the largest expected magnitude if that is above 1."""
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    difference = np.abs(result.astype(float) - expected.astype(float)).max(initial=0)
    return difference / max(1, np.abs(expected.astype(float)).max(initial=0))


def assert_agrees(model, inputs, tolerance=1e-5):
    """Checks the imported and the simplified graph against ONNX Runtime, and returns the simplified one."""
    arrays = {n: v if isinstance(v, np.ndarray) else normal(*v, seed=i + 1) for i, (n, v) in enumerate(inputs.items())}
    expected = session_of(model).run(None, arrays)
    imported = import_model(model)
    simplified = simplify(imported)
    for graph in (imported, simplified):
        validation.check(graph)
        for result, wanted in zip(interpreter.run(graph, list(arrays.values())), expected, strict=True):
            assert error(result, wanted) <= tolerance
    return simplified


def checked(body, inputs, outputs="y", opset=17, tolerance=1e-5, **constants):
    return assert_agrees(model_of(body, inputs, outputs, opset, **constants), inputs, tolerance)


def operators(graph):
    """The names of a graph's operators, but for reshapes, which cost nothing."""
    return [operator_name(node.op) for node in graph.nodes if not isinstance(node.op, ops.Reshape)]


def is_native(graph):
    return not any(isinstance(node.op, ops.Foreign) for node in graph.nodes)
