"""Operators that read or write a tensor at given positions."""

import math

from hybrid.graph import Tensor
from hybrid.importers.tflite.builder import Builder, axis_within, need, with_size
from hybrid.importers.tflite.call import Call, Converter


def _slice(build: Builder, call: Call) -> Tensor:
    x = call.input()
    sizes = call.integers(2, len(x.shape))
    if call.raw(1).data is None and min(sizes, default=0) >= 0:
        for axis, size in enumerate(sizes):
            if size != x.shape[axis]:
                first = build.narrow(call.raw(1), 0, axis, axis + 1)
                x = build.gather(x, build.binary("add", build.count(size, first.dtype), first), axis)
        return x
    parts = []
    for start, size, whole in zip(call.integers(1, len(x.shape)), sizes, x.shape, strict=True):
        parts.append(slice(start, whole if size == -1 else start + size))
        need(0 <= start <= parts[-1].stop <= whole, f"{size} values from {start} on leave an axis of {whole}")
    return build.index(x, parts)


def _strided_slice(build: Builder, call: Call) -> Tensor:
    x, steps = call.input(), call.integers(3)
    need(all(steps) and len(steps) <= 32, "its steps are not valid")
    need(call.raw(1).shape == call.raw(2).shape == (len(steps),), "it needs a start and a stop for each step")

    def masked(mask: str, position: int) -> bool:
        return bool(call[f"{mask}Mask"] >> position & 1)

    def bound(mask: str, position: int) -> int | None:
        return None if masked(mask, position) else call.integers(1 if mask == "Begin" else 2)[position]

    named = sum(not masked("Ellipsis", i) and not masked("NewAxis", i) for i in range(len(steps)))
    need(named <= len(x.shape), f"it slices {named} axes of a tensor of rank {len(x.shape)}")
    need(sum(masked("Ellipsis", i) for i in range(len(steps))) <= 1, "it has more than one ellipsis")
    parts: list[slice] = []
    kept: list[int | None] = []  # for each axis of the result, the operand's axis, or None for a new one
    for i, step in enumerate(steps):
        if masked("Ellipsis", i):
            kept += range(len(parts), len(parts) + len(x.shape) - named)
            parts += [slice(None)] * (len(x.shape) - named)
        elif masked("NewAxis", i):
            kept.append(None)
        elif masked("ShrinkAxis", i) and call.raw(1).data is None and not masked("Begin", i):
            x = build.gather(x, build.narrow(call.raw(1), 0, i, i + 1), len(parts))
            parts.append(slice(None))
        elif masked("ShrinkAxis", i):
            start = bound("Begin", i) or 0
            parts.append(slice(start, start + 1 or None))
        else:
            kept.append(len(parts))
            stop = bound("End", i)
            if call["Offset"] and stop is not None:
                stop += call.integers(1)[i]
            parts.append(slice(bound("Begin", i), stop, step))
    y = build.index(x, parts)
    return build.reshape(y, [*(1 if axis is None else y.shape[axis] for axis in kept), *y.shape[len(parts) :]])


def _gather(build: Builder, call: Call) -> Tensor:
    x, indices = call.input(0), call.raw(1)
    axis, shared = axis_within(call["Axis"], len(x.shape)), call["BatchDims"]
    shared += len(indices.shape) if shared < 0 else 0
    if not shared:
        return build.gather(x, indices, axis)
    need(0 < shared <= axis and x.shape[:shared] == indices.shape[:shared], "its batch axes do not match")
    batch, between, size = math.prod(x.shape[:shared]), math.prod(x.shape[shared:axis]), x.shape[axis]
    within = build.gather(build.count(size), build.reshape(indices, (batch, 1, -1)), 0)
    firsts = build.reshape(build.binary("mul", build.count(batch * between), size), (batch, between, 1))
    rows = build.gather(build.reshape(x, (batch * between * size, -1)), build.binary("add", firsts, within), 0)
    return build.reshape(rows, with_size(x.shape, axis, *indices.shape[shared:]))


def _flat_positions(build: Builder, indices: Tensor, shape: tuple[int, ...]) -> Tensor:
    """indices[..., K] as positions among the cells of the first K axes of a shape."""
    need(indices.shape and 0 < indices.shape[-1] <= len(shape), "its indices do not fit its data")
    last, positions = len(indices.shape) - 1, None
    for axis in range(indices.shape[-1]):
        # Looking each index up in a table of offsets checks it against its own axis.
        offsets = build.binary("mul", build.count(shape[axis]), math.prod(shape[axis + 1 : indices.shape[-1]]))
        part = build.gather(offsets, build.narrow(indices, last, axis, axis + 1), 0)
        positions = build.binary("add", positions, part) if positions else part
    assert positions
    return build.reshape(positions, indices.shape[:-1])


