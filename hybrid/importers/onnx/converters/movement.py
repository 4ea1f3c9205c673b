"""Operators that only move values."""

import itertools

import numpy as np

from hybrid.graph import Tensor, constant, limits, ops
from hybrid.importers.onnx.source_node import SourceNode, converts, demand, expect, known


@converts("Reshape", "Flatten", "Squeeze", "Unsqueeze", ignores=("allowzero", "axis", "axes"), keeps_quantization=True)
def reshape(node: SourceNode, x: Tensor, *_: Tensor) -> Tensor:
    return node.build.reshape(x, node.shape)


@converts("Transpose", keeps_quantization=True)
def transpose(node: SourceNode, x: Tensor) -> Tensor:
    rank = len(x.shape)
    axes = node.axes(node.get("perm", range(rank)[::-1]), rank)
    demand(len(axes) == rank, f"Transpose has {len(axes)} axes, but the rank is {rank}")
    return node.build.transpose(x, axes)


@converts("Expand", keeps_quantization=True)
def expand(node: SourceNode, x: Tensor, shape: Tensor) -> Tensor:
    return node.build.expand(x, node.shape)


@converts("Tile", keeps_quantization=True)
def tile(node: SourceNode, x: Tensor, *_: Tensor) -> Tensor:
    shape, repeats = node.shape, node.get("repeats", ())
    expect(len(repeats) == len(x.shape) <= limits.MAX_RANK // 2)
    # An axis of size 1 is broadcast as it is; any other gets an axis before it to broadcast.
    axes = [
        [(1, count)] if n == 1 else [(n, n)] if count == 1 else [(1, count), (n, n)]
        for n, count in zip(x.shape, repeats, strict=True)
    ]
    pairs = list(itertools.chain(*axes))
    spread = node.build.expand(node.build.reshape(x, [before for before, _ in pairs]), [after for _, after in pairs])
    return node.build.reshape(spread, shape)


@converts("Concat")
def concat(node: SourceNode, *parts: Tensor) -> Tensor:
    return node.build.concat(parts, node.axis(node.get("axis", 1), len(node.shape)))


@converts("Split", ignores=("split", "num_outputs"), keeps_quantization=True)
def split(node: SourceNode, x: Tensor, *_: Tensor) -> list[Tensor]:
    axis = node.axis(node.get("axis", 0), len(x.shape))
    sizes = [node.result(position).shape[axis] for position in range(len(node.inferred))]
    demand(sum(sizes) == x.shape[axis], f"Split cannot cut {x.shape[axis]} elements into {sizes}")
    return node.build.split(x, axis, sizes)


@converts("Slice", keeps_quantization=True)
def strided_slice(node: SourceNode, x: Tensor, *_: Tensor) -> Tensor:
    starts, ends = node.get("starts"), node.get("ends")
    axes, steps = node.axes(node.get("axes", range(len(starts))), len(x.shape)), node.get("steps", [1] * len(starts))
    demand(len(starts) == len(ends) == len(axes) == len(steps) and all(steps), "the operands of Slice do not agree")
    # Unlike Python, ONNX moves a start that lies before the first element onto it, even for a negative step.
    ranges = {
        axis: range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
        for axis, start, end, step in zip(axes, starts, ends, steps, strict=True)
    }
    return node.build.slice(x, ranges)


@converts("Gather", keeps_quantization=True)
def gather(node: SourceNode, x: Tensor, indices: Tensor) -> Tensor:
    axis = node.axis(node.get("axis"), len(x.shape))
    size = x.shape[axis]
    demand(size or not indices.size, "Gather reads from an empty axis")
    if indices.data is not None and indices.size:
        flat = indices.data.reshape(-1)
        demand(-size <= flat.min() and flat.max() < size, f"Gather has an index outside its axis of {size}")
        flat = flat % size
        step = int(flat[1] - flat[0]) if len(flat) > 1 else 1
        if step and (np.diff(flat) == step).all():
            kept = range(int(flat[0]), int(flat[-1]) + step, step)
            return node.build.reshape(node.build.slice(x, {axis: kept}), node.shape)
    return node.build.gather(x, indices, axis)


@converts("Pad")
def pad(node: SourceNode, x: Tensor, *_: Tensor) -> Tensor:
    rank, pads, mode = len(x.shape), node.get("pads", ()), node.get("mode")
    axes = node.axes(node.get("axes", range(rank)), rank)
    value = np.ravel(node.get("value", node.get("constant_value") or 0))[0].item()
    expect(len(pads) == 2 * len(axes) and x.size and (x.is_float or abs(value) < 2**53))
    before, after = (
        [dict(zip(axes, half, strict=True)).get(axis, 0) for axis in range(rank)]
        for half in (pads[: len(axes)], pads[len(axes) :])
    )
    x = node.build.slice(x, {axis: range(max(-before[axis], 0), x.shape[axis] + min(after[axis], 0)) for axis in axes})
    expect(x.size)
    before, after = [max(count, 0) for count in before], [max(count, 0) for count in after]
    if mode == "constant":
        op = ops.Pad(tuple(before), tuple(after), float(value))
        return node.build.emit(op, [x], node.shape) if any(before + after) else x
    expect(mode in ("reflect", "edge", "wrap"))
    for axis in axes:
        x = _pad_with_own_values(node, x, axis, before[axis], after[axis], mode)
    return x


def _pad_with_own_values(node: SourceNode, x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    size = x.shape[axis]
    if mode == "reflect" and max(before, after) < size:
        ends = range(before, 0, -1), range(size - 2, size - 2 - after, -1)
    elif mode == "wrap" and max(before, after) <= size:
        ends = range(size - before, size), range(after)
    elif mode == "edge" and max(before, after) <= 1:
        ends = range(before), range(size - after, size)
    else:
        indices = np.pad(np.arange(size, dtype=np.int32), (before, after), mode)  # type: ignore[call-overload]
        return node.build.gather(x, constant(indices), axis)
    head, tail = (node.build.slice(x, {axis: kept}) for kept in ends)
    return node.build.concat([head, x, tail], axis)


@converts("DepthToSpace", keeps_quantization=True)
def depth_to_space(node: SourceNode, x: Tensor) -> Tensor:
    (batch, channels, _, _), (height, width), block = node.shape, x.shape[2:], node.get("blocksize")
    if node.get("mode", "DCR") == "DCR":
        cut, axes = (block, block, channels), (0, 3, 4, 1, 5, 2)
    else:
        cut, axes = (channels, block, block), (0, 1, 4, 2, 5, 3)
    blocks = node.build.transpose(node.build.reshape(x, (batch, *cut, height, width)), axes)
    return node.build.reshape(blocks, node.shape)


@converts("SpaceToDepth", keeps_quantization=True)
def space_to_depth(node: SourceNode, x: Tensor) -> Tensor:
    (batch, _, height, width), block = node.shape, node.get("blocksize")
    axes = (0, 3, 5, 1, 2, 4) if node.get("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = node.build.reshape(x, (batch, x.shape[1], height, block, width, block))
    return node.build.reshape(node.build.transpose(blocks, axes), node.shape)


@converts("Trilu")
def triangle(node: SourceNode, x: Tensor, diagonal: Tensor | None = None) -> Tensor:
    expect(diagonal is None or diagonal.size == 1)
    rows, columns = x.shape[-2:]
    offset = 0 if diagonal is None else min(max(known(diagonal).item(), -rows), columns)
    kept = ~np.tri(rows, columns, offset - 1, bool) if node.get("upper") else np.tri(rows, columns, offset, bool)
    return node.build.where(constant(kept), x, constant(np.zeros((), x.dtype)))
