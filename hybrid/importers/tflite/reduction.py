"""Operators that combine the values along axes."""

import functools
from typing import Any

import numpy as np

from hybrid.graph import Quantization, Tensor, constant, ops
from hybrid.importers.tflite.builder import Builder, axis_within, need, with_size
from hybrid.importers.tflite.call import Call, Converter

_KINDS: dict[str, Any] = {
    "MEAN": "mean",
    "SUM": "sum",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_ANY": "max",
    "REDUCE_ALL": "min",
    "REDUCE_PROD": "product",
}


def _last_axis(x: Tensor) -> int:
    return axis_within(-1, len(x.shape))


def _reduce(build: Builder, call: Call) -> Tensor:
    kind, shape = _KINDS[call.operation.kind], call.raw(0).shape
    axes = tuple(sorted({axis_within(axis, len(shape)) for axis in call.integers(1)}))
    (x,), like = call.operands_alike(0)
    if not axes:
        return build.apply(ops.Clip(), [x], shape, like) if like.quantization else x
    if kind == "product":
        (y,) = build.foreign("ReduceProd", [build.real(x), constant(np.array(axes))])
    else:
        y = build.reduce(ops.Reduce(kind, axes), x, like if kind in ("mean", "sum") else x)
    return y if call["KeepDims"] else build.reshape(y, [size for axis, size in enumerate(shape) if axis not in axes])


def _arg_reduce(build: Builder, call: Call) -> Tensor:
    x = call.input()
    axis = axis_within(call.integers(1, 1)[0], len(x.shape))
    op = ops.ArgReduce("max" if call.operation.kind == "ARG_MAX" else "min", axis)
    return build.reshape(build.reduce(op, x, call.result), with_size(x.shape, axis))


def _softmax(build: Builder, call: Call) -> Tensor:
    (x,), like = call.operands_alike(0)
    if like.quantization and like.quantization != Quantization(1 / 256, np.iinfo(like.dtype).min):
        x = like = build.real(x)
    return build.apply(ops.Softmax(float(call["Beta"])), [x], x.shape, like)


def _log_softmax(build: Builder, call: Call) -> Tensor:
    x = call.real()
    axes = (_last_axis(x),)
    shifted = build.binary("sub", x, build.reduce(ops.Reduce("max", axes), x))
    total = build.reduce(ops.Reduce("sum", axes), build.unary("exp", shifted))
    return build.binary("sub", shifted, build.unary("log", total))


def _l2_normalization(build: Builder, call: Call) -> Tensor:
    x = call.real()
    squares = build.reduce(ops.Reduce("sum", (_last_axis(x),)), build.binary("mul", x, x))
    return build.binary("div", x, build.binary("max", build.unary("sqrt", squares), 1e-6))


def _local_response_normalization(build: Builder, call: Call) -> Tensor:
    x = build.real(call.image())
    channels = x.shape[3]
    radius = min(call["Radius"], channels - 1)
    need(radius >= 0, "its radius is negative")
    # The sum over neighbouring channels is a pool over an image whose columns are the channels.
    squares = build.reshape(build.binary("mul", x, x), (1, -1, channels, 1))
    pool = ops.AveragePool(kernel=(1, 2 * radius + 1), padding=(0, radius, 0, radius), count_padding=True)
    means = build.reshape(build.apply(pool, [squares], squares.shape), x.shape)
    base = build.binary("add", build.binary("mul", means, call["Alpha"] * (2 * radius + 1)), call["Bias"])
    return build.binary("mul", x, build.binary("pow", base, -call["Beta"]))


def _cumulative_sum(build: Builder, call: Call) -> list[Tensor]:
    x = call.real()
    axis = constant(np.array(axis_within(call.integers(1, 1)[0], len(x.shape))))
    return build.foreign("CumSum", [x, axis], {"exclusive": int(call["Exclusive"]), "reverse": int(call["Reverse"])})


def _top_k(build: Builder, call: Call) -> list[Tensor]:
    return build.foreign("TopK", [call.real(), constant(np.array(call.integers(1, 1)))], results=2)


def _segments(kind: Any, build: Builder, call: Call) -> Tensor:
    """Reduces the rows of each segment, with the other rows masked."""
    x, segments = call.real(0), call.raw(1)
    count = call.integers(2, 1)[0] if call.has(2) else max(call.integers(1), default=-1) + 1
    need(x.shape[: len(segments.shape)] == segments.shape, "its segment numbers do not match its rows")
    need(x.dtype != "bool", "it does not take bool values")
    rows = build.reshape(x, (1, segments.size, -1))
    numbers = build.reshape(build.count(count, segments.dtype), (count, 1, 1))
    members = build.binary("equal", numbers, build.reshape(segments, (1, segments.size, 1)))
    extremes: Any = np.finfo(x.dtype) if x.is_float else np.iinfo(x.dtype)
    neutral = {"sum": 0, "max": extremes.min, "min": extremes.max}[kind]
    reduced = build.reduce(ops.Reduce(kind, (1,)), build.where(members, rows, build.filled((), neutral, x.dtype)))
    return build.reshape(reduced, (count, *x.shape[len(segments.shape) :]))


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(_KINDS, _reduce),
    "ARG_MAX": _arg_reduce,
    "ARG_MIN": _arg_reduce,
    "SOFTMAX": _softmax,
    "LOG_SOFTMAX": _log_softmax,
    "L2_NORMALIZATION": _l2_normalization,
    "LOCAL_RESPONSE_NORMALIZATION": _local_response_normalization,
    "CUMSUM": _cumulative_sum,
    "TOPK_V2": _top_k,
    "SEGMENT_SUM": functools.partial(_segments, "sum"),
    "UNSORTED_SEGMENT_SUM": functools.partial(_segments, "sum"),
    "UNSORTED_SEGMENT_MAX": functools.partial(_segments, "max"),
    "UNSORTED_SEGMENT_MIN": functools.partial(_segments, "min"),
}
