"""The operators of ONNX Runtime's own domain that its quantizer and its basic fusions write, in standard ones."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid.graph import Tensor, constant
from hybrid.importers.onnx.source_node import SourceNode, converts, expect

_converts = functools.partial(converts, domain="com.microsoft", raw=True)


def _dequantized(node: SourceNode, triples: Sequence[Tensor | None]) -> list[Tensor]:
    """Of operands that come as values, scale and zero point."""
    return [node.scope.apply("DequantizeLinear", *triples[i : i + 3]) for i in range(0, len(triples), 3)]


def _quantized(node: SourceNode, y: Tensor, like: Tensor, scale: Tensor | None, zero_point: Tensor | None) -> Tensor:
    return node.scope.apply("QuantizeLinear", y, scale, zero_point or constant(np.zeros((), like.dtype)))


def _number(node: SourceNode, name: str, default: float) -> Tensor:
    value = node.get(name, default)
    expect(isinstance(value, float))
    return constant(np.array(value, np.float32))


@_converts("QuantizeLinear", "DequantizeLinear", "Gelu")
def standard(node: SourceNode, *operands: Tensor | None) -> Tensor:
    return node.scope.apply(node.op_type, *operands, **node.attributes())


@_converts("QLinearAdd", "QLinearMul")
def quantized_binary(node: SourceNode, a: Tensor, *others: Tensor | None) -> Tensor:
    operands = (a, *others, *[None] * 7)
    y = node.scope.apply(node.op_type.removeprefix("QLinear"), *_dequantized(node, operands[:6]))
    return _quantized(node, y, a, *operands[6:8])


@_converts("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", "QLinearAveragePool", "QLinearGlobalAveragePool")
def quantized_unary(
    node: SourceNode, x: Tensor, scale: Tensor, zero: Tensor | None, y_scale: Tensor, y_zero: Tensor | None = None
) -> Tensor:
    attributes: dict[str, Any] = node.attributes()
    expect(not attributes.pop("channels_last", 0) and attributes.get("opset", 13) in range(1, 100))
    y = node.scope.apply(node.op_type.removeprefix("QLinear"), *_dequantized(node, (x, scale, zero)), **attributes)
    return _quantized(node, y, x, y_scale, y_zero)


@_converts("QLinearConcat")
def quantized_concat(node: SourceNode, scale: Tensor, zero: Tensor, *triples: Tensor) -> Tensor:
    return _quantized(
        node, node.scope.apply("Concat", *_dequantized(node, triples), **node.attributes()), zero, scale, zero
    )


@_converts("QLinearWhere")
def quantized_where(node: SourceNode, condition: Tensor, a: Tensor, *others: Tensor) -> Tensor:
    expect(len(others) == 7)
    y = node.scope.apply("Where", condition, *_dequantized(node, (a, *others[:5])))
    return _quantized(node, y, a, *others[5:])


@_converts("QGemm")
def quantized_gemm(node: SourceNode, a: Tensor, a_scale: Tensor, *others: Tensor | None) -> Tensor:
    apply, (a_zero, b, b_scale, b_zero, bias, y_scale, y_zero) = node.scope.apply, (*others, *[None] * 7)[:7]
    weights = apply("DequantizeLinear", b, b_scale, b_zero, axis=0 if node.get("transB") else 1)
    if bias:
        bias = apply(
            "DequantizeLinear", bias, apply("Mul", apply("Mul", a_scale, b_scale), _number(node, "alpha", 1.0)), axis=-1
        )
    y = apply("Gemm", *_dequantized(node, (a, a_scale, a_zero)), weights, bias, **node.attributes())
    return _quantized(node, y, a, y_scale, y_zero) if y_scale else y


@_converts("MatMulIntegerToFloat")
def scaled_matmul(node: SourceNode, a: Tensor, b: Tensor, a_scale: Tensor, *others: Tensor | None) -> Tensor:
    apply, (b_scale, a_zero, b_zero, bias) = node.scope.apply, (*others, *[None] * 4)[:4]
    y = apply(
        "MatMul", *_dequantized(node, (a, a_scale, a_zero)), apply("DequantizeLinear", b, b_scale, b_zero, axis=-1)
    )
    return apply("Add", y, bias) if bias else y


@_converts("DynamicQuantizeMatMul")
def dynamic_matmul(node: SourceNode, a: Tensor, b: Tensor, b_scale: Tensor, *others: Tensor | None) -> Tensor:
    q, scale, zero = node.scope.apply_all("DynamicQuantizeLinear", 3, a)
    return scaled_matmul(node, q, b, scale, b_scale, zero, *others)


@_converts("DynamicQuantizeLSTM")
def dynamic_lstm(node: SourceNode, *operands: Tensor | None) -> list[Tensor]:
    """In float, with the dequantized weights, which are stored transposed."""
    expect(len(operands) == 12)
    apply, weights = node.scope.apply, []
    for q, scale, zero in zip(operands[1:3], operands[8::2], operands[9::2], strict=True):
        expect(scale and zero)
        axes = constant(np.array([1, 2][: 3 - len(scale.shape if scale else ())]))
        values, zeros = (apply("Cast", t, to=1) for t in (q, apply("Unsqueeze", zero, axes)))
        real = apply("Mul", apply("Sub", values, zeros), apply("Unsqueeze", scale, axes))
        weights.append(apply("Transpose", real, perm=(0, 2, 1)))
    return node.scope.apply_all("LSTM", 3, operands[0], *weights, *operands[3:8], **node.attributes())


@_converts("BiasGelu", "FastGelu")
def biased_gelu(node: SourceNode, x: Tensor, bias: Tensor | None = None) -> Tensor:
    apply = node.scope.apply
    return apply(
        "Gelu", apply("Add", x, bias) if bias else x, approximate="tanh" if node.op_type == "FastGelu" else "none"
    )


@_converts("QuickGelu")
def quick_gelu(node: SourceNode, x: Tensor) -> Tensor:
    apply = node.scope.apply
    return apply("Mul", x, apply("Sigmoid", apply("Mul", x, apply("CastLike", _number(node, "alpha", 1.702), x))))


@_converts("SkipLayerNormalization")
def skip_layer_norm(
    node: SourceNode, x: Tensor, skip: Tensor, gamma: Tensor, beta: Tensor | None = None, bias: Tensor | None = None
) -> list[Tensor | None]:
    apply = node.scope.apply
    total = apply("Add", apply("Add", x, bias) if bias else x, skip)
    return [apply("LayerNormalization", total, gamma, beta, epsilon=node.get("epsilon", 1e-12)), None, None, total]
