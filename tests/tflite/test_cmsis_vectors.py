"""CMSIS-NN's int8 vectors. They give multipliers, from which these tests work back to scales."""

import numpy as np
import pytest

from hybrid.graph import Graph, Node, Quantization, Tensor, constant, ops
from tests.support.engines import ENGINES, runners


def real(case, prefix=""):
    return case[f"{prefix}multiplier"] * 2.0 ** (case[f"{prefix}shift"] - 31)


def operand(case, key="input", scale=1.0):
    return Tensor(key, case[key].shape, "int8", Quantization(float(scale), -int(case.get(f"{key}_offset", 0))))


def result(case, scale=1.0):
    return Tensor("y", case["expected"].shape, "int8", Quantization(float(scale), int(case.get("output_offset", 0))))


def bounds(case, y):
    low, high = (case["activation"] - y.quantization.zero_point) * y.quantization.scale
    return {"low": float(low), "high": float(high)}


def window(case):
    names = {"stride": "strides", "padding": "padding", "dilation": "dilations", "kernel": "kernel"}
    return {name: tuple(case[key].tolist()) for key, name in names.items() if key in case}


def linear(case, kind, weights, **attributes):
    scales = Quantization(1.0, -int(case.get("weight_offset", 0)), tuple(real(case).tolist()))
    operands, y = (operand(case), constant(weights, quantization=scales), constant(case["bias"])), result(case)
    return Node(kind(**window(case), **bounds(case, y), **attributes), operands, (y,))


def pool(case, kind):
    return Node(kind(**window(case), **bounds(case, result(case))), (operand(case),), (result(case),))


def mul(case):
    y = result(case)
    return Node(ops.Binary("mul", **bounds(case, y)), (operand(case, scale=real(case)), operand(case, "input2")), (y,))


def add(case):
    a, b = operand(case, scale=real(case, "input_")), operand(case, "input2", real(case, "input2_"))
    y = result(case, 1 / real(case) / 2 ** int(case["left_shift"]))
    return Node(ops.Binary("add", **bounds(case, y)), (a, b), (y,))


def softmax(case):
    y = Tensor("y", case["expected"].shape, "int8", Quantization(1 / 256, -128))
    return Node(ops.Softmax(), (operand(case, scale=real(case) / 2**26),), (y,))


NODES = {
    "conv": lambda case: linear(case, ops.Conv, case["weights"], groups=int(case["groups"])),
    "depthwise": lambda case: linear(case, ops.Conv, case["weights"].swapaxes(0, 3), groups=case["input"].shape[3]),
    "fully_connected": lambda case: linear(case, ops.Dense, case["weights"]),
    "avg_pool": lambda case: pool(case, ops.AveragePool),
    "max_pool": lambda case: pool(case, ops.MaxPool),
    "mul": mul,
    "add": add,
    "softmax": softmax,
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("operator", NODES)
def test_every_vector_is_reproduced(shared, operator, engine):
    file = np.load(shared / "vectors" / "cmsis_nn" / f"{operator}.npz")
    cases = {
        str(name): {key.split("/")[1]: file[key] for key in file if key.startswith(f"{name}/")}
        for name in file["cases"]
    }
    nodes = [NODES[operator](case) for case in cases.values()]
    graphs = [Graph(tuple(t for t in node.inputs if t.data is None), node.outputs, (node,)) for node in nodes]
    for (name, case), graph, run in zip(cases.items(), graphs, runners(engine, graphs), strict=True):
        (found,) = run([case[tensor.name] for tensor in graph.inputs])
        np.testing.assert_array_equal(found, case["expected"], err_msg=name)
