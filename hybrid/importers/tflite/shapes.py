"""Operators that compute shapes, or arrange a tensor's values in a new one."""

import math

import numpy as np
from tflite import MirrorPadMode

from hybrid.graph import Tensor, constant, fixed_point, ops
from hybrid.importers.builder import broadcast_shape
from hybrid.importers.tflite import code_pairs
from hybrid.importers.tflite.builder import Builder, axis_within, need, with_size
from hybrid.importers.tflite.call import Call, Converter


def _reshape(build: Builder, call: Call) -> Tensor:
    if call.has(1) and len(call.raw(1).shape) == 1:
        return build.reshape(call.input(), call.integers(1))
    # Old converters wrote a scalar's shape as [0], or left the shape to the result's declaration.
    shape = call["NewShape"] or call.result.shape
    return build.reshape(call.input(), () if shape == (0,) else shape)


def _squeeze(build: Builder, call: Call) -> Tensor:
    x = call.input()
    named = {axis_within(axis, len(x.shape)) for axis in call["SqueezeDims"] or ()}
    dropped = named or {axis for axis, size in enumerate(x.shape) if size == 1}
    return build.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


def _with_new_axis(build: Builder, x: Tensor, axis: int) -> Tensor:
    axis = axis_within(axis, len(x.shape) + 1)
    return build.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def _transpose(build: Builder, call: Call) -> Tensor:
    x = call.input()
    return build.transpose(x, [axis_within(axis, len(x.shape)) for axis in call.integers(1)])


def _parts(build: Builder, call: Call) -> list[Tensor]:
    """All the operands, in the result's quantization if it has one."""
    parts, like = call.operands_alike(0, *range(1, len(call.operands)))
    return [_rescaled(build, part, like) if like.quantization else part for part in parts]


def _rescaled(build: Builder, x: Tensor, like: Tensor) -> Tensor:
    """As TFLite rescales the operands of a uint8 concatenation: in float32."""
    if (x.dtype, x.quantization) == (like.dtype, like.quantization):
        return x
    source, target = fixed_point.quantization_of(x), fixed_point.quantization_of(like)
    gain = np.float32(source.scale) * (1 / np.float32(target.scale))
    real = code_pairs.all_codes(x).astype(np.float32) * gain - source.zero_point * gain
    codes = np.clip(
        np.nan_to_num(fixed_point.round_away(real)) + target.zero_point, *fixed_point.activation_range(like)
    )
    return build.apply(ops.Table(), [x, constant(codes.astype(like.dtype))], x.shape, like)


def _concatenation(build: Builder, call: Call) -> Tensor:
    parts = [part if part.shape else build.reshape(part, (1,)) for part in _parts(build, call)]
    return build.clip(build.concat(parts, call["Axis"]), **call.bounds)


def _pack(build: Builder, call: Call) -> Tensor:
    return build.concat([_with_new_axis(build, part, call["Axis"]) for part in _parts(build, call)], call["Axis"])


def _pieces(build: Builder, x: Tensor, axis: int, sizes: list[int]) -> list[Tensor]:
    need(sum(sizes) == x.shape[axis] and min(sizes) >= 0, f"an axis of {x.shape[axis]} cannot be split into {sizes}")
    return build.split(x, axis, sizes)


