"""Operators that work on each element by itself."""

import functools
import math
from collections.abc import Callable

import numpy as np

from hybrid.graph import Tensor, constant, fixed_point, ops
from hybrid.importers.builder import broadcast_shape
from hybrid.importers.tflite import code_pairs
from hybrid.importers.tflite.builder import Builder, need
from hybrid.importers.tflite.call import Call, Converter

_UNARY: dict[str, ops.UnaryKind] = {
    "ABS": "abs",
    "CEIL": "ceil",
    "EXP": "exp",
    "FLOOR": "floor",
    "HARD_SWISH": "hard_swish",
    "LEAKY_RELU": "leaky_relu",
    "LOG": "log",
    "LOGICAL_NOT": "not",
    "LOGISTIC": "sigmoid",
    "NEG": "neg",
    "ROUND": "round",
    "RSQRT": "rsqrt",
    "SQRT": "sqrt",
    "TANH": "tanh",
    "GELU": "gelu",
}
_CLIPS = {"RELU": (0.0, None), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}
_RESCALING: dict[str, ops.BinaryKind] = {"ADD": "add", "SUB": "sub", "MUL": "mul"}
_ON_REAL_VALUES: dict[str, ops.BinaryKind] = {
    "DIV": "div",
    "FLOOR_DIV": "floor_div",
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
}
_COMPARISONS: dict[str, Callable[[Builder, Tensor, Tensor], Tensor]] = {
    "EQUAL": lambda build, a, b: build.binary("equal", a, b),
    "NOT_EQUAL": lambda build, a, b: build.unary("not", build.binary("equal", a, b)),
    "LESS": lambda build, a, b: build.binary("less", a, b),
    "LESS_EQUAL": lambda build, a, b: build.binary("less_equal", a, b),
    "GREATER": lambda build, a, b: build.binary("less", b, a),
    "GREATER_EQUAL": lambda build, a, b: build.binary("less_equal", b, a),
}


def _unary(build: Builder, call: Call) -> Tensor:
    (x,), like = call.operands_alike(0)
    kind = "gelu_tanh" if call["Approximate"] else _UNARY[call.operation.kind]
    return build.apply(ops.Unary(kind, alpha=float(call["Alpha"])), [x], x.shape, like)


def _clip(build: Builder, call: Call) -> Tensor:
    (x,), like = call.operands_alike(0)
    low, high = _CLIPS[call.operation.kind]
    return build.apply(ops.Clip(low=low, high=high), [x], x.shape, like)


def _composed(function: Callable[[Builder, Tensor], Tensor]) -> Converter:
    """For a function that takes several nodes. In 8 bits, they fold into one table."""

    def convert(build: Builder, call: Call) -> Tensor:
        if not call.in_8_bits(0):
            return function(build, call.real())
        x = call.raw(0)
        results = function(build, build.real(constant(code_pairs.all_codes(x), quantization=x.quantization)))
        return build.apply(
            ops.Table(), [x, build.apply(ops.Quantize(), [results], (256,), call.result)], x.shape, call.result
        )

    return convert


def _elu(build: Builder, x: Tensor) -> Tensor:
    return build.where(build.binary("less", x, 0), build.binary("sub", build.unary("exp", x), 1), x)


def _sign(build: Builder, x: Tensor) -> Tensor:
    above, below = build.binary("less", 0, x), build.binary("less", x, 0)
    return build.binary("sub", build.cast(above, x.dtype), build.cast(below, x.dtype))


def _rescaling(build: Builder, call: Call) -> Tensor:
    (a, b), like = call.operands_alike(0, 1)
    op = ops.Binary(_RESCALING[call.operation.kind], **call.bounds)
    return build.apply(op, [a, b], broadcast_shape([a, b]), like)


def _on_real_values(build: Builder, call: Call) -> Tensor:
    a, b = call.real(0), call.real(1)
    op = ops.Binary(_ON_REAL_VALUES[call.operation.kind], **call.bounds)
    return build.apply(op, [a, b], broadcast_shape([a, b]))


def _power(build: Builder, call: Call) -> Tensor:
    a, b = call.real(0), call.real(1)
    return build.binary("pow", a, b) if a.is_float else build.foreign("Pow", [a, b])[0]


def _floor_mod(build: Builder, call: Call) -> Tensor:
    a, b = call.real(0), call.real(1)
    if not a.is_float:
        return build.binary("sub", a, build.binary("mul", build.binary("floor_div", a, b), b))
    (rest,) = build.foreign("Mod", [a, b], {"fmod": 1})
    opposite = build.binary("less", build.binary("mul", _sign(build, rest), b), 0)
    return build.where(opposite, build.binary("add", rest, b), rest)


def _extreme(build: Builder, call: Call) -> Tensor:
    a, b = call.input(0), call.input(1)
    if len({(t.dtype, t.quantization) for t in (a, b, call.result)}) > 1:
        a, b = build.real(a), build.real(b)
    return build.binary("max" if call.operation.kind == "MAXIMUM" else "min", a, b)


def _compare(build: Builder, call: Call) -> Tensor:
    a, b = call.input(0), call.input(1)
    if all(x.quantization and x.quantization.scale < 1 for x in (a, b)):
        return _COMPARISONS[call.operation.kind](build, _in_256ths(build, a), _in_256ths(build, b))
    return _COMPARISONS[call.operation.kind](build, build.real(a), build.real(b))


