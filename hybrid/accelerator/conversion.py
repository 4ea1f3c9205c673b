"""The driver's conversions between the executor's tensors and a layer's packed buffer, as graphs."""

import errno
from collections.abc import Sequence
from typing import Literal

import numpy as np

from hybrid.archive.driver_error import DriverError
from hybrid.archive.layer_binary import Port
from hybrid.graph import Graph, Node, Quantization, Tensor, ops

Rounding = Literal["driver", "driver_full"]
"""Signed types saturate at -max in Marvell's layers, and at their least value in ours."""


def quantize_graph(ports: Sequence[Port], rounding: Rounding) -> Graph:
    """From the executor's tensors to the buffer's: one input and one output for each port."""
    pairs = map(_sides, ports)
    return _graph([Node(_operator(real, q, ops.Quantize(rounding)), (real,), (q,)) for real, q in pairs])


def dequantize_graph(ports: Sequence[Port]) -> Graph:
    """From the buffer's tensors to the executor's."""
    return _graph([Node(_operator(real, q, ops.Dequantize()), (q,), (real,)) for real, q in map(_sides, ports)])


def _sides(port: Port) -> tuple[Tensor, Tensor]:
    """The port's dequantized and quantized tensors."""
    scaled = port.dtype != port.qtype and np.dtype(port.qtype).kind in "iu"
    if port.dtype != port.qtype and not (port.dtype == "float32" and (scaled or port.qtype == "float16")):
        raise DriverError(errno.ENOTSUP, f"The driver cannot convert '{port.name}' from {port.dtype} to {port.qtype}.")
    with np.errstate(over="ignore"):
        scale = float(np.float32(port.scale))
    if scaled and not scale:
        raise DriverError(errno.EINVAL, f"Tensor '{port.name}' has the scale 0.")
    quantization = Quantization(scale, port.zero_point) if scaled else None
    return Tensor(port.name, port.shape, port.dtype), Tensor(port.name, port.shape, port.qtype, quantization)


def _operator(real: Tensor, quantized: Tensor, scaling: ops.Operator) -> ops.Operator:
    if real.dtype == quantized.dtype:
        return ops.Reshape()
    return scaling if quantized.quantization else ops.Cast()


def _graph(nodes: Sequence[Node]) -> Graph:
    return Graph(tuple(node.inputs[0] for node in nodes), tuple(node.output for node in nodes), tuple(nodes))
