"""What each operator demands of its operands, attributes and results. Generated kernels rely on all of it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybrid.graph import limits
from hybrid.graph import operators as ops
from hybrid.graph.operators import Shape
from hybrid.graph.structure import Quantization, Tensor
from tvm_ext.errors import Error

_FLOAT, _QUANTIZED, _INTEGER, _BOOL = "float", "quantized", "integer", "bool"
_COMPARISONS = ("equal", "less", "less_equal")
_BINARY_KINDS = {
    **dict.fromkeys(("add", "sub", "mul", "max", "min"), (_FLOAT, _QUANTIZED, _INTEGER, _BOOL)),
    **dict.fromkeys(("div", "floor_div"), (_FLOAT, _INTEGER)),
    **dict.fromkeys(("pow", "prelu"), (_FLOAT,)),
    **dict.fromkeys(("and", "or"), (_BOOL,)),
    **dict.fromkeys(_COMPARISONS, (_FLOAT, _INTEGER, _BOOL)),
}
_UNARY_KINDS = {"not": (_BOOL,), **dict.fromkeys(("neg", "abs"), (_FLOAT, _QUANTIZED, _INTEGER))}


def check(op: ops.Operator, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """Raises an `Error` whose message is a clause that can follow the node's name."""
    if isinstance(op, ops.Foreign):
        return _foreign(op, inputs, outputs)
    if type(op) not in _SIGNATURES:
        raise Error("it is no operator")
    signature, operands, results = _SIGNATURES[type(op)]
    _need(len(inputs) == (operands or max(len(inputs), 1)), f"it cannot take {len(inputs)} operands")
    _need(len(outputs) == results, f"it cannot give {len(outputs)} results")
    if isinstance(op, ops.Clipping):
        _need(all(b is None or not math.isnan(b) for b in (op.low, op.high)), "a bound is not a number")
    signature(op, *outputs, *inputs)


def _need(condition: object, complaint: str) -> None:
    if not condition:
        raise Error(complaint)


def _kind(tensor: Tensor) -> str:
    if tensor.quantization:
        return _QUANTIZED if tensor.dtype in ("int8", "uint8") else f"quantized {tensor.dtype}"
    return _FLOAT if tensor.dtype in ("float16", "float32") else _INTEGER if "int" in tensor.dtype else tensor.dtype


def _alike(tensors: Sequence[Tensor], *kinds: str) -> str:
    """The kind of value that all the tensors hold, which must be one of `kinds` if there are any."""
    found = {_kind(tensor) for tensor in tensors}
    kind = min(found)
    _need(len(found) == 1, f"it mixes {' and '.join(sorted(found))} values")
    _need(not kinds or kind in kinds, f"it does not take {kind} values")
    _need(kind != _INTEGER or len({tensor.dtype for tensor in tensors}) == 1, "it mixes integer types")
    _need(not any(t.quantization and t.quantization.channel_scales for t in tensors), "only weights have many scales")
    return kind


def _same_encoding(tensors: Sequence[Tensor], *kinds: str) -> None:
    if _alike(tensors, *kinds) != _FLOAT:
        _need(len({(t.dtype, t.quantization) for t in tensors}) == 1, "its tensors differ in type or quantization")


def _shaped(tensor: Tensor, shape: Sequence[int]) -> None:
    if tensor.shape != tuple(shape):
        raise Error(f"{tensor.name!r} must have the shape {list(shape)}, found {list(tensor.shape)}")


def _ranked(rank: int, *tensors: Tensor) -> None:
    _need(all(len(tensor.shape) == rank for tensor in tensors), f"its tensors must have rank {rank}")


def _has_axis(tensor: Tensor, axis: int) -> None:
    _need(0 <= axis < len(tensor.shape), f"{tensor.name!r} has no axis {axis}")


