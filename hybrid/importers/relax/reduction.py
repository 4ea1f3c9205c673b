"""Relax's operators that reduce, scan, sort or normalize along axes."""

import math

from hybrid.graph import Tensor
from hybrid.importers.onnx.source_node import expect
from hybrid.importers.relax.call import Call, Value, converts, integers
from hybrid.importers.relax.elementwise import like


def _reduced(call: Call, kind: str, x: Tensor, axes: list[int] | None) -> Tensor:
    """With the reduced axes kept."""
    expect(axes != [])
    return call.onnx(f"Reduce{kind.capitalize()}", x, None if axes is None else integers(axes))


def _mean_square(call: Call, x: Tensor, axes: list[int] | None) -> Tensor:
    return _reduced(call, "mean", call.onnx("Mul", x, x), axes)


def _is_trailing(axes: list[int], rank: int) -> bool:
    return [axis % rank for axis in axes] == list(range(rank - len(axes), rank))


@converts("sum", "mean", "max", "min", "prod")
def _reduce(call: Call, x: Tensor) -> Tensor:
    return call.build.reshape(_reduced(call, call.name, x, call["axis"]), call.shape)


@converts("variance", "std")
def _variance(call: Call, x: Tensor) -> Tensor:
    variance = _mean_square(call, call.onnx("Sub", x, _reduced(call, "mean", x, call["axis"])), call["axis"])
    return call.build.reshape(call.onnx("Sqrt", variance) if call.name == "std" else variance, call.shape)


@converts("argmax", "argmin")
def _arg_reduce(call: Call, x: Tensor) -> Tensor:
    x = x if call["axis"] is not None else call.build.reshape(x, (x.size,))
    found = call.onnx("ArgMax" if call.name == "argmax" else "ArgMin", x, axis=call["axis"] or 0)
    return call.cast(call.build.reshape(found, call.shape))


@converts("cumsum")
def _running_sum(call: Call, x: Tensor) -> Tensor:
    x = call.build.reshape(call.cast(x), call.shape)
    x = call.as_type(x, "int32") if x.dtype == "bool" else x  # TVM's importer for PyTorch leaves a sum of bools so
    return call.cast(call.onnx("CumSum", x, integers(call["axis"] or 0), exclusive=int(call["exclusive"])))


def _top(call: Call, x: Tensor, count: int, largest: bool) -> list[Tensor]:
    k = integers([count if count > 0 else x.shape[call["axis"]]])
    return call.scope.apply_all("TopK", 2, x, k, axis=call["axis"], largest=int(largest))


@converts("topk")
def _top_k(call: Call, x: Tensor) -> Value:
    values, indices = _top(call, x, call["k"], call["largest"])
    if call["ret_type"] == "both":
        return values, call.as_type(indices, call.result[1].dtype)
    return values if call["ret_type"] == "values" else call.cast(indices)


@converts("sort", "argsort")
def _sort(call: Call, x: Tensor) -> Tensor:
    return call.cast(_top(call, x, 0, call["descending"])[call.name == "argsort"])


@converts("nn.softmax", "nn.log_softmax")
def _softmax(call: Call, x: Tensor) -> Tensor:
    return call.onnx("Softmax" if call.name == "nn.softmax" else "LogSoftmax", x, axis=call["axis"])


@converts("nn.layer_norm")
def _layer_norm(call: Call, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    expect(_is_trailing(call["axes"], len(x.shape)) and call["center"] and call["scale"])
    return call.onnx("LayerNormalization", x, gamma, beta, axis=-len(call["axes"]), epsilon=float(call["epsilon"]))


@converts("nn.rms_norm")
def _rms_norm(call: Call, x: Tensor, gamma: Tensor) -> Tensor:
    expect(_is_trailing(call["axes"], len(x.shape)))
    return call.onnx("RMSNormalization", x, gamma, axis=-len(call["axes"]), epsilon=float(call["epsilon"]))


@converts("nn.group_norm", "nn.instance_norm")
def _group_norm(call: Call, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    rank = len(x.shape)
    axes = [axis for axis in call["axes"] if axis != 0 or x.shape[0] != 1]
    expect(call["channel_axis"] == 1 and len(axes) == rank - 2 and _is_trailing(axes, rank))
    expect(call["center"] and call["scale"])
    groups = call["num_groups"] if call.name == "nn.group_norm" else x.shape[1]
    return call.onnx("GroupNormalization", x, gamma, beta, num_groups=groups, epsilon=float(call["epsilon"]))


@converts("nn.batch_norm")
def _batch_norm(call: Call, x: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor) -> Value:
    gamma = gamma if call["scale"] else call.build.expand(like(gamma, 1), gamma.shape)
    beta = beta if call["center"] else call.build.expand(like(beta, 0), beta.shape)
    axis = call["axis"] % len(x.shape)
    view = x.shape if axis == 1 else (math.prod(x.shape[:axis]), *x.shape[axis:])
    x, shape = call.build.reshape(x, view), x.shape
    operands, epsilon = (x, gamma, beta, mean, variance), float(call["epsilon"])
    if call["training"]:  # the batch's own statistics apply; ONNX's momentum is the share of the old ones
        normal, mean, variance = call.scope.apply_all(
            "BatchNormalization", 3, *operands, epsilon=epsilon, momentum=1 - float(call["momentum"]), training_mode=1
        )
    else:
        normal = call.onnx("BatchNormalization", *operands, epsilon=epsilon)
    return call.build.reshape(normal, shape), mean, variance
