"""Arithmetic, comparisons, logic and activations."""

import functools
import math

import numpy as np

from hybrid.graph import Tensor, constant, ops
from hybrid.importers.onnx.source_node import SourceNode, converts, demand, expect, known

_FLOAT_FUNCTIONS: dict[str, ops.UnaryKind] = {
    "Floor": "floor", "Ceil": "ceil", "Round": "round", "Sqrt": "sqrt", "Reciprocal": "reciprocal", "Exp": "exp",
    "Log": "log", "Erf": "erf", "Tanh": "tanh", "Sigmoid": "sigmoid", "HardSwish": "hard_swish",
}  # fmt: skip
_OTHER_FUNCTIONS: dict[str, ops.UnaryKind] = {"Neg": "neg", "Abs": "abs", "Not": "not"}
_BINARY: dict[str, ops.BinaryKind] = {
    "Add": "add", "Sub": "sub", "Mul": "mul", "Div": "div", "And": "and", "Or": "or", "Sum": "add", "Max": "max",
    "Min": "min", "Equal": "equal", "Less": "less", "LessOrEqual": "less_equal",
}  # fmt: skip
_MIRRORED: dict[str, ops.BinaryKind] = {"Greater": "less", "GreaterOrEqual": "less_equal"}
_FLOAT_MAX = float(np.finfo(np.float32).max)


@converts(*_FLOAT_FUNCTIONS)
def float_function(node: SourceNode, x: Tensor) -> Tensor:
    expect(x.is_float)
    return node.build.unary(_FLOAT_FUNCTIONS[node.op_type], x)


@converts(*_OTHER_FUNCTIONS)
def function(node: SourceNode, x: Tensor) -> Tensor:
    return node.build.unary(_OTHER_FUNCTIONS[node.op_type], x)


@converts(*_BINARY)
def binary(node: SourceNode, *operands: Tensor) -> Tensor:
    return functools.reduce(functools.partial(node.build.binary, _BINARY[node.op_type]), operands)


@converts(*_MIRRORED)
def mirrored_comparison(node: SourceNode, a: Tensor, b: Tensor) -> Tensor:
    return node.build.binary(_MIRRORED[node.op_type], b, a)


@converts("Mean")
def mean(node: SourceNode, *operands: Tensor) -> Tensor:
    return node.build.binary(
        "div", functools.reduce(functools.partial(node.build.binary, "add"), operands), len(operands)
    )


@converts("Xor")
def xor(node: SourceNode, a: Tensor, b: Tensor) -> Tensor:
    return node.build.unary("not", node.build.binary("equal", a, b))


@converts("IsNaN")
def is_nan(node: SourceNode, x: Tensor) -> Tensor:
    return xor(node, x, x)


@converts("Pow")
def power(node: SourceNode, base: Tensor, exponent: Tensor) -> Tensor:
    expect(base.is_float)
    return node.build.binary("pow", base, node.build.cast(exponent, base.dtype))


@converts("Mod")
def modulo(node: SourceNode, a: Tensor, b: Tensor) -> Tensor:
    expect(not a.is_float and known(b).all())
    quotient = node.build.binary("div" if node.get("fmod") else "floor_div", a, b)
    return node.build.binary("sub", a, node.build.binary("mul", quotient, b))


@converts("PRelu")
def prelu(node: SourceNode, x: Tensor, slope: Tensor) -> Tensor:
    expect(x.is_float and node.version >= 7)
    return node.build.binary("prelu", x, slope)


@converts("Where")
def where(node: SourceNode, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return node.build.where(condition, a, b)


@converts("Relu")
def relu(node: SourceNode, x: Tensor) -> Tensor:
    return node.build.clip(x, 0.0, None)


@converts("LeakyRelu")
def leaky_relu(node: SourceNode, x: Tensor) -> Tensor:
    return node.build.unary("leaky_relu", x, node.get("alpha"))


@converts("HardSigmoid")
def hard_sigmoid(node: SourceNode, x: Tensor) -> Tensor:
    return node.build.unary("hard_sigmoid", x, node.get("alpha"), node.get("beta"))


@converts("Gelu")
def gelu(node: SourceNode, x: Tensor) -> Tensor:
    return node.build.unary("gelu_tanh" if node.get("approximate") == "tanh" else "gelu", x)


@converts("Log1p")
def log1p(node: SourceNode, x: Tensor) -> Tensor:
    """log(1 + x), times a factor that makes up for the rounding of that sum."""
    build = node.build
    total = build.binary("add", x, 1)
    kept = build.binary("sub", total, 1)
    logarithm = build.unary("log", total)
    corrected = build.binary("mul", logarithm, build.binary("div", x, kept))
    return build.where(
        build.binary("equal", kept, 0), x, build.where(build.binary("equal", kept, x), logarithm, corrected)
    )


@converts("Softplus")
def softplus(node: SourceNode, x: Tensor) -> Tensor:
    """As max(x, 0) + log(1 + exp(-|x|)), which cannot overflow."""
    build = node.build
    tail = build.unary("exp", build.unary("neg", build.unary("abs", x)))
    return build.binary("add", build.clip(x, 0.0, None), build.unary("log", build.binary("add", tail, 1)))


@converts("Clip")
def clip(node: SourceNode, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if node.version < 11:
        low, high = (constant(np.array(node.get(name, np.nan), x.dtype)) for name in ("min", "max"))
    bounds = [bound for bound in (low, high) if bound is not None]
    demand(all(bound.size == 1 for bound in bounds), "the bounds of Clip must be scalars")
    if x.is_float and all(bound.data is not None for bound in bounds):
        least, most = _bound(low, -_FLOAT_MAX), _bound(high, _FLOAT_MAX)
        expect(all(bound is None or math.isfinite(bound) for bound in (least, most)))
        return node.build.clip(x, least if least is None or most is None else min(least, most), most)
    if low is not None:
        x = node.build.binary("max", x, node.build.reshape(low, ()))
    return x if high is None else node.build.binary("min", x, node.build.reshape(high, ()))


def _bound(tensor: Tensor | None, extreme: float) -> float | None:
    """Exporters write the largest float, or infinity, for a bound that is absent."""
    value = math.nan if tensor is None else known(tensor).item()
    return value if value / extreme < 1 else None


@converts("Cast", "CastLike", ignores=("to", "saturate", "round_mode"))
def cast(node: SourceNode, x: Tensor, *_: Tensor) -> Tensor:
    return node.build.cast(x, node.result().dtype)


@converts("Dropout", ignores=("ratio", "seed", "is_test"))
def dropout(node: SourceNode, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None) -> list[Tensor]:
    expect(training is None or not known(training).any() or (ratio is not None and not known(ratio).any()))
    return [x, constant(np.broadcast_to(np.ones((), bool if node.version >= 10 else x.dtype), x.shape))]
