"""Small questions that several passes ask about nodes and tensors."""

import numpy as np

from hybrid.graph import Node, Tensor, ops

ELEMENTWISE = (ops.Unary, ops.Clip, ops.Cast, ops.Quantize, ops.Dequantize, ops.Table)
"""The operators that map each element of their first operand on its own."""


def values_of(tensor: Tensor) -> np.ndarray:
    """Of a tensor that is known to be constant."""
    assert tensor.data is not None
    return tensor.data


def scalar(tensor: Tensor) -> float | None:
    """The value of a float constant with one element."""
    return float(tensor.data.item()) if tensor.data is not None and tensor.size == 1 and tensor.is_float else None


def is_per_channel(tensor: Tensor) -> bool:
    """Whether it is a constant that varies along its last axis at most."""
    return tensor.data is not None and tensor.size == (tensor.shape or (1,))[-1]


def is_clipped(op: ops.Operator) -> bool:
    return isinstance(op, ops.Clipping) and (op.low is not None or op.high is not None)


def same_encoding(a: Tensor, b: Tensor) -> bool:
    return a.dtype == b.dtype and a.quantization == b.quantization


def float_kind(node: Node | None) -> str | None:
    """The kind of a `Unary` or `Binary` on floats that has no clip."""
    if node and isinstance(node.op, ops.Unary | ops.Binary) and node.output.is_float and not is_clipped(node.op):
        return node.op.kind
    return None


def variable_and_constant(node: Node) -> tuple[Tensor, Tensor] | None:
    """A `Binary`'s operands, swapped if need be, if the second is constant and the first is not broadcast."""
    if not isinstance(node.op, ops.Binary):
        return None
    a, b = node.inputs
    if a.data is not None and node.op.kind in ("add", "mul", "max", "min"):
        a, b = b, a
    return (a, b) if b.data is not None and a.shape == node.output.shape else None
