"""What each operator demands of its operands, attributes and results. Generated kernels rely on all of it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybrid.graph import operators as ops
from hybrid.graph.signatures import elementwise, linear, movement
from hybrid.graph.signatures.demands import need, shaped
from hybrid.graph.structure import Tensor
from tvm_ext.errors import Error

_SIGNATURES: dict[type[ops.Operator], tuple[Callable[..., Any], int | None, int]] = {
    ops.Conv: (linear.conv, 3, 1),
    ops.ConvTranspose: (linear.conv_transpose, 3, 1),
    ops.Dense: (linear.dense, 3, 1),
    ops.MatMul: (linear.mat_mul, 2, 1),
    ops.MaxPool: (linear.pool, 1, 1),
    ops.AveragePool: (linear.pool, 1, 1),
    ops.Reduce: (elementwise.reduce, 1, 1),
    ops.ArgReduce: (elementwise.arg_reduce, 1, 1),
    ops.Softmax: (elementwise.softmax, 1, 1),
    ops.LayerNorm: (elementwise.layer_norm, 3, 1),
    ops.Lstm: (linear.lstm, 4, 2),
    ops.QuantizedLstm: (linear.quantized_lstm, 6, 2),
    ops.Binary: (elementwise.binary, 2, 1),
    ops.Unary: (elementwise.unary, 1, 1),
    ops.Clip: (elementwise.clip, 1, 1),
    ops.Table: (elementwise.table, 2, 1),
    ops.Quantize: (lambda _, y, x: elementwise.conversion(x, y), 1, 1),
    ops.Dequantize: (lambda _, y, x: elementwise.conversion(y, x), 1, 1),
    ops.Cast: (lambda _, y, x: shaped(y, x.shape), 1, 1),
    ops.Where: (elementwise.where, 3, 1),
    ops.Reshape: (movement.reshape, 1, 1),
    ops.Expand: (movement.expand, 1, 1),
    ops.Transpose: (movement.transpose, 1, 1),
    ops.Slice: (movement.strided_slice, 1, 1),
    ops.Concat: (movement.concat, None, 1),
    ops.Pad: (movement.pad, 1, 1),
    ops.Gather: (movement.gather, 2, 1),
    ops.Resize: (movement.resize, 1, 1),
}
"""Each operator's check, which takes its results and then its operands, and the count of operands and of results."""


def check(op: ops.Operator, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """Raises an `Error` whose message is a clause that can follow the node's name."""
    if isinstance(op, ops.Foreign):
        return _foreign(op, inputs, outputs)
    if type(op) not in _SIGNATURES:
        raise Error("it is no operator")
    signature, operands, results = _SIGNATURES[type(op)]
    need(len(inputs) == (operands or max(len(inputs), 1)), f"it cannot take {len(inputs)} operands")
    need(len(outputs) == results, f"it cannot give {len(outputs)} results")
    if isinstance(op, ops.Clipping):
        need(all(b is None or not math.isnan(b) for b in (op.low, op.high)), "a bound is not a number")
    signature(op, *outputs, *inputs)


def _foreign(op: ops.Foreign, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        graph = onnx.ModelProto.FromString(op.model).graph
    except DecodeError as error:
        raise Error("its ONNX model is damaged") from error
    need(
        outputs and (len(graph.input), len(graph.output)) == (len(inputs), len(outputs)), "its model has other tensors"
    )
    for info, tensor in zip((*graph.input, *graph.output), (*inputs, *outputs), strict=True):
        declared = info.type.tensor_type
        shaped(tensor, [axis.dim_value for axis in declared.shape.dim])
        same_type = declared.elem_type == onnx.helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
        need(same_type, f"its model does not have {tensor.name!r} as {tensor.dtype}")
