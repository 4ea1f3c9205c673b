"""Relax's operators that move or choose elements."""

import itertools

from hybrid.graph import Tensor
from hybrid.importers.builder import broadcast_shape
from hybrid.importers.onnx.source_node import expect
from hybrid.importers.relax.call import Call, Value, converts, integers
from hybrid.importers.relax.elementwise import like

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@converts("reshape", "squeeze", "expand_dims", "flatten", "nn.batch_flatten")
def _reshape(call: Call, x: Tensor, *_: Value) -> Tensor:
    return call.build.reshape(x, call.shape)


@converts("broadcast_to")
def _broadcast(call: Call, x: Tensor, _: Value) -> Tensor:
    return call.build.expand(x, call.shape)


@converts("permute_dims")
def _transpose(call: Call, x: Tensor) -> Tensor:
    rank = len(x.shape)
    return call.build.transpose(x, [axis % rank for axis in call["axes"] or reversed(range(rank))])


@converts("concat")
def _concat(call: Call, parts: tuple[Tensor, ...]) -> Tensor:
    expect(call["axis"] is not None)
    return call.onnx("Concat", *parts, axis=call["axis"])


@converts("stack")
def _stack(call: Call, parts: tuple[Tensor, ...]) -> Tensor:
    return call.build.stack(parts, (call["axis"] or 0) % len(call.shape))


@converts("split")
def _split(call: Call, x: Tensor) -> Value:
    if isinstance(call.result, Tensor):
        return x
    axis = call["axis"] % len(x.shape)
    sizes = [part.shape[axis] for part in call.result]
    expect(sum(sizes) == x.shape[axis])
    return tuple(call.build.split(x, axis, sizes))


@converts("strided_slice")
def _slice(call: Call, x: Tensor, axes: Value, starts: Value, ends: Value, steps: Value = None) -> Tensor:
    steps = steps or [1] * len(axes)
    expect(all(isinstance(n, int) for n in itertools.chain(axes, starts, ends, steps)))
    bounds = zip(axes, starts, ends, steps, strict=True)
    return call.build.slice(x, {axis % len(x.shape): range(x.shape[axis])[slice(*rest)] for axis, *rest in bounds})


@converts("flip")
def _flip(call: Call, x: Tensor) -> Tensor:
    axis = call["axis"] % len(x.shape)
    return call.build.slice(x, {axis: range(x.shape[axis])[::-1]})


@converts("tile")
def _tile(call: Call, x: Tensor) -> Tensor:
    repeats = [1] * (len(call.shape) - len(call["repeats"])) + call["repeats"]
    return call.onnx("Tile", call.build.with_rank(x, len(repeats)), integers(repeats))


@converts("nn.pad")
def _pad(call: Call, x: Tensor) -> Tensor:
    expect(call["pad_mode"] in _PAD_MODES)
    widths = integers(call["pad_width"][0::2] + call["pad_width"][1::2])
    return call.onnx("Pad", x, widths, like(x, call["pad_value"]), mode=_PAD_MODES[call["pad_mode"]])


@converts("nn.pixel_shuffle")
def _pixel_shuffle(call: Call, x: Tensor) -> Tensor:
    return call.onnx("DepthToSpace", x, blocksize=call["upscale_factor"], mode="CRD")


@converts("tril", "triu")
def _triangle(call: Call, x: Tensor, diagonal: Value) -> Tensor:
    expect(isinstance(diagonal, int))
    return call.onnx("Trilu", x, integers(diagonal), upper=int(call.name == "triu"))


@converts("take")
def _take(call: Call, x: Tensor, indices: Value) -> Tensor:
    expect(call["mode"] == "fast" and isinstance(indices, Tensor | int))
    x = x if call["axis"] is not None else call.build.reshape(x, (x.size,))
    return call.onnx("Gather", x, integers(indices) if isinstance(indices, int) else indices, axis=call["axis"] or 0)


@converts("index_tensor")
def _index(call: Call, x: Tensor, indices: tuple[Tensor, ...]) -> Tensor:
    if len(indices) == 1:
        return call.onnx("Gather", x, indices[0])
    shape = broadcast_shape(indices)
    columns = [call.build.expand(call.as_type(index, "int64"), shape) for index in indices]
    return call.onnx("GatherND", x, call.build.stack(columns, len(shape)))


@converts("gather_elements")
def _gather_elements(call: Call, x: Tensor, indices: Tensor) -> Tensor:
    return call.onnx("GatherElements", x, indices, axis=call["axis"])


@converts("scatter_elements")
def _scatter_elements(call: Call, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    expect(call["reduction"] != "mean" and indices.shape == updates.shape)
    reduction = call["reduction"].replace("update", "none")
    return call.onnx("ScatterElements", x, indices, updates, axis=call["axis"], reduction=reduction)


@converts("scatter_nd")
def _scatter_nd(call: Call, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return call.onnx("ScatterND", x, indices, updates, reduction=call["reduction"].replace("update", "none"))


@converts("shape_of")
def _shape(call: Call, x: Tensor) -> Value:
    return x.shape


@converts("shape_to_tensor")
def _shape_as_tensor(call: Call, shape: Value) -> Tensor:
    expect(isinstance(shape, tuple) and all(isinstance(size, int) for size in shape))
    return integers(shape)
