"""Each converter against ONNX Runtime, on the forms that it takes itself."""

import numpy as np
import pytest

from tests.support.onnx_models import checked, is_native, normal, operators

IMAGE = {"x": (2, 4, 5, 6)}
PAIR = {"x": (2, 3, 4), "z": (3, 1)}
INTEGERS = {"x": np.arange(-6, 6).reshape(3, 4)}
CHANNELS = {"g": normal(4), "b": normal(4, seed=1)}

CASES = {
    "greater": ("y = Greater(x, z)", PAIR, {}),
    "xor": ("a = Less(x, z) b = GreaterOrEqual(x, c) y = Xor(a, b)", PAIR, {"c": 0.0}),
    "variadic": ("a = Sum(x, z, x) b = Max(a, z, x) y = Mean(a, b, z)", PAIR, {}),
    "is_nan": ("r = Sqrt(x) y = IsNaN(r)", IMAGE, {}),
    "prelu": ("y = PRelu(x, s)", IMAGE, {"s": normal(4, 1, 1)}),
    "softplus_of_large_values": ("s = Mul(x, k) y = Softplus(s)", IMAGE, {"k": 100.0}),
    "function_bodies": ("a = Elu<alpha=0.5>(x) b = Selu(a) c = Softsign(b) y = ReduceL2<axes=[1]>(c)", IMAGE, {}),
    "clip_by_attributes": ("y = Clip<min=-0.5>(x)", IMAGE, {"opset": 7}),
    "clip_with_crossed_bounds": ("y = Clip(x, a, b)", IMAGE, {"a": 1.0, "b": -1.0}),
    "clip_by_variables": ("y = Clip(x, , z)", {**IMAGE, "z": ()}, {}),
    "integer_division": ("y = Div(x, c)", INTEGERS, {"c": 4}),
    "integer_modulo": ("a = Mod(x, c) b = Mod<fmod=1>(x, c) y = Concat<axis=0>(a, b)", INTEGERS, {"c": -4}),
    "integer_exponent": ("y = Pow(x, c)", IMAGE, {"c": 3}),
    "dropout": ("y, mask = Dropout(x)", IMAGE, {}),
    "reversed_slice": (
        "y = Slice(x, s, e, a, t)",
        IMAGE,
        {"s": [9, -99], "e": [-99, -99], "a": [-1, 1], "t": [-2, -1]},
    ),
    "empty_slice": ("e = Slice(x, s, s, s) y = Concat<axis=1>(x, e)", IMAGE, {"s": [1]}),
    "slice_by_attributes": ("y = Slice<starts=[1], ends=[-1], axes=[2]>(x)", IMAGE, {"opset": 9}),
    "uneven_split": ("y, z = Split<axis=2, num_outputs=2>(x)", IMAGE, {"opset": 18, "outputs": "y z"}),
    "gather_of_a_progression": ("y = Gather<axis=3>(x, i)", IMAGE, {"i": [[5, 4], [3, -4]]}),
    "gather": ("y = Gather<axis=-2>(x, i)", IMAGE, {"i": [0, 0, -1]}),
    "tile": ("y = Tile(x, r)", {"x": (2, 1, 3)}, {"r": [2, 3, 1]}),
    "expand": ("y = Expand(x, s)", {"x": (3, 1)}, {"s": [2, 1, 4]}),
    "cropping_pad": ("y = Pad(x, p, v)", IMAGE, {"p": [0, 1, -1, 2, 0, 0, 2, -3], "v": 1.5}),
    "reflecting_pad": ('y = Pad<mode="reflect">(x, p)', IMAGE, {"p": [0, 0, 2, 0, 0, 0, 4, 3]}),
    "edge_pad": ('y = Pad<mode="edge", pads=[0, 0, 1, 3, 0, 0, 1, 0]>(x)', IMAGE, {"opset": 9}),
    "wrapping_pad": ('y = Pad<mode="wrap">(x, p, , a)', IMAGE, {"p": [2, 1], "a": [-1], "opset": 19}),
    "depth_to_space": ('a = DepthToSpace<blocksize=2, mode="CRD">(x) y = SpaceToDepth<blocksize=2>(a)', IMAGE, {}),
    "triangles": ("a = Trilu(x, k) y = Trilu<upper=0>(a)", IMAGE, {"k": -2}),
    "vector_products": ("a = MatMul(x, v) y = MatMul(w, a)", IMAGE, {"v": normal(6), "w": normal(4)}),
    "gemm": ("y = Gemm<transA=1, alpha=0.5, beta=2.0>(x, w, c)", {"x": (3, 2)}, {"w": normal(3, 4), "c": normal(2, 1)}),
    "attention_einsum": ('y = Einsum<equation="b h i d, b h j d -> b i h j">(x, x)', IMAGE, {}),
    "chained_einsum": (
        'y = Einsum<equation="...ij,jk,kl->...l">(x, a, b)',
        IMAGE,
        {"a": normal(6, 2), "b": normal(2, 3)},
    ),
    "mean_without_axes": ("y = ReduceMean<keepdims=0>(x)", IMAGE, {}),
    "last_arg_max": ("r = Round(x) y = ArgMax<axis=2, select_last_index=1, keepdims=0>(r)", IMAGE, {}),
    "flattening_softmax": ("y = Softmax<axis=2>(x)", IMAGE, {"opset": 11}),
    "inner_softmax": ("y = Softmax<axis=1>(x)", IMAGE, {}),
    "log_softmax": ("y = LogSoftmax<axis=1>(x)", IMAGE, {}),
    "instance_norm": ("y = InstanceNormalization(x, g, b)", IMAGE, CHANNELS),
    "group_norm": ("y = GroupNormalization<num_groups=2>(x, g, b)", IMAGE, {**CHANNELS, "opset": 21}),
    "layer_norm_of_two_axes": ("y = LayerNormalization<axis=2>(x, g)", IMAGE, {"g": normal(5, 6)}),
    "local_response_norm": ("y = LRN<size=3, alpha=0.1>(x)", IMAGE, {}),
    "upsample": ('y = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 1.5]>(x)', IMAGE, {"opset": 7}),
    "resize_of_opset_10": ("y = Resize(x, s)", IMAGE, {"s": [1.0, 1.0, 0.6, 1.5], "opset": 10}),
    "resize_of_channels": ("y = Resize(x, , s)", IMAGE, {"s": [1.0, 2.0, 1.0, 1.5]}),
    "quick_gelu": ("y = com.microsoft.QuickGelu(x)", IMAGE, {}),
    "bias_gelu": ("y = com.microsoft.BiasGelu(x, b)", IMAGE, {"b": normal(6)}),
    "skip_layer_norm": ("y = com.microsoft.SkipLayerNormalization(x, x, g, b)", {"x": (2, 3, 4)}, CHANNELS),
}


