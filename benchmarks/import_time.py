"""Times importing, simplifying and partitioning at 500 and 5,000 nodes: `python -m benchmarks.import_time`."""

import time
from collections.abc import Callable

import numpy as np
import onnx
from onnx import numpy_helper

from hybrid.compiler import compile_network
from hybrid.compiler.simplify import simplify
from hybrid.importers import import_model

_BLOCK = """
    a{i} = Conv<pads=[1, 1, 1, 1]>(x{i}, w)  b{i} = Relu(a{i})  c{i} = Conv<pads=[1, 1, 1, 1]>(b{i}, w)
    d{i} = Tanh(c{i})  x{next} = Add(x{i}, d{i})
"""
_NODES_PER_BLOCK = 5


def residual_chain(node_count: int) -> onnx.ModelProto:
    blocks = node_count // _NODES_PER_BLOCK
    body = "".join(_BLOCK.format(i=i, next=i + 1) for i in range(blocks))
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> chain (float[1, 8, 8, 8] x0) => (x{blocks}) {{ {body} }}'
    )
    model.graph.initializer.append(numpy_helper.from_array(np.full((8, 8, 3, 3), 0.01, np.float32), "w"))
    return model


def least_cpu_seconds(work: Callable[[], object]) -> float:
    rounds = []
    for _ in range(3):
        start = time.process_time()
        work()
        rounds.append(time.process_time() - start)
    return min(rounds)


def measure(node_count: int) -> list[float]:
    model = residual_chain(node_count)
    graph = import_model(model)
    stages = [lambda: import_model(model), lambda: simplify(graph), lambda: compile_network(model)]
    return [least_cpu_seconds(stage) for stage in stages]


if __name__ == "__main__":
    print("Measured CPU seconds, least of 3 rounds. `all` is from the ONNX model to its layers, without code.")
    print(f"{'nodes':>6} {'import':>9} {'simplify':>9} {'all':>9}")
    for count in (500, 5000):
        print(f"{count:>6}", *(f"{seconds:9.3f}" for seconds in measure(count)))
