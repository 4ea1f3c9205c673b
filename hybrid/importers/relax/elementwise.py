"""Relax's elementwise operators, and those that make constants."""

import numpy as np

from hybrid.graph import Tensor, constant, limits
from hybrid.importers.onnx.source_node import expect, known
from hybrid.importers.relax.call import Call, Value, converts

_SAME_NAME = (
    "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atanh", "ceil", "cos", "cosh", "equal", "erf", "exp",
    "floor", "greater", "less", "log", "round", "sigmoid", "sign", "sin", "sinh", "sqrt", "tan", "tanh", "where",
    "nn.gelu", "nn.relu", "nn.selu",
)  # fmt: skip
_ONNX_NAMES = {name: name.removeprefix("nn.").capitalize() for name in _SAME_NAME} | {
    "divide": "Div",
    "greater_equal": "GreaterOrEqual",
    "isinf": "IsInf",
    "isnan": "IsNaN",
    "less_equal": "LessOrEqual",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "negative": "Neg",
    "power": "Pow",
    "subtract": "Sub",
}
_LOGIC = ("and", "or", "xor", "not")


def _tensors(*operands: Value) -> tuple[Tensor, ...]:
    expect(all(isinstance(x, Tensor) for x in operands))
    return operands


def like(x: Tensor, value: float) -> Tensor:
    return constant(np.array(value, x.dtype))


@converts(*_ONNX_NAMES)
def _direct(call: Call, *operands: Value) -> Tensor:
    return call.onnx(_ONNX_NAMES[call.name], *_tensors(*operands))


@converts(*(f"{family}_{kind}" for family in ("logical", "bitwise") for kind in _LOGIC))
def _logic(call: Call, *operands: Value) -> Tensor:
    expect(all(x.dtype == "bool" for x in _tensors(*operands)))
    return call.onnx(call.name.partition("_")[2].capitalize(), *operands)


@converts("not_equal")
def _not_equal(call: Call, a: Value, b: Value) -> Tensor:
    return call.onnx("Not", call.onnx("Equal", *_tensors(a, b)))


@converts("mod", "floor_mod")
def _remainder(call: Call, a: Value, b: Value) -> Tensor:
    return call.onnx("Mod", *_tensors(a, b), fmod=int(call.name == "mod"))


@converts("square")
def _square(call: Call, x: Tensor) -> Tensor:
    return call.onnx("Mul", x, x)


@converts("rsqrt", "nn.silu", "nn.gelu_tanh")
def _own_unary(call: Call, x: Tensor) -> Tensor:
    expect(x.dtype in ("float32", "float16"))
    return call.build.unary(call.name.removeprefix("nn."), x)  # type: ignore[arg-type]


@converts("nn.leakyrelu")
def _leaky_relu(call: Call, x: Tensor) -> Tensor:
    return call.onnx("LeakyRelu", x, alpha=float(call["alpha"]))


@converts("nn.prelu")
def _prelu(call: Call, x: Tensor, slopes: Tensor) -> Tensor:
    trailing = len(x.shape) - 1 - call["axis"] % len(x.shape)
    return call.onnx("PRelu", x, call.build.reshape(slopes, (slopes.size, *[1] * trailing)))


@converts("clip")
def _clip(call: Call, x: Tensor, low: Value, high: Value) -> Tensor:
    expect(isinstance(low, int | float) and isinstance(high, int | float))
    expect(
        x.is_float
        or all(bound in (-np.inf, np.inf) or bound == np.array(bound).astype(x.dtype) for bound in (low, high))
    )
    return call.onnx("Clip", x, None if low == -np.inf else like(x, low), None if high == np.inf else like(x, high))


@converts("astype")
def _cast(call: Call, x: Tensor) -> Tensor:
    return call.cast(x)


@converts("nn.dropout")
def _dropout(call: Call, x: Tensor) -> tuple[Tensor, Tensor]:
    return x, constant(np.ones(x.shape, x.dtype))


@converts("quantize", "dequantize")
def _quantization(call: Call, x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    stored = call.result.dtype if call.name == "quantize" else x.dtype
    expect(np.array_equal(known(zero_point), known(zero_point).astype(stored)))
    op_type = f"{call.name.capitalize()}Linear"
    return call.onnx(op_type, x, scale, call.as_type(zero_point, stored), axis=call["axis"])


@converts("zeros", "zeros_like", "ones", "ones_like", "full", "full_like")
def _filled(call: Call, _: Value, value: Tensor | None = None) -> Tensor:
    return call.build.expand(call.cast(value or like(call.result, call.name.startswith("ones"))), call.shape)


@converts("arange")
def _range(call: Call, start: Value, _: Value, step: Value) -> Tensor:
    expect(isinstance(start, int | float) and isinstance(step, int | float))
    limits.check_shape(call.name, call.shape, 8)
    return constant((start + step * np.arange(call.result.size)).astype(call.result.dtype))


@converts("null_value")
def _nothing(call: Call) -> None:
    return None


@converts("assert_op")
def _assertion(call: Call, *_: Value) -> tuple[()]:
    """PyTorch's exporter asserts what it assumed of shapes, which are fixed here."""
    return ()