def _broadcast(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError as error:
        raise Error(f"the shapes {', '.join(str(list(shape)) for shape in shapes)} do not broadcast") from error


def _weighted(y: Tensor, x: Tensor, weights: Tensor, bias: Tensor) -> None:
    kind = _alike((x, y), _FLOAT, _QUANTIZED)
    _need(weights.data is not None and bias.data is not None, "its weights and bias must be constants")
    _need(_kind(weights) == kind, f"its weights must be {kind}")
    _need(bias.dtype == "int32" if kind == _QUANTIZED else _kind(bias) == _FLOAT, f"its bias cannot be {bias.dtype}")
    _shaped(bias, weights.shape[:1])


def _spans(op: ops.Windowed, kernel: Sequence[int]) -> list[int]:
    """The extent of the window along each axis."""
    _need(min(*kernel, *op.strides, *op.dilations) >= 1, "kernel sizes, strides and dilations must be positive")
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, op.dilations, strict=True)]
    largest = max(*spans, *op.strides, *op.dilations, *map(abs, op.padding))
    _need(
        largest <= limits.MAX_WINDOW, f"a window, stride or padding is {largest:,}; the limit is {limits.MAX_WINDOW:,}"
    )
    return spans


def _slid(op: ops.Windowed, y: Tensor, x: Tensor, kernel: Sequence[int], channels: int) -> None:
    spans = _spans(op, kernel)
    _need(min(op.padding) >= 0, "its padding is negative")
    padded = [x.shape[1 + i] + op.padding[i] + op.padding[2 + i] for i in (0, 1)]
    _need(padded[0] >= spans[0] and padded[1] >= spans[1], f"its window {spans} exceeds the padded image {padded}")
    limits.check_shape(f"{x.name}, padded", (x.shape[0], *padded, x.shape[3]), np.dtype(x.dtype).itemsize)
    _shaped(y, (x.shape[0], *((padded[i] - spans[i]) // op.strides[i] + 1 for i in (0, 1)), channels))


def _grouped(groups: int, y: Tensor, x: Tensor, weights: Tensor, bias: Tensor) -> None:
    _ranked(4, x, weights)
    _weighted(y, x, weights, bias)
    fits = groups >= 1 and weights.shape[0] % groups == 0 and weights.shape[3] * groups == x.shape[3]
    _need(fits and weights.size, f"weights {list(weights.shape)} in {groups} groups do not fit {x.shape[3]} channels")


def _conv(op: ops.Conv, y: Tensor, x: Tensor, weights: Tensor, bias: Tensor) -> None:
    _grouped(op.groups, y, x, weights, bias)
    _slid(op, y, x, weights.shape[1:3], weights.shape[0])


def _conv_transpose(op: ops.ConvTranspose, y: Tensor, x: Tensor, weights: Tensor, bias: Tensor) -> None:
    _grouped(op.groups, y, x, weights, bias)
    spans = _spans(op, weights.shape[1:3])
    _need(min(op.padding[:2]) >= 0, "its top or left padding is negative")
    whole = [(x.shape[1 + i] - 1) * op.strides[i] + spans[i] for i in (0, 1)]
    limits.check_shape(f"{y.name}, uncropped", (x.shape[0], *whole, weights.shape[0]), np.dtype(y.dtype).itemsize)
    _shaped(y, (x.shape[0], *(whole[i] - op.padding[i] - op.padding[2 + i] for i in (0, 1)), weights.shape[0]))


def _dense(_: ops.Dense, y: Tensor, x: Tensor, weights: Tensor, bias: Tensor) -> None:
    _ranked(2, weights)
    _weighted(y, x, weights, bias)
    _shaped(x, (*x.shape[:-1], weights.shape[1]))
    _shaped(y, (*x.shape[:-1], weights.shape[0]))


def _mat_mul(_: ops.MatMul, y: Tensor, a: Tensor, b: Tensor) -> None:
    _alike((y, a, b), _FLOAT, _QUANTIZED)
    _ranked(max(len(a.shape), 2), a, b)
    _shaped(b, (*b.shape[:-2], a.shape[-1], b.shape[-1]))
    _shaped(y, (*_broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))


def _pool(op: ops.MaxPool | ops.AveragePool, y: Tensor, x: Tensor) -> None:
    counts_padding = isinstance(op, ops.AveragePool) and op.count_padding
    _same_encoding((y, x), *((_FLOAT,) if counts_padding else (_FLOAT, _QUANTIZED, _INTEGER)))
    _need(isinstance(op, ops.MaxPool) or _kind(x) != _INTEGER, "it does not take integer values")
    _ranked(4, x)
    _slid(op, y, x, op.kernel, x.shape[3])
    for i in (0, 1):
        # Only the windows that start in the padding, and the last one, can miss the image.
        count, stride, dilation = y.shape[1 + i], op.strides[i], op.dilations[i]
        windows = np.append(np.arange(min(count, op.padding[i] // stride + 1)), count - 1)[:count]
        starts = windows * stride - op.padding[i]
        taps = np.maximum(-(starts // dilation), 0)
        _need(
            np.all((taps < op.kernel[i]) & (starts + taps * dilation < x.shape[1 + i])), "a window holds only padding"
        )


def _reduced(y: Tensor, x: Tensor, axes: Sequence[int], *, needs_values: bool) -> None:
    for axis in axes:
        _has_axis(x, axis)
        _need(x.shape[axis] or not needs_values, "an empty axis has no extreme")
    _shaped(y, [1 if axis in axes else size for axis, size in enumerate(x.shape)])


def _reduce(op: ops.Reduce, y: Tensor, x: Tensor) -> None:
    if op.kind in ("max", "min"):
        _same_encoding((y, x), _FLOAT, _QUANTIZED, _INTEGER, _BOOL)
    else:
        _alike((y, x), _FLOAT, _QUANTIZED, _INTEGER)
    _need(list(op.axes) == sorted(set(op.axes)), "its axes must be sorted and distinct")
    _reduced(y, x, op.axes, needs_values=x.quantization is not None)


def _arg_reduce(op: ops.ArgReduce, y: Tensor, x: Tensor) -> None:
    _alike((y,), _INTEGER)
    _reduced(y, x, (op.axis,), needs_values=True)


def _softmax(op: ops.Softmax, y: Tensor, x: Tensor) -> None:
    _alike((y, x), _FLOAT, _QUANTIZED)
    _need(math.isfinite(op.beta) and (op.beta >= 0 or not x.quantization), f"beta cannot be {op.beta}")
    _has_axis(x, 0)
    _shaped(y, x.shape)


def _layer_norm(_: ops.LayerNorm, y: Tensor, x: Tensor, gamma: Tensor, beta: Tensor) -> None:
    _alike((y, x, gamma, beta), _FLOAT)
    _has_axis(x, 0)
    for tensor, shape in ((y, x.shape), (gamma, x.shape[-1:]), (beta, x.shape[-1:])):
        _shaped(tensor, shape)


def _lstm(_: ops.Lstm, y: Tensor, last: Tensor, gates: Tensor, weights: Tensor, h: Tensor, c: Tensor) -> None:
    _alike((y, last, gates, weights, h, c), _FLOAT)
    _need(weights.data is not None, "its weights must be a constant")
    _ranked(3, y)
    steps, batch, width = y.shape
    _shaped(gates, (steps, batch, 4 * width))
    _shaped(weights, (4 * width, width))
    for tensor in (h, c, last):
        _shaped(tensor, (batch, width))


def _quantized_lstm(op: ops.QuantizedLstm, y: Tensor, last: Tensor, x: Tensor, *operands: Tensor) -> None:
    weights, bias, recurrent, h, c = operands
    _same_encoding((y, h), _QUANTIZED)
    _same_encoding((last, c), "quantized int16")
    _ranked(3, x, y)
    steps, batch, width = y.shape
    _need(x.size and y.size and x.dtype == y.dtype == "int8", "its sequences must hold int8 values")
    _need(op.cell_limit is None or op.cell_limit > 0, f"its cell state cannot be bounded by {op.cell_limit}")
    fixed_points = [Quantization(2.0**-bits) for bits in range(31)]
    _need(c.quantization in fixed_points, "its cell state must be symmetric, with a power of two for its scale")
    for matrix, depth in ((weights, x.shape[2]), (recurrent, width)):
        _weighted(y, x, matrix, bias)
        _shaped(matrix, (4 * width, depth))
        is_symmetric = matrix.dtype == "int8" and matrix.quantization and not matrix.quantization.zero_point
        _need(is_symmetric, "its weights must be symmetric int8")
    _shaped(x, (steps, batch, x.shape[2]))
    for tensor in (h, c, last):
        _shaped(tensor, (batch, width))


def _binary(op: ops.Binary, y: Tensor, a: Tensor, b: Tensor) -> None:
    if op.kind in _COMPARISONS:
        _alike((a, b), *_BINARY_KINDS[op.kind])
        _alike((y,), _BOOL)
    else:
        (_same_encoding if op.kind in ("max", "min") else _alike)((y, a, b), *_BINARY_KINDS[op.kind])
    _need(y.dtype != "bool" or (op.low, op.high) == (None, None), "bools cannot be clamped")
    _shaped(y, _broadcast(a.shape, b.shape))


def _unary(op: ops.Unary, y: Tensor, x: Tensor) -> None:
    _alike((y, x), *_UNARY_KINDS.get(op.kind, (_FLOAT, _QUANTIZED)))
    _need(math.isfinite(op.alpha) and math.isfinite(op.beta), "its coefficients must be finite")
    _shaped(y, x.shape)


def _clip(_: ops.Clip, y: Tensor, x: Tensor) -> None:
    _alike((y, x), _FLOAT, _QUANTIZED, _INTEGER)
    _shaped(y, x.shape)


def _table(_: ops.Table, y: Tensor, x: Tensor, table: Tensor) -> None:
    _need(x.dtype in ("int8", "uint8"), f"it cannot look up {x.dtype} values")
    _need(table.data is not None, "its table must be a constant")
    _need(table.dtype == y.dtype or _kind(table) == _kind(y) == _FLOAT, "its table must have the result's type")
    _shaped(table, (256,))
    _shaped(y, x.shape)


def _conversion(real: Tensor, quantized: Tensor) -> None:
    _alike((real,), _FLOAT)
    _alike((quantized,))
    _need(quantized.quantization, f"{quantized.name!r} has no quantization")
    _shaped(real, quantized.shape)


def _where(_: ops.Where, y: Tensor, condition: Tensor, a: Tensor, b: Tensor) -> None:
    _alike((condition,), _BOOL)
    _same_encoding((y, a, b))
    _shaped(y, _broadcast(condition.shape, a.shape, b.shape))


def _reshape(_: ops.Reshape, y: Tensor, x: Tensor) -> None:
    _same_encoding((y, x))
    _need(x.size == y.size, f"{list(x.shape)} cannot be reshaped to {list(y.shape)}")


def _expand(_: ops.Expand, y: Tensor, x: Tensor) -> None:
    _same_encoding((y, x))
    _shaped(y, _broadcast(x.shape, y.shape))


def _transpose(op: ops.Transpose, y: Tensor, x: Tensor) -> None:
    _same_encoding((y, x))
    _need(sorted(op.axes) == list(range(len(x.shape))), f"{list(op.axes)} is no order of its axes")
    _shaped(y, [x.shape[axis] for axis in op.axes])


def _slice(op: ops.Slice, y: Tensor, x: Tensor) -> None:
    _same_encoding((y, x))
    _need(len(op.starts) == len(op.steps) == len(y.shape) == len(x.shape), "it needs a start and a step for each axis")
    for start, step, count, size in zip(op.starts, op.steps, y.shape, x.shape, strict=True):
        _need(0 < abs(step) <= limits.MAX_TENSOR_BYTES, f"a step cannot be {step}")
        _need(not y.size or (0 <= start < size and 0 <= start + (count - 1) * step < size), "it leaves its operand")


def _concat(op: ops.Concat, y: Tensor, *parts: Tensor) -> None:
    _same_encoding((y, *parts))
    _has_axis(y, op.axis)
    _ranked(len(y.shape), *parts)
    before, after = y.shape[: op.axis], y.shape[op.axis + 1 :]
    for part in parts:
        _shaped(part, (*before, part.shape[op.axis], *after))
    _shaped(y, (*before, sum(part.shape[op.axis] for part in parts), *after))


def _pad(op: ops.Pad, y: Tensor, x: Tensor) -> None:
    _same_encoding((y, x))
    _need(len(op.before) == len(op.after) == len(x.shape), "it needs two amounts for each axis")
    _need(min((0, *op.before, *op.after)) == 0, "its padding is negative")
    _need(x.is_float or math.isfinite(op.value), f"{x.dtype} cannot hold {op.value}")
    _shaped(y, [sum(sizes) for sizes in zip(op.before, x.shape, op.after, strict=True)])


def _gather(op: ops.Gather, y: Tensor, x: Tensor, indices: Tensor) -> None:
    _same_encoding((y, x))
    _alike((indices,), _INTEGER)
    _has_axis(x, op.axis)
    size = x.shape[op.axis]
    _need(size or not y.size, "it reads from an empty axis")
    if indices.data is not None and indices.size:
        _need(-size <= int(indices.data.min()) and int(indices.data.max()) < size, "an index lies outside the axis")
    _shaped(y, (*x.shape[: op.axis], *indices.shape, *x.shape[op.axis + 1 :]))


def _resize(op: ops.Resize, y: Tensor, x: Tensor) -> None:
    _ranked(4, x)
    for coordinates, size in ((op.rows, x.shape[1]), (op.columns, x.shape[2])):
        _need(all(0 <= value <= size - 1 for value in coordinates), "a coordinate lies outside the image")
    nearest = all(value % 1 == 0 for value in (*op.rows, *op.columns))
    _same_encoding((y, x), *(() if nearest else (_FLOAT, _QUANTIZED)))
    _shaped(y, (x.shape[0], len(op.rows), len(op.columns), x.shape[3]))


def _foreign(op: ops.Foreign, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        graph = onnx.ModelProto.FromString(op.model).graph
    except DecodeError as error:
        raise Error("its ONNX model is damaged") from error
    _need(
        outputs and (len(graph.input), len(graph.output)) == (len(inputs), len(outputs)), "its model has other tensors"
    )
    for info, tensor in zip((*graph.input, *graph.output), (*inputs, *outputs), strict=True):
        declared = info.type.tensor_type
        _shaped(tensor, [axis.dim_value for axis in declared.shape.dim])
        same_type = declared.elem_type == onnx.helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
        _need(same_type, f"its model does not have {tensor.name!r} as {tensor.dtype}")


_SIGNATURES: dict[type[ops.Operator], tuple[Callable[..., Any], int | None, int]] = {
    ops.Conv: (_conv, 3, 1),
    ops.ConvTranspose: (_conv_transpose, 3, 1),
    ops.Dense: (_dense, 3, 1),
    ops.MatMul: (_mat_mul, 2, 1),
    ops.MaxPool: (_pool, 1, 1),
    ops.AveragePool: (_pool, 1, 1),
    ops.Reduce: (_reduce, 1, 1),
    ops.ArgReduce: (_arg_reduce, 1, 1),
    ops.Softmax: (_softmax, 1, 1),
    ops.LayerNorm: (_layer_norm, 3, 1),
    ops.Lstm: (_lstm, 4, 2),
    ops.QuantizedLstm: (_quantized_lstm, 6, 2),
    ops.Binary: (_binary, 2, 1),
    ops.Unary: (_unary, 1, 1),
    ops.Clip: (_clip, 1, 1),
    ops.Table: (_table, 2, 1),
    ops.Quantize: (lambda _, y, x: _conversion(x, y), 1, 1),
    ops.Dequantize: (lambda _, y, x: _conversion(y, x), 1, 1),
    ops.Cast: (lambda _, y, x: _shaped(y, x.shape), 1, 1),
    ops.Where: (_where, 3, 1),
    ops.Reshape: (_reshape, 1, 1),
    ops.Expand: (_expand, 1, 1),
    ops.Transpose: (_transpose, 1, 1),
    ops.Slice: (_slice, 1, 1),
    ops.Concat: (_concat, None, 1),
    ops.Pad: (_pad, 1, 1),
    ops.Gather: (_gather, 2, 1),
    ops.Resize: (_resize, 1, 1),
}
"""Each operator's check, which takes its results and then its operands, and the count of operands and of results."""
