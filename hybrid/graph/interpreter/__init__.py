"""The meaning of every operator, in plain NumPy: the specification against which the kernels are tested."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hybrid.graph import Graph, Node, Tensor, ops
from hybrid.graph.interpreter import conversion, elementwise, foreign, linear, movement, pooling, recurrent, reduction

__all__ = ["evaluate", "run", "table", "trace"]

# Each takes the node's operator, the node and its operands' values. It may leave its results wider than their types.
_MEANINGS: dict[type[ops.Operator], Callable[..., Any]] = {
    ops.Conv: linear.conv,
    ops.ConvTranspose: linear.conv_transpose,
    ops.Dense: linear.dense,
    ops.MatMul: linear.matmul,
    ops.MaxPool: pooling.max_pool,
    ops.AveragePool: pooling.average_pool,
    ops.Reduce: reduction.reduce,
    ops.ArgReduce: reduction.arg_reduce,
    ops.Softmax: reduction.softmax,
    ops.LayerNorm: reduction.layer_norm,
    ops.Lstm: recurrent.lstm,
    ops.QuantizedLstm: recurrent.quantized_lstm,
    ops.Binary: elementwise.binary,
    ops.Unary: elementwise.unary,
    ops.Clip: elementwise.clip,
    ops.Table: elementwise.look_up,
    ops.Where: elementwise.where,
    ops.Quantize: conversion.quantize,
    ops.Dequantize: conversion.dequantize,
    ops.Cast: conversion.cast,
    ops.Reshape: movement.reshape,
    ops.Expand: movement.expand,
    ops.Transpose: movement.transpose,
    ops.Slice: movement.strided_slice,
    ops.Concat: movement.concat,
    ops.Pad: movement.pad,
    ops.Gather: movement.gather,
    ops.Resize: movement.resize,
    ops.Foreign: foreign.reference,
}


def evaluate(node: Node, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A node's results, given the value of each of its inputs, constants included. They may be views of those."""
    operands = [np.asarray(array) for array in arrays]
    if not isinstance(node.op, ops.Foreign):
        operands = [array.astype(np.float32) if array.dtype == np.float16 else array for array in operands]
    with np.errstate(all="ignore"):
        results = _MEANINGS[type(node.op)](node.op, node, *operands)
        return [
            np.asarray(result, tensor.dtype, order="C").reshape(tensor.shape)
            for tensor, result in zip(node.outputs, results if isinstance(results, list) else [results], strict=True)
        ]


def trace(graph: Graph, inputs: Sequence[np.ndarray]) -> Iterator[tuple[Tensor, np.ndarray]]:
    """Each input and each node's results with their values, in order. A value is dropped after its last use."""
    uses = Counter(tensor for node in graph.nodes for tensor in node.inputs)
    values = {tensor: np.asarray(array, tensor.dtype) for tensor, array in zip(graph.inputs, inputs, strict=True)}
    yield from list(values.items())
    for node in graph.nodes:
        results = evaluate(node, [values[t] if t.data is None else t.data for t in node.inputs])
        values.update(zip(node.outputs, results, strict=True))
        yield from zip(node.outputs, results, strict=True)
        uses.subtract(node.inputs)
        for tensor in (*node.inputs, *node.outputs):
            if not uses[tensor]:
                values.pop(tensor, None)


def run(graph: Graph, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """A graph's outputs, as new arrays. State is not hidden: it is the trailing inputs and outputs."""
    wanted = set(graph.outputs)
    values = {tensor: array for tensor, array in trace(graph, inputs) if tensor in wanted}
    return [np.array(values[t] if t.data is None else t.data, order="C") for t in graph.outputs]


def table(node: Node) -> np.ndarray:
    """The 256 results of an elementwise node with one 8-bit operand, from that type's least value upwards."""
    x = node.inputs[0]
    codes = np.arange(256) + np.iinfo(x.dtype).min
    result = Tensor(node.output.name, (256,), node.output.dtype, node.output.quantization)
    constants = [tensor.data for tensor in node.inputs if tensor.data is not None and tensor is not x]
    return evaluate(Node(node.op, node.inputs, (result,)), [codes.astype(x.dtype), *constants])[0]
