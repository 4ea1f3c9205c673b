"""Operators that work on each element by itself."""

from collections.abc import Callable

import numpy as np

from hybrid.graph import Node, fixed_point, ops
from hybrid.graph.interpreter import activations
from hybrid.graph.interpreter.quantized_activations import unary_table
from hybrid.graph.interpreter.results import centred, clamped, requantized


def truncated_quotient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Integer division as in C, except that division by zero gives 0."""
    return (a - np.fmod(a, b)) // b


_BINARY: dict[ops.BinaryKind, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "add": np.add,
    "sub": lambda a, b: a ^ b if a.dtype == bool else a - b,
    "mul": np.multiply,
    "div": lambda a, b: a / b if a.dtype.kind == "f" else truncated_quotient(a, b),
    "floor_div": lambda a, b: np.floor(a / b) if a.dtype.kind == "f" else a // b,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "equal": np.equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "and": np.logical_and,
    "or": np.logical_or,
}


def binary(op: ops.Binary, node: Node, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    function = _BINARY[op.kind]
    if not node.output.quantization or op.kind in ("max", "min"):
        return clamped(node, function(a, b))
    left, right = node.inputs
    a, b = centred(left, a), centred(right, b)
    if op.kind == "mul":
        return requantized(node, a * b, *fixed_point.mul_multiplier(left, right, node.output))
    of_a, of_b, of_sum = fixed_point.add_multipliers(left, right, node.output)
    a = fixed_point.rescale(a << fixed_point.ADD_LEFT_SHIFT, *of_a)
    b = fixed_point.rescale(b << fixed_point.ADD_LEFT_SHIFT, *of_b)
    return requantized(node, function(a, b), *of_sum)


def unary(op: ops.Unary, node: Node, x: np.ndarray) -> np.ndarray:
    if node.output.quantization:
        return look_up(ops.Table(), node, x, unary_table(op, node.inputs[0], node.output))
    return activations.apply(op, x)


def clip(op: ops.Clip, node: Node, x: np.ndarray) -> np.ndarray:
    if not node.output.quantization:
        return clamped(node, x)
    source = node.inputs[0]
    return requantized(node, centred(source, x), *fixed_point.requantize_multiplier(source, node.output))


def look_up(op: ops.Table, node: Node, x: np.ndarray, table: np.ndarray) -> np.ndarray:
    return table[x.astype(np.intp) - np.iinfo(x.dtype).min]


def where(op: ops.Where, node: Node, condition: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.where(condition, a, b)
