"""Relax's products, convolutions, pools and resizes. ONNX's take their channels first, so layouts are converted."""

import math
from collections.abc import Callable

from hybrid.graph import Tensor
from hybrid.importers.builder import permuted
from hybrid.importers.onnx.source_node import expect
from hybrid.importers.relax.call import Call, converts, integers

_RANKS = ("1d", "2d", "3d")


def _order(source: str, target: str) -> list[int]:
    expect(sorted(source) == sorted(target))
    return [source.index(letter) for letter in target]


def _onnx_layout(leading: str, x: Tensor) -> str:
    return leading + "DHW"[5 - len(x.shape) :]


def _channels_first(call: Call, x: Tensor, layouts: tuple[str, str], apply: Callable[[Tensor], Tensor]) -> Tensor:
    """`layouts` are those of the operand and of the result."""
    ours = _onnx_layout("NC", x)
    with call.build.unattributed():
        x = call.build.transpose(x, _order(layouts[0], ours))
    result = apply(x)
    with call.build.unattributed():
        return call.build.transpose(result, _order(ours, layouts[1]))


def _sizes(call: Call, layout: str) -> tuple[int, ...]:
    """The result's, with the channels first."""
    return permuted(call.shape, _order(layout, _onnx_layout("NC", call.result)))


def _window(call: Call) -> dict[str, list[int]]:
    return {"strides": call["strides"], "dilations": call["dilation"], "pads": call["padding"]}


@converts("matmul")
def _matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return call.onnx("MatMul", call.cast(a), call.cast(b))


@converts("einsum")
def _einsum(call: Call, operands: tuple[Tensor, ...]) -> Tensor:
    return call.onnx("Einsum", *operands, equation=call["subscripts"])


@converts("nn.attention", "nn.attention_bias")
def _attention(call: Call, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> Tensor:
    """The operands are [batch, position, head, channel]."""
    square = query.shape[1] == key.shape[1]
    expect(call["window_size"] is None and (call["causal_mask"] in (None, "TopLeft") or square))
    query, key, value = (call.build.transpose(x, (0, 2, 1, 3)) for x in (query, key, value))
    scale = 1 / math.sqrt(query.shape[3]) if call["scale"] is None else float(call["scale"])
    mixed = call.onnx("Attention", query, key, value, bias, scale=scale, is_causal=int(call["causal_mask"] is not None))
    return call.build.transpose(mixed, (0, 2, 1, 3))


@converts(*(f"nn.conv{rank}{kind}" for rank in _RANKS for kind in ("", "_transpose")))
def _convolution(call: Call, x: Tensor, weights: Tensor) -> Tensor:
    op_type, leading, attributes = "Conv", "OI", {**_window(call), "group": call["groups"]}
    if call.name.endswith("transpose"):
        op_type, leading, attributes["output_padding"] = "ConvTranspose", "IO", call["output_padding"]
    weights = call.build.transpose(call.cast(weights), _order(call["kernel_layout"], _onnx_layout(leading, x)))
    layouts = call["data_layout"], call["out_layout"]
    return _channels_first(call, call.cast(x), layouts, lambda x: call.onnx(op_type, x, weights, **attributes))


@converts(*(f"nn.{kind}_pool{rank}" for rank in _RANKS for kind in ("max", "avg")))
def _pool(call: Call, x: Tensor) -> Tensor:
    op_type, attributes = (
        "MaxPool",
        {**_window(call), "kernel_shape": call["pool_size"], "ceil_mode": int(call["ceil_mode"])},
    )
    if "avg" in call.name:
        op_type, attributes["count_include_pad"] = "AveragePool", int(call["count_include_pad"])
    return _channels_first(call, x, (call["layout"], call["out_layout"]), lambda x: call.onnx(op_type, x, **attributes))


@converts(*(f"nn.adaptive_avg_pool{rank}" for rank in _RANKS))
def _adaptive_pool(call: Call, x: Tensor) -> Tensor:
    def pool(x: Tensor) -> Tensor:
        pairs = list(zip(x.shape[2:], _sizes(call, call["out_layout"])[2:], strict=True))
        expect(all(count and size % count == 0 for size, count in pairs))
        if all(count == 1 for _, count in pairs):
            return call.onnx("GlobalAveragePool", x)
        window = [size // count for size, count in pairs]
        return call.onnx("AveragePool", x, kernel_shape=window, strides=window)

    return _channels_first(call, x, (call["layout"], call["out_layout"]), pool)


@converts("image.resize2d")
def _resize(call: Call, x: Tensor, _: object) -> Tensor:
    method, coordinates = call["method"], call["coordinate_transformation_mode"]
    expect(x.size and coordinates in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"))
    attributes = {"mode": "linear", "coordinate_transformation_mode": coordinates}
    if method != "linear":
        rounding = call["rounding_method"]
        enlarged = all(after % before == 0 for before, after in zip(x.shape, call.shape, strict=True))
        if rounding == "round" and enlarged and coordinates == "half_pixel":  # there are no ties to break
            rounding = "round_prefer_ceil"
        expect(
            method == "nearest_neighbor" and rounding in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
        )
        attributes |= {"mode": "nearest", "nearest_mode": rounding}
    sizes = integers(_sizes(call, call["layout"]))
    return _channels_first(
        call, x, (call["layout"],) * 2, lambda x: call.onnx("Resize", x, None, None, sizes, **attributes)
    )
