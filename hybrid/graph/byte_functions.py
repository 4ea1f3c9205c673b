"""Follows elementwise operators from one 8-bit tensor, by evaluating them for each of its 256 values."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from hybrid.graph import interpreter
from hybrid.graph import operators as ops
from hybrid.graph.structure import Node, Tensor

BYTES = ("int8", "uint8")
ELEMENTWISE = (ops.Binary, ops.Unary, ops.Clip, ops.Table, ops.Quantize, ops.Dequantize, ops.Cast, ops.Where)
_MOST_NODES = 32


@dataclasses.dataclass(frozen=True)
class ByteFunction:
    """A tensor's value for each value of `root`, from the least upwards."""

    root: Tensor
    values: np.ndarray
    nodes: tuple[Node, ...] = ()
    """Those that lead from the root to the tensor."""


def function_of(node: Node, known: Mapping[Tensor, ByteFunction]) -> ByteFunction | None:
    """The node's result, if it depends on nothing but one root's value at the same position.

    A result that overflows float16 gives None too, since a table would hide that.
    """
    if not isinstance(node.op, ELEMENTWISE) or not node.output.size:
        return None
    operands, found = [], []
    for index, tensor in enumerate(node.inputs):
        if tensor.data is None and (function := _function(tensor, known)):
            operands.append(function.values)
            found.append(function)
        elif tensor.data is not None and isinstance(node.op, ops.Table) and index == 1:
            operands.append(tensor.data)
        elif tensor.data is not None and is_one_number(tensor.data):
            operands.append(tensor.data.reshape(-1)[:1])
        else:
            return None
    if len({function.root for function in found}) != 1 or found[0].root.shape != node.output.shape:
        return None
    result = dataclasses.replace(node.output, shape=(256,))
    [values] = interpreter.evaluate(dataclasses.replace(node, outputs=(result,)), operands)
    if result.dtype == "float16" and np.isinf(values).any():
        return None
    return ByteFunction(found[0].root, values, (*dict.fromkeys(step for f in found for step in f.nodes), node))


def is_one_number(values: np.ndarray) -> bool:
    """Whether the first element can stand for all. A negative zero cannot: it equals zero, but divides otherwise."""
    first = values.flat[0]
    return bool((values == first).all()) and not (first == 0 and np.signbit(values).any())


def _function(tensor: Tensor, known: Mapping[Tensor, ByteFunction]) -> ByteFunction | None:
    if tensor in known and len(known[tensor].nodes) < _MOST_NODES:
        return known[tensor]
    if tensor.dtype not in BYTES:
        return None
    return ByteFunction(tensor, (np.arange(256) + np.iinfo(tensor.dtype).min).astype(tensor.dtype))
