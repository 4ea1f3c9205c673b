"""Operators that resize an image, or move its pixels to and from other axes."""

import math

import numpy as np

from hybrid.graph import Tensor, fixed_point, limits, ops
from hybrid.importers.tflite.builder import Builder, need
from hybrid.importers.tflite.call import Call, Converter


def _coordinates(call: Call, size: int, new_size: int) -> tuple[float, ...]:
    """Where each row or column of the result is read, rounded as TFLite rounds it."""
    aligned, centred = call["AlignCorners"], call["HalfPixelCenters"]
    span, new_span = (size - 1, new_size - 1) if aligned and new_size > 1 else (size, new_size)
    scale, half = np.float32(span) / np.float32(new_span), np.float32(0.5 if centred else 0)
    centres = (np.arange(new_size, dtype=np.float32) + half) * scale
    if call.operation.kind == "RESIZE_NEAREST_NEIGHBOR":
        coordinates = fixed_point.round_away(centres) if aligned else np.floor(centres)
    elif call.raw(0).dtype == "int8":
        unit = 2**fixed_point.RESIZE_FRACTION_BITS
        step = (unit * span + new_span // 2) // new_span
        coordinates = (np.arange(new_size) * step + (step // 2 - unit // 2 if centred else 0)) / unit
    else:
        coordinates = centres - half
    return tuple(np.clip(coordinates, 0, size - 1).tolist())


def _resize(build: Builder, call: Call) -> Tensor:
    x, (height, width) = call.image(), call.integers(1, 2)
    need(x.size and 0 < min(height, width) <= max(height, width) <= limits.MAX_WINDOW, f"{height}x{width} is no size")
    op = ops.Resize(_coordinates(call, x.shape[1], height), _coordinates(call, x.shape[2], width))
    return build.apply(op, [x], (x.shape[0], height, width, x.shape[3]))


def _space_to_depth(build: Builder, call: Call) -> Tensor:
    x, block = call.image(), call["BlockSize"]
    need(block > 0, "its block size must be positive")
    batch, height, width, channels = x.shape
    blocks = build.reshape(x, (batch * (height // block), block, width // block, block * channels))
    return build.reshape(build.transpose(blocks, (0, 2, 1, 3)), (batch, height // block, width // block, -1))


def _depth_to_space(build: Builder, call: Call) -> Tensor:
    x, block = call.image(), call["BlockSize"]
    need(block > 0, "its block size must be positive")
    batch, height, width, channels = x.shape
    blocks = build.reshape(x, (batch * height, width, block, channels // block))
    return build.reshape(build.transpose(blocks, (0, 2, 1, 3)), (batch, height * block, width * block, -1))


def _blocks(call: Call) -> tuple[Tensor, list[int], list[int], list[int]]:
    """The operand, the block's size along each spatial axis, and the cells added or removed before and after those."""
    x, block = call.input(), call.integers(1)
    need(0 < len(block) < len(x.shape) and min(block) > 0, f"blocks of {block} do not fit {list(x.shape)}")
    amounts = call.integers(2, 2 * len(block))
    need(min(amounts) >= 0, "it has a negative margin")
    return x, block, amounts[::2], amounts[1::2]


def _space_to_batch(build: Builder, call: Call) -> Tensor:
    x, block, before, after = _blocks(call)
    count, rest = len(block), x.shape[1 + len(block) :]
    x = build.pad(x, [0, *before, *[0] * len(rest)], [0, *after, *[0] * len(rest)])
    sizes = [size // cells for size, cells in zip(x.shape[1:], block, strict=False)]
    split = build.reshape(x, (x.shape[0], *(n for pair in zip(sizes, block, strict=True) for n in pair), -1))
    moved = build.transpose(split, (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)))
    return build.reshape(moved, (-1, *sizes, *rest))


def _batch_to_space(build: Builder, call: Call) -> Tensor:
    x, block, before, after = _blocks(call)
    count, batch = len(block), x.shape[0] // math.prod(block)
    sizes, rest = x.shape[1 : 1 + count], x.shape[1 + count :]
    split = build.reshape(x, (*block, batch, *sizes, -1))
    moved = build.transpose(split, (count, *(n for i in range(count) for n in (count + 1 + i, i)), 2 * count + 1))
    whole = build.reshape(moved, (batch, *(size * cells for size, cells in zip(sizes, block, strict=True)), *rest))
    return build.index(whole, [slice(None), *(slice(a, -b or None) for a, b in zip(before, after, strict=True))])


CONVERTERS: dict[str, Converter] = {
    "RESIZE_BILINEAR": _resize,
    "RESIZE_NEAREST_NEIGHBOR": _resize,
    "SPACE_TO_DEPTH": _space_to_depth,
    "DEPTH_TO_SPACE": _depth_to_space,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
}