@pytest.mark.parametrize(("body", "inputs", "options"), CASES.values(), ids=CASES)
def test_operator_is_native_and_right(body, inputs, options):
    assert is_native(checked(body, inputs, **options))


def test_computed_shapes_leave_no_nodes():
    body = """
        shape = Shape(x)  batch = Gather(shape, zero)  wide = Cast<to=11>(batch)  narrow = Cast<to=7>(wide)
        first = Unsqueeze(narrow, axes)  target = Concat<axis=0>(first, rest)  flat = Reshape(x, target)
        size = Size(x)  count = Div(size, batch)  one = Constant<value_int=1>()  steps = Range(zero, count, one)
        ramp = Cast<to=1>(steps)  y = Add(flat, ramp)
    """
    assert operators(checked(body, IMAGE, zero=0, axes=[0], rest=[-1])) == ["add"]


def test_other_operators_become_foreign_nodes():
    graph = checked("a = Sin(x) y = Conv(a, w)", {**IMAGE, "w": (3, 4, 1, 1)})
    assert operators(graph) == ["Sin", "Conv"]


def test_a_float16_model_is_rounded_only_at_its_outputs():
    x, weights = normal(1, 2, 4, 4).astype(np.float16), normal(3, 2, 1, 1).astype(np.float16)
    graph = checked("a = Conv(x, w) b = Relu(a) y = Sigmoid(b)", {"x": x}, w=weights, tolerance=1e-3)
    assert [name for name in operators(graph) if name != "transpose"] == ["cast", "conv", "sigmoid", "cast"]


def test_float16_weights_are_widened_when_compiling():
    graph = checked("w = Cast<to=1>(h) y = MatMul(x, w)", IMAGE, h=normal(6, 3).astype(np.float16))
    assert operators(graph) == ["dense"]


DOUBLES = {"x": normal(2, 4, 5).astype(np.float64)}
MISREAD_BY_THE_REFERENCE = {
    "old_softmax": ("y = Softmax<axis=1>(x)", DOUBLES, {"opset": 11}),
    "momentum": ("y = BatchNormalization<momentum=0.9>(x, k, k, k, k)", DOUBLES, {"opset": 9, "k": np.arange(1.0, 5)}),
    "not_spatial": ("y = BatchNormalization<spatial=0>(x, k, k, k, k)", IMAGE, {"opset": 7, "k": normal(4, 5, 6) ** 2}),
    "listed_axis": ("y = CumSum(x, a)", IMAGE, {"a": [1]}),
    "float_indices": ("y = OneHot(x, d, v)", {"x": np.float32([0, 1.5])}, {"d": [4.0], "v": [2.0, 5.0]}),
    "volume": ('y = Upsample<mode="linear">(x, s)', {"x": (1, 2, 3, 3, 3)}, {"opset": 9, "s": [1.0, 1, 2, 2, 2]}),
    "tensorflow_centres": (
        'y = Resize<mode="linear", coordinate_transformation_mode="tf_half_pixel_for_nn">(x, r, s)',
        IMAGE,
        {"opset": 11, "r": np.float32([]), "s": [1.0, 1, 2, 2]},
    ),
}


@pytest.mark.parametrize("name", MISREAD_BY_THE_REFERENCE)
def test_a_form_that_the_reference_misreads(name):
    body, inputs, more = MISREAD_BY_THE_REFERENCE[name]
    checked(body, inputs, **more)