def _gather_nd(build: Builder, call: Call) -> Tensor:
    x, indices = call.input(0), call.raw(1)
    positions = _flat_positions(build, indices, x.shape)
    return build.gather(build.reshape(x, (-1, *x.shape[indices.shape[-1] :])), positions, 0)


def _scatter_nd(build: Builder, call: Call) -> list[Tensor]:
    updates, indices = call.real(1), build.cast(call.raw(0), "int64")
    zeros = build.filled(call.integers(2), 0, updates.dtype)
    return build.foreign("ScatterND", [zeros, indices, updates], {"reduction": "add"})


def _sparse_to_dense(build: Builder, call: Call) -> list[Tensor]:
    shape = call.integers(1)
    indices = build.reshape(build.cast(call.raw(0), "int64"), (-1, len(shape)))
    values = build.expand(call.real(2), indices.shape[:1])
    return build.foreign("ScatterND", [build.expand(call.real(3), shape), indices, values])


def _one_hot(build: Builder, call: Call) -> Tensor:
    indices, (depth,) = call.raw(0), call.integers(1, 1)
    axis = axis_within(call["Axis"], len(indices.shape) + 1)
    classes = build.reshape(build.count(depth, indices.dtype), (depth, *[1] * (len(indices.shape) - axis)))
    hot = build.binary("equal", build.reshape(indices, (*indices.shape[:axis], 1, *indices.shape[axis:])), classes)
    return build.where(hot, build.reshape(call.real(2), ()), build.reshape(call.real(3), ()))


def _dynamic_update_slice(build: Builder, call: Call) -> Tensor:
    """The update is spread over the whole shape, and chosen where it belongs. A start is moved so that it fits."""
    x, update, starts = call.input(0), call.input(1), call.raw(2)
    need(len(update.shape) == len(x.shape) and starts.shape == (len(x.shape),), "its operands differ in rank")
    inside = build.filled((), True, "bool")
    for axis, (whole, size) in enumerate(zip(x.shape, update.shape, strict=True)):
        need(0 < size <= whole, "its update does not fit its operand")
        if size < whole:
            start = build.clip(build.narrow(starts, 0, axis, axis + 1), 0, whole - size)
            offsets = build.binary("sub", build.count(whole, start.dtype), start)
            nearest = build.clip(offsets, 0, size - 1)
            update = build.gather(update, nearest, axis) if size > 1 else update
            along = build.reshape(build.binary("equal", offsets, nearest), (whole, *[1] * (len(x.shape) - axis - 1)))
            inside = build.binary("and", inside, along)
    return build.where(inside, update, x)


def _reverse_sequence(build: Builder, call: Call) -> Tensor:
    x, lengths = call.input(0), call.raw(1)
    leading = [axis_within(call[option], len(x.shape)) for option in ("BatchDim", "SeqDim")]
    axes = [*leading, *(axis for axis in range(len(x.shape)) if axis not in leading)]
    moved = build.transpose(x, axes)
    batch, steps = moved.shape[:2]
    times, ends = build.count(steps), build.reshape(build.cast(lengths, "int32"), (batch, 1))
    mirrored = build.binary("sub", build.binary("sub", ends, 1), times)
    within = build.gather(times, build.where(build.binary("less", times, ends), mirrored, times), 0)
    rows = build.binary("add", build.reshape(build.binary("mul", build.count(batch), steps), (batch, 1)), within)
    reversed_rows = build.gather(build.reshape(moved, (batch * steps, *moved.shape[2:])), rows, 0)
    return build.transpose(reversed_rows, [axes.index(axis) for axis in range(len(axes))])


CONVERTERS: dict[str, Converter] = {
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "GATHER": _gather,
    "EMBEDDING_LOOKUP": lambda build, call: build.gather(call.input(1), call.raw(0), 0),
    "GATHER_ND": _gather_nd,
    "SCATTER_ND": _scatter_nd,
    "SPARSE_TO_DENSE": _sparse_to_dense,
    "ONE_HOT": _one_hot,
    "DYNAMIC_UPDATE_SLICE": _dynamic_update_slice,
    "REVERSE_SEQUENCE": _reverse_sequence,
}
