import random

import numpy as np
import pytest

from hybrid.graph import interpreter
from tests.support.onnx_models import checked, model_of, normal, operators, session_of

IMAGE = {"x": (1, 4, 6, 6)}
WEIGHTS = {"w": normal(4, 4, 1, 1)}

BETWEEN_CONVOLUTIONS = {
    "squeeze_excite": (
        "g = GlobalAveragePool(a) f = Flatten(g) s = Sigmoid(f) e = Reshape(s, t) b = Mul(a, e)",
        {"t": [1, 4, 1, 1]},
    ),
    "split_and_concat": ("p, q = Split<axis=1>(a) r = Tanh(q) b = Concat<axis=1>(r, p)", {}),
    "resize": ("r = Tanh(a) b = Resize(r, , s)", {"s": [1.0, 1.0, 2.0, 2.0]}),
    "reflecting_pad": ('b = Pad<mode="reflect">(a, p)', {"p": [0, 0, 1, 1, 0, 0, 1, 1]}),
    "prelu": ("b = PRelu(a, s)", {"s": normal(4, 1, 1)}),
    "residual_of_the_input": ("b = Add(x, a)", {}),
    "softmax_of_channels": ("b = Softmax<axis=1>(a)", {}),
    "gather_of_channels": ("b = Gather<axis=1>(a, i)", {"i": [2, 0, 3, 1]}),
    "tokens_and_back": (
        "f = Reshape(a, s) t = Transpose<perm=[0, 2, 1]>(f) n = LayerNormalization(t, g) "
        "u = Transpose<perm=[0, 2, 1]>(n) b = Reshape(u, back)",
        {"s": [1, 4, 36], "g": normal(4), "back": [1, 4, 6, 6]},
    ),
}


def transposes_around(body, constants):
    """Between a convolution of the input, and one whose result is pooled so that its layout does not matter."""
    graph = checked(f"a = Conv(x, w) {body} c = Conv(b, w) y = GlobalMaxPool(c)", IMAGE, **WEIGHTS, **constants)
    return operators(graph).count("transpose")


@pytest.mark.parametrize(("body", "constants"), BETWEEN_CONVOLUTIONS.values(), ids=BETWEEN_CONVOLUTIONS)
def test_only_the_input_is_transposed(body, constants):
    assert transposes_around(body, constants) == 1


def test_a_channel_shuffle_is_one_transpose():
    body = "g = Reshape(a, s) t = Transpose<perm=[0, 2, 1, 3, 4]>(g) b = Reshape(t, back)"
    assert transposes_around(body, {"s": [1, 2, 2, 6, 6], "back": [1, 4, 6, 6]}) == 2


def test_a_pixel_shuffle_and_its_activation_are_one_transpose():
    body = 'j = Concat<axis=1>(a, a, a, a) d = DepthToSpace<blocksize=2, mode="CRD">(j) b = Tanh(d)'
    assert transposes_around(body, {}) == 2


def test_a_dense_layer_takes_a_flattened_image_in_any_order():
    graph = checked("a = Conv(x, w) f = Flatten(a) t = Tanh(f) y = Gemm(t, v)", IMAGE, v=normal(144, 3), **WEIGHTS)
    assert operators(graph) == ["transpose", "conv", "tanh", "dense"]


def test_a_global_pool_of_the_input_is_over_height_and_width_in_nhwc():
    graph = checked("y = GlobalAveragePool(x)", IMAGE)
    assert [node.op.axes for node in graph.nodes[:2]] == [(0, 2, 3, 1), (1, 2)]


def test_detection_heads_are_joined_without_a_transpose():
    body = """
        a = Conv(x, w)  b = Conv<strides=[2, 2]>(x, w)  f = Reshape(a, s)  g = Reshape(b, s)
        j = Concat<axis=2>(f, g)  y = Transpose<perm=[0, 2, 1]>(j)
    """
    assert operators(checked(body, IMAGE, s=[1, 4, -1], **WEIGHTS)) == ["transpose", "conv", "conv", "concat"]


