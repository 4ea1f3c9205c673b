"""Convolutions, pools and resizes with random attributes, against ONNX Runtime."""

import random

import numpy as np
import pytest

from tests.support.onnx_models import checked, is_native, normal

SEEDS = range(40)


def attributes(**values):
    return ", ".join(f'{k}="{v}"' if isinstance(v, str) else f"{k}={v}" for k, v in values.items())


def random_window(draw, rank=None):
    """An input's spatial sizes, a kernel, and the attributes that go with it."""
    rank = rank or draw.choice([1, 2])
    sizes, kernel, strides = ([draw.randint(*span) for _ in range(rank)] for span in ((7, 10), (1, 3), (1, 3)))
    if draw.random() < 0.3:
        strides = list(map(min, strides, kernel))
        return sizes, kernel, {"strides": strides, "auto_pad": draw.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    pads, dilations = [draw.randrange(size) for size in kernel * 2], [draw.randint(1, 2) for _ in kernel]
    return sizes, kernel, {"strides": strides, "pads": pads, "dilations": dilations}


@pytest.mark.parametrize("seed", SEEDS)
def test_convolution(seed):
    draw = random.Random(seed)
    (sizes, kernel, window), groups = random_window(draw), draw.choice([1, 2, 4])
    body = f"y = Conv<{attributes(group=groups, **window)}>(x, w, b)"
    assert is_native(checked(body, {"x": (2, 4, *sizes)}, w=normal(8, 4 // groups, *kernel), b=normal(8)))


@pytest.mark.parametrize("seed", SEEDS)
def test_transposed_convolution(seed):
    draw = random.Random(seed)
    (sizes, kernel, window), groups = random_window(draw), draw.choice([1, 2, 4])
    if "pads" in window and draw.random() < 0.3:
        del window["pads"], window["dilations"]
        whole = [(n - 1) * stride + k for n, stride, k in zip(sizes, window["strides"], kernel, strict=True)]
        window["output_shape"] = [size - draw.randint(0, 3) for size in whole]
    elif "pads" in window:
        window["output_padding"] = [draw.randrange(stride) for stride in window["strides"]]
    body = f"y = ConvTranspose<{attributes(group=groups, **window)}>(x, w, b)"
    assert is_native(checked(body, {"x": (2, 4, *sizes)}, w=normal(4, 3, *kernel), b=normal(3 * groups)))


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("seed", SEEDS)
def test_pool(op_type, seed):
    draw = random.Random(seed)
    sizes, kernel, window = random_window(draw)
    if "pads" in window:
        window["ceil_mode"] = draw.randint(0, 1)
    if op_type == "AveragePool":
        window["count_include_pad"] = draw.randint(0, 1)
    body = f"y = {op_type}<{attributes(kernel_shape=kernel, **window)}>(x)"
    assert is_native(checked(body, {"x": (2, 3, *sizes)}, opset=19))


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("seed", range(20))
def test_pool_of_a_volume(op_type, seed):
    draw = random.Random(seed)
    sizes, kernel, window = random_window(draw, 3)
    if "pads" in window:
        window["ceil_mode"] = draw.randint(0, 1)
    if op_type == "AveragePool":
        window["count_include_pad"] = draw.randint(0, 1)
        if window["count_include_pad"] and window.get("ceil_mode"):
            del window["dilations"]  # ONNX Runtime and ONNX's node tests disagree on these.
    body = f"y = {op_type}<{attributes(kernel_shape=kernel, **window)}>(x)"
    assert is_native(checked(body, {"x": (2, 3, *sizes)}, opset=19))


@pytest.mark.parametrize("seed", SEEDS)
def test_max_pool_with_indices_and_ties(seed):
    draw = random.Random(seed)
    sizes, kernel, window = random_window(draw, 1 + seed % 3)
    body = f"y, i = MaxPool<{attributes(kernel_shape=kernel, storage_order=seed % 2, **window)}>(x)"
    assert is_native(checked(body, {"x": normal(2, 3, *sizes).round()}, "y i"))


def test_padded_max_pool_of_integers():
    x = (normal(1, 2, 4, 4) * 30).astype(np.int8)
    assert is_native(checked("y = MaxPool<kernel_shape=[2, 2], pads=[1, 0, 0, 1]>(x)", {"x": x}))


@pytest.mark.parametrize("seed", range(24))
def test_transposed_convolution_of_any_rank_with_variable_weights(seed):
    draw = random.Random(seed)
    (sizes, kernel, window), groups = random_window(draw, 1 + seed % 3), draw.choice([1, 2, 4])
    if "pads" in window:
        window["output_padding"] = [draw.randrange(stride) for stride in window["strides"]]
    body = f"y = ConvTranspose<{attributes(group=groups, **window)}>(x, w, b)"
    checked(body, {"x": (1, 4, *sizes), "w": (4, 2, *kernel)}, b=normal(2 * groups))


@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align_follows_its_opset(opset):
    body = "y = RoiAlign<output_height=2, output_width=2>(x, boxes, images)"
    checked(body, {"x": (2, 3, 5, 6)}, opset=opset, boxes=[[0.0, 0, 3, 3], [1, 1, 5, 4]], images=[0, 1])


@pytest.mark.parametrize("seed", range(80))
def test_resize(seed):
    draw = random.Random(seed)
    sizes = [draw.randint(2, 9) for _ in range(2)]
    options = attributes(
        mode=draw.choice(["nearest", "linear"]),
        nearest_mode=draw.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
        coordinate_transformation_mode=draw.choice(
            ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"]
        ),
    )
    if draw.random() < 0.5:
        body, target = f"y = Resize<{options}>(x, , , t)", [1, 3, *(draw.randint(1, 14) for _ in sizes)]
    else:
        body, target = (
            f"y = Resize<{options}>(x, , t)",
            [1.0, 1.0, *(draw.choice([0.5, 0.7, 1.6, 2.0, 3.0]) for _ in sizes)],
        )
    assert is_native(checked(body, {"x": (1, 3, *sizes)}, opset=19, t=target))
