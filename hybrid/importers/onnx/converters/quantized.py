"""QuantizeLinear and DequantizeLinear, and the QLinear operators as float ones between those two.

Simplifying the graph turns each such sandwich into one quantized operator.
"""

import numpy as np

from hybrid.graph import Quantization, Tensor, constant, ops
from hybrid.graph.byte_functions import BYTES
from hybrid.importers.builder import Dequantized
from hybrid.importers.onnx.source_node import SourceNode, converts, demand, expect, known


def _per_tensor(dtype: str, scale: Tensor, zero_point: Tensor | None) -> Quantization | None:
    """The quantization, if our operators can carry it."""
    if dtype not in BYTES or any(t.data is None or t.size != 1 for t in (scale, zero_point or scale)):
        return None
    step = known(scale).item()
    return Quantization(step, known(zero_point).item() if zero_point else 0) if 0 < step < np.inf else None


def _aligned(node: SourceNode, values: Tensor, x: Tensor) -> Tensor:
    """Scales or zero points, in a shape that broadcasts against `x`."""
    build, axis, block = node.build, node.get("axis", 1), node.get("block_size")
    if values.size == 1:
        return build.reshape(values, ())
    axis = node.axis(axis, len(x.shape))
    if not block:
        demand(values.shape == (x.shape[axis],), f"{node.op_type} has {values.size} scales for {list(x.shape)}")
        return build.reshape(values, values.shape + (1,) * (len(x.shape) - axis - 1))
    expect(block > 0 and len(values.shape) == len(x.shape))
    return build.gather(values, constant(np.arange(x.shape[axis]) // block), axis)


@converts("QuantizeLinear", ignores=("axis", "block_size", "output_dtype", "saturate"))
def quantize(node: SourceNode, x: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> Tensor:
    build, dtype = node.build, node.result().dtype
    expect(x.is_float and scale.is_float)
    if quantization := _per_tensor(dtype, scale, zero_point):
        return build.emit_into(Tensor("", x.shape, dtype, quantization), ops.Quantize("even"), [x])
    steps = build.unary("round", build.binary("div", x, _aligned(node, scale, x)))
    if zero_point:
        steps = build.binary("add", steps, build.cast(_aligned(node, zero_point, x), "float32"))
    return build.cast(steps, dtype)


@converts("DequantizeLinear", ignores=("axis", "block_size", "output_dtype"), keeps_quantization=True)
def dequantize(node: SourceNode, q: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> Tensor:
    build = node.build
    if q.data is None and (quantization := _per_tensor(q.dtype, scale, zero_point)):
        if q.quantization != quantization:
            with build.unattributed():
                q = build.emit_into(Tensor("", q.shape, q.dtype, quantization), ops.Cast(), [q])
        return build.emit(ops.Dequantize(), [q], q.shape, "float32")
    steps, scales = build.cast(q, "float32"), _aligned(node, scale, q)
    if zero_point and (zero_point.data is None or zero_point.data.any()):
        steps = build.binary("sub", steps, build.cast(_aligned(node, zero_point, q), "float32"))
    real = build.binary("mul", steps, scales)
    if real.data is not None and q.dtype in BYTES:
        return Dequantized("", real.shape, real.dtype, data=real.data, scales=known(scales))
    return real


@converts("QLinearConv")
def quantized_conv(node: SourceNode, *operands: Tensor) -> Tensor:
    apply = node.scope.apply
    x, x_scale, x_zero, weights, w_scale, w_zero, y_scale, y_zero, bias = (*operands, None)[:9]
    if bias:
        bias = apply("DequantizeLinear", bias, apply("Mul", x_scale, w_scale), axis=0)
    real = apply("DequantizeLinear", x, x_scale, x_zero), apply("DequantizeLinear", weights, w_scale, w_zero, axis=0)
    return apply("QuantizeLinear", apply("Conv", *real, bias, **node.attributes()), y_scale, y_zero)


@converts("QLinearMatMul")
def quantized_matmul(node: SourceNode, *operands: Tensor) -> Tensor:
    apply = node.scope.apply
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    expect(a_scale.size == y_scale.size == 1 and len(b_scale.shape) <= 1)
    real = apply("DequantizeLinear", a, a_scale, a_zero), apply("DequantizeLinear", b, b_scale, b_zero, axis=-1)
    return apply("QuantizeLinear", apply("MatMul", *real), y_scale, y_zero)