def test_named_tensors_say_how_the_source_lays_them_out():
    body = "a = Conv(x, w) b = Tanh(a) y = Conv(b, w)"
    x = normal(*IMAGE["x"])
    expected = dict(zip("aby", session_of(model_of(body, IMAGE, "a b y", **WEIGHTS)).run(None, {"x": x}), strict=True))
    found = [(t, value) for t, value in interpreter.trace(checked(body, IMAGE, **WEIGHTS), [x]) if t.name in expected]
    assert {tensor.name for tensor, _ in found} == set(expected)
    for tensor, value in found:
        np.testing.assert_allclose(value.transpose(tensor.source_axes or range(4)), expected[tensor.name], atol=1e-5)


def random_shape(draw, size):
    factors = [prime for prime in (2, 3, 5, 7) for power in range(1, 12) if size % prime**power == 0]
    shape = [1] * draw.randint(1, 5)
    for factor in [*factors, size // int(np.prod(factors))]:
        shape[draw.randrange(len(shape))] *= factor
    return shape


def random_step(draw, x, shape, shapes, store):
    """The text of one operator, and its result's shape."""
    axis, rank = draw.randrange(len(shape)), len(shape)

    def resized(size):
        return [*shape[:axis], size, *shape[axis + 1 :]]

    match draw.choice(
        ["reshape", "transpose"] * 3
        + ["unary", "add", "scale", "concat", "slice", "pad", "gather", "reduce", "softmax", "dense", "conv"]
    ):
        case "reshape":
            target = random_shape(draw, int(np.prod(shape)))
            return f"Reshape({x}, {store(target)})", target
        case "transpose":
            axes = draw.sample(range(rank), rank)
            return f"Transpose<perm={axes}>({x})", [shape[i] for i in axes]
        case "add":
            fitting = [
                n
                for n, s in shapes.items()
                if len(s) <= rank and all(a in (1, b) for a, b in zip(s[::-1], shape[::-1], strict=False))
            ]
            return f"Add({draw.choice(fitting)}, {x})", shape
        case "scale":
            return f"Mul({x}, {store(normal(*[draw.choice([1, size]) for size in shape[axis:]]))})", shape
        case "concat" if np.prod(shape) < 500:
            other = draw.choice([name for name in shapes if shapes[name] == shape])
            return f"Concat<axis={axis}>({x}, {other})", resized(2 * shape[axis])
        case "slice":
            return f"Slice({x}, {store([-1])}, {store([-9999])}, {store([axis])}, {store([-2])})", resized(
                (shape[axis] + 1) // 2
            )
        case "pad":
            return f"Pad({x}, {store([int(i == axis) for i in range(2 * rank)])})", resized(shape[axis] + 1)
        case "gather":
            return f"Gather<axis={axis}>({x}, {store([0, -1, 0])})", resized(3)
        case "reduce":
            return f"ReduceMean<axes=[{axis}]>({x})", resized(1)
        case "softmax":
            return f"Softmax<axis={axis}>({x})", shape
        case "dense":
            return f"MatMul({x}, {store(normal(shape[-1], 4) / 4)})", [*shape[:-1], 4]
        case "conv" if rank in (3, 4):
            return f"Conv({x}, {store(normal(6, shape[1], *[1] * (rank - 2)) / 4)})", [shape[0], 6, *shape[2:]]
    return f"{draw.choice(['Tanh', 'Relu'])}({x})", shape


@pytest.mark.parametrize("seed", range(150))
def test_random_rearrangements_keep_their_meaning(seed):
    draw, shapes, constants, lines = random.Random(seed), {"x": [2, 6, 1, 4]}, {}, []

    def store(value):
        constants[name := f"c{len(constants)}"] = value
        return name

    for index in range(14):
        x = draw.choice(list(shapes)[-2:] + list(shapes)[-1:] * 3)
        text, shapes[f"t{index}"] = random_step(draw, x, shapes[x], shapes, store)
        lines.append(f"t{index} = {text}")
    checked(" ".join(lines), {"x": (2, 6, 1, 4)}, f"t13 t{draw.randrange(13)}", tolerance=1e-4, **constants)