def _split(build: Builder, call: Call) -> list[Tensor]:
    x, count = call.input(1), len(call.declared_outputs)
    axis = axis_within(call.integers(0, 1)[0], len(x.shape))
    return _pieces(build, x, axis, [x.shape[axis] // count] * count)


def _split_by_sizes(build: Builder, call: Call) -> list[Tensor]:
    x, sizes = call.input(), call.integers(1, len(call.declared_outputs))
    axis = axis_within(call.integers(2, 1)[0], len(x.shape))
    return _pieces(build, x, axis, [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes])


def _unpack(build: Builder, call: Call) -> list[Tensor]:
    x = call.input()
    axis = axis_within(call["Axis"], len(x.shape))
    return [
        build.reshape(p, with_size(x.shape, axis)) for p in _pieces(build, x, axis, [1] * len(call.declared_outputs))
    ]


def _pad(build: Builder, call: Call) -> Tensor:
    x = call.input()
    amounts = call.integers(1, 2 * len(x.shape))
    if not call.has(2):
        return build.pad(x, amounts[::2], amounts[1::2])
    value = call.real(2).data
    need(value is not None and value.size == 1, "its padding value must be one constant")
    return build.pad(x, amounts[::2], amounts[1::2], float(np.asarray(value).item()))


def _mirror_pad(build: Builder, call: Call) -> Tensor:
    x = call.input()
    amounts = call.integers(1, 2 * len(x.shape))
    skipped = 1 if call["Mode"] == MirrorPadMode.REFLECT else 0
    for axis, (size, before, after) in enumerate(zip(x.shape, amounts[::2], amounts[1::2], strict=True)):
        if before or after:
            need(
                min(before, after) >= 0 and max(before, after) <= size - skipped, "its padding does not fit its operand"
            )
            edges = (
                build.narrow(x, axis, skipped, skipped + before),
                build.narrow(x, axis, size - skipped - after, size - skipped),
            )
            first, last = (build.narrow(edge, axis, None, None, -1) for edge in edges)
            x = build.concat([first, x, last], axis)
    return x


def _tile(build: Builder, call: Call) -> Tensor:
    x = call.input()
    for axis, copies in enumerate(call.integers(1, len(x.shape))):
        if copies != 1:
            outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
            repeated = build.expand(build.reshape(x, (outer, 1, inner)), (outer, copies, inner))
            x = build.reshape(repeated, with_size(x.shape, axis, x.shape[axis] * copies))
    return x


def _reverse(build: Builder, call: Call) -> Tensor:
    x = call.input()
    axes = {axis_within(axis, len(x.shape)) for axis in call.integers(1)}
    return build.index(x, [slice(None, None, -1 if axis in axes else 1) for axis in range(len(x.shape))])


def _zeros_like(build: Builder, call: Call) -> Tensor:
    return build.filled(call.raw(0).shape, 0, "float32" if call.result.quantization else call.result.dtype)


def _range(build: Builder, call: Call) -> Tensor:
    need(all(call.value(position).size == 1 for position in range(3)), "its operands must be scalars")
    start, limit, step = (call.value(position).item() for position in range(3))
    need(step and math.isfinite((limit - start) / step), f"it cannot count from {start} to {limit} in steps of {step}")
    counted = build.count(max(math.ceil((limit - start) / step), 0), call.raw(0).dtype)
    return build.binary("add", build.binary("mul", counted, call.raw(2)), call.raw(0))


def _with_diagonal(build: Builder, matrices: Tensor, diagonals: Tensor) -> Tensor:
    need(len(matrices.shape) >= 2, "its operand must have at least rank 2")
    rows, columns = matrices.shape[-2:]
    on_diagonal = build.binary("equal", build.reshape(build.count(rows), (rows, 1)), build.count(columns))
    along = (1, columns) if columns <= rows else (rows, 1)
    return build.where(on_diagonal, build.reshape(diagonals, (*matrices.shape[:-2], *along)), matrices)


def _matrix_diag(build: Builder, call: Call) -> Tensor:
    x = call.real()
    return _with_diagonal(build, build.filled((*x.shape, *x.shape[-1:]), 0, x.dtype), x)


def _broadcast_args(build: Builder, call: Call) -> Tensor:
    operands = [Tensor("", tuple(call.integers(position)), "bool") for position in (0, 1)]
    return constant(np.array(broadcast_shape(operands), np.int64))


CONVERTERS: dict[str, Converter] = {
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": lambda build, call: _with_new_axis(build, call.input(), call.integers(1, 1)[0]),
    "TRANSPOSE": _transpose,
    "CONCATENATION": _concatenation,
    "PACK": _pack,
    "SPLIT": _split,
    "SPLIT_V": _split_by_sizes,
    "UNPACK": _unpack,
    "PAD": _pad,
    "PADV2": _pad,
    "MIRROR_PAD": _mirror_pad,
    "TILE": _tile,
    "REVERSE_V2": _reverse,
    "BROADCAST_TO": lambda build, call: build.expand(call.input(), call.integers(1)),
    "FILL": lambda build, call: build.expand(build.reshape(call.input(1), ()), call.integers(0)),
    "ZEROS_LIKE": _zeros_like,
    "RANGE": _range,
    "MATRIX_DIAG": _matrix_diag,
    "MATRIX_SET_DIAG": lambda build, call: _with_diagonal(build, call.real(0), call.real(1)),
    "SHAPE": lambda build, call: constant(np.array(call.raw(0).shape, np.int64)),
    "RANK": lambda build, call: constant(np.array(len(call.raw(0).shape))),
    "BROADCAST_ARGS": _broadcast_args,
}