def _in_256ths(build: Builder, x: Tensor) -> Tensor:
    """The real values as whole 256ths, which is how TFLite compares quantized ones."""
    scale = fixed_point.multiplier(fixed_point.quantization_of(x).scale)
    table = fixed_point.rescale(code_pairs.centred_codes(x) << 8, *scale)
    return build.emit(ops.Table(), [x, constant(table.astype(np.int32))], x.shape, "int32")


def _prelu(build: Builder, call: Call) -> Tensor:
    (x, slopes), like = call.operands_alike(0, 1)
    return code_pairs.prelu(build, x, slopes, like) if like.quantization else build.binary("prelu", x, slopes)


def _squared_difference(build: Builder, call: Call) -> Tensor:
    (a, b), like = call.operands_alike(0, 1)
    if like.quantization:
        return code_pairs.squared_difference(build, a, b, like)
    difference = build.binary("sub", a, b)
    return build.binary("mul", difference, difference)


def _add_n(build: Builder, call: Call) -> Tensor:
    others = map(call.real, range(1, len(call.operands)))
    return functools.reduce(functools.partial(build.binary, "add"), others, call.real())


def _select(build: Builder, call: Call) -> Tensor:
    condition, a, b = call.input(0), call.input(1), call.input(2)
    if call.operation.kind == "SELECT" and len(condition.shape) == 1 and len(a.shape) > 1:
        condition = build.reshape(condition, condition.shape + (1,) * (len(a.shape) - 1))
    if (a.dtype, a.quantization) != (b.dtype, b.quantization):
        a, b = build.real(a), build.real(b)
    return build.where(condition, a, b)


def _quantize(build: Builder, call: Call) -> Tensor:
    (x,), like = call.operands_alike(0)
    return build.apply(ops.Clip(), [x], x.shape, like) if like.quantization else x


def _fake_quantize(build: Builder, call: Call) -> Tensor:
    """Rounds to a grid over the range, which is first moved so that it holds zero exactly."""
    need(2 <= call["NumBits"] <= 16 and 0 < call["Max"] - call["Min"] < 1e38, "its range or width is not valid")
    steps = 2 ** call["NumBits"] - 1
    scale = (call["Max"] - call["Min"]) / steps
    low = -scale * float(np.clip(fixed_point.round_away(-call["Min"] / scale), 0, steps))
    scaled = build.binary("div", build.binary("sub", build.clip(call.real(), low, low + steps * scale), low), scale)
    return build.binary("add", build.binary("mul", build.unary("floor", build.binary("add", scaled, 0.5)), scale), low)


def _atan2(build: Builder, call: Call) -> Tensor:
    y, x = call.real(0), call.real(1)
    ratio = build.where(build.binary("equal", y, 0), y, build.binary("div", y, x))
    (angle,) = build.foreign("Atan", [ratio])
    half_turn = build.where(build.binary("less", y, 0), *(constant(np.array(s * math.pi, "float32")) for s in (-1, 1)))
    return build.where(build.binary("less", x, 0), build.binary("add", angle, half_turn), angle)


def _bucketize(build: Builder, call: Call) -> Tensor:
    x, boundaries = build.cast(call.real(), "float32"), constant(np.array(call["Boundaries"] or (), np.float32))
    passed = build.binary("less_equal", boundaries, build.reshape(x, (x.size, 1)))
    return build.reshape(build.reduce(ops.Reduce("sum", (1,)), build.cast(passed, "int32")), x.shape)


def _right_shift(build: Builder, call: Call) -> Tensor:
    x, bits = build.cast(call.raw(0), "int64"), build.cast(call.raw(1), "int32")
    widest = 8 * np.dtype(call.raw(0).dtype).itemsize - 1
    return build.binary("floor_div", x, build.gather(constant(1 << np.arange(32)), build.clip(bits, 0, widest), 0))


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(_UNARY, _unary),
    **dict.fromkeys(_CLIPS, _clip),
    **dict.fromkeys(_RESCALING, _rescaling),
    **dict.fromkeys(_ON_REAL_VALUES, _on_real_values),
    **dict.fromkeys(_COMPARISONS, _compare),
    "ELU": _composed(_elu),
    "SIGN": _composed(_sign),
    "SQUARE": _composed(lambda build, x: build.binary("mul", x, x)),
    "SIN": _composed(lambda build, x: build.foreign("Sin", [x])[0]),
    "COS": _composed(lambda build, x: build.foreign("Cos", [x])[0]),
    "ATAN2": _atan2,
    "BITWISE_XOR": lambda build, call: build.foreign("BitwiseXor", [call.raw(0), call.raw(1)]),
    "RIGHT_SHIFT": _right_shift,
    "BUCKETIZE": _bucketize,
    "POW": _power,
    "FLOOR_MOD": _floor_mod,
    "MAXIMUM": _extreme,
    "MINIMUM": _extreme,
    "PRELU": _prelu,
    "SQUARED_DIFFERENCE": _squared_difference,
    "ADD_N": _add_n,
    "SELECT": _select,
    "SELECT_V2": _select,
    "CAST": lambda build, call: build.cast_like(call.raw(0), call.result),
    "QUANTIZE": _quantize,
    "DEQUANTIZE": lambda build, call: call.real(),
    "DENSIFY": lambda build, call: call.raw(0),
    "FAKE_QUANT": _fake_quantize,
}
