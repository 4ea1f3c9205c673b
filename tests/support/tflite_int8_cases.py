"""Random models of one quantized operator. Each maker takes a NumPy generator."""

import functools

import numpy as np

from tests.support.tflite_models import (
    SAME,
    TANH,
    Op,
    Subgraph,
    Value,
    fed,
    options,
    single,
    stored,
    variable,
    with_shapes,
)  # fmt: skip


def _size(random, low, high):
    return int(random.integers(low, high + 1))


def _scale(random, low=0.004, high=0.3):
    return float(np.float32(np.exp(random.uniform(np.log(low), np.log(high)))))


def _codes(random, *shape, low=-128):
    return random.integers(low, 128, shape, np.int8)


def _x(random, *shape):
    return fed(_codes(random, *shape), _scale(random), _size(random, -128, 127))


def _every_code(random):
    return fed(np.arange(-128, 128, dtype=np.int8).reshape(1, 256), _scale(random), _size(random, -128, 127))


def _y(random, scale=None):
    return Value("int8", (), scale or _scale(random), _size(random, -128, 127))


def _same(x):
    return Value(x.dtype, (), x.scale, x.zero_point)


def _image(random, channels=None):
    return _x(random, _size(random, 1, 2), _size(random, 5, 12), _size(random, 5, 12), channels or _size(random, 1, 20))


def _window(random):
    strides = {"strideH": _size(random, 1, 3), "strideW": _size(random, 1, 3)}
    return {"padding": _size(random, 0, 1), "fusedActivationFunction": _size(random, 0, 3), **strides}


def _linear(random, x, shape, axis=0, per_channel=True):
    """Weights, a bias and a result whose scale keeps most values inside its range."""
    channels = shape[axis]
    scales = np.float32([_scale(random, 0.002, 0.01) for _ in range(channels if per_channel else 1)])
    weights = stored(_codes(random, *shape, low=-127), scales, axis=axis)
    bias = stored(random.integers(-9000, 9000, channels, np.int32), scales * np.float32(x.scale))
    return weights, bias, _y(random, x.scale * _scale(random, 0.2, 1) * np.sqrt(np.prod(shape) / channels))


def _dilations(random):
    return {"dilationHFactor": _size(random, 1, 2), "dilationWFactor": _size(random, 1, 2)}


def conv(random):
    groups, depth = random.choice([1, 1, 2]), _size(random, 1, 12)
    x = _image(random, groups * depth)
    weights, bias, y = _linear(
        random, x, (groups * _size(random, 1, 20), _size(random, 1, 3), _size(random, 1, 3), depth)
    )
    return single("CONV_2D", [x, weights, bias], y, options("Conv2D", **_window(random), **_dilations(random)))


def depthwise(random):
    x, copies = _image(random), _size(random, 1, 2)
    weights, bias, y = _linear(random, x, (1, _size(random, 1, 3), _size(random, 1, 3), copies * x.shape[3]), axis=3)
    settings = options("DepthwiseConv2D", depthMultiplier=copies, **_window(random), **_dilations(random))
    return single("DEPTHWISE_CONV_2D", [x, weights, bias], y, settings)


def transpose_conv(random):
    x, window, kernel = _image(random), _window(random), (_size(random, 2, 4), _size(random, 2, 4))
    weights, bias, y = _linear(random, x, (_size(random, 1, 9), *kernel, x.shape[3]))
    sizes = [
        size * stride if window["padding"] == SAME else (size - 1) * stride + taps
        for size, stride, taps in zip(x.shape[1:3], (window["strideH"], window["strideW"]), kernel, strict=True)
    ]
    shape = [x.shape[0], *sizes, weights.shape[0]]
    return single("TRANSPOSE_CONV", [shape, weights, x, bias], y, options("TransposeConv", **window))


def fully_connected(random):
    x = _x(random, _size(random, 1, 5), _size(random, 1, 90))
    weights, bias, y = _linear(random, x, (_size(random, 1, 70), x.shape[1]), per_channel=random.random() < 0.5)
    settings = options("FullyConnected", fusedActivationFunction=_size(random, 0, 3))
    return single("FULLY_CONNECTED", [x, weights, bias], y, settings)


def batch_matmul(random):
    a = _x(random, 2, _size(random, 1, 9), _size(random, 1, 20))
    b = _x(random, _size(random, 1, 2), a.shape[2], _size(random, 1, 20))
    return single("BATCH_MATMUL", [a, b], _y(random, a.scale * b.scale * 500), options("BatchMatMul"))


def _pool(kind, random):
    x, kernel = _image(random), {"filterHeight": _size(random, 1, 5), "filterWidth": _size(random, 1, 5)}
    return single(kind, [x], _same(x), options("Pool2D", **kernel, **_window(random)))


def _binary(kind, name, random):
    a = _image(random)
    b = _x(random, *(size if random.random() < 0.7 else 1 for size in a.shape))
    spread = a.scale * b.scale * 60 if kind == "MUL" else max(a.scale, b.scale)
    y = _y(random, (spread**2 * 200 if kind == "SQUARED_DIFFERENCE" else spread) * _scale(random, 0.7, 3))
    return single(kind, [a, b], y, name and options(name, fusedActivationFunction=_size(random, 0, 3)))


def _extreme(kind, random):
    a = _image(random)
    return single(kind, [a, fed(_codes(random, a.shape[3]), a.scale, a.zero_point)], _same(a))


def _comparison(kind, random):
    a = _x(random, 1, 40, 1)
    return single(kind, [a, _x(random, 1, 1, 40)], "bool")


def prelu(random):
    x = _image(random)
    slopes = stored(_codes(random, 1, 1, x.shape[3]), _scale(random, 0.002, 0.01), _size(random, -128, 127))
    return single("PRELU", [x, slopes], _y(random, x.scale * _scale(random, 0.5, 2)))


def _reduce(kind, random):
    x, axes = _image(random), [[1, 2], [3], [0, 1], [2]][_size(random, 0, 3)]
    y = _same(x) if "REDUCE" in kind else _y(random, x.scale * _scale(random, 0.3, 2) * (8 if kind == "SUM" else 1))
    return single(kind, [x, axes], y, options("Reducer", keepDims=random.random() < 0.5))


def softmax(random):
    x = _x(random, _size(random, 1, 9), _size(random, 1, 200))
    return single("SOFTMAX", [x], Value("int8", (), 1 / 256, -128), options("Softmax", beta=random.choice([1, 0.4])))


def _unary(kind, random):
    x = _every_code(random)
    fixed = {"LOGISTIC": Value("int8", (), 1 / 256, -128), "TANH": Value("int8", (), 1 / 128, 0), "RELU6": _same(x)}
    y = fixed.get(kind) or _y(random, x.scale * _scale(random, 0.3, 2))
    return single(kind, [x], y, options("LeakyRelu", alpha=random.uniform(0.01, 0.9)) if "LEAKY" in kind else None)


def rsqrt(random):
    x = fed(np.arange(-128, 128, dtype=np.int8), _scale(random), -128)
    return single("RSQRT", [x], Value("int8", (), _scale(random, 0.002, 0.01) / np.sqrt(x.scale), -128))


def quantize(random):
    y = _y(random)
    halves = np.arange(-600, 600, dtype=np.float32) * np.float32(y.scale / 2)
    return single("QUANTIZE", [fed(halves)], y)


def to_unsigned(random):
    return single("QUANTIZE", [_every_code(random)], Value("uint8", (), _scale(random), _size(random, 0, 255)))


def dequantize(random):
    return single("DEQUANTIZE", [_every_code(random)])


def pad(random):
    x = _image(random)
    return single("PAD", [x, random.integers(0, 3, (4, 2), np.int32)], _same(x))


def concatenation(random):
    a = _image(random)
    b = fed(_codes(random, *a.shape[:3], _size(random, 1, 9)), a.scale, a.zero_point)
    return single("CONCATENATION", [a, b], _same(a), options("Concatenation", axis=3))


def _resize(kind, name, random):
    x, mode = _image(random), _size(random, 0, 2 if kind == "RESIZE_BILINEAR" else 1)
    settings = options(name, alignCorners=mode == 1, halfPixelCenters=mode == 2)
    return single(kind, [x, [_size(random, 2, 25), _size(random, 2, 25)]], _same(x), settings)


def arg_max(random):
    return single("ARG_MAX", [_image(random), _size(random, 1, 3)], "int32", options("ArgMax", outputType=2))


def lstm(random):
    batch, steps, depth, width = _size(random, 1, 3), _size(random, 1, 9), _size(random, 1, 40), _size(random, 1, 40)
    time_major = random.random() < 0.5
    leading = (steps, batch) if time_major else (batch, steps)
    x = fed(_codes(random, *leading, depth), _scale(random, 0.004, 0.03), _size(random, -128, 127))
    weights = [
        stored(_codes(random, width, k, low=-127), _scale(random, 0.002, 0.01)) for k in [depth] * 4 + [width] * 4
    ]
    biases = [stored(random.integers(-9000, 9000, width, np.int32), x.scale * w.scale) for w in weights[:4]]
    hidden = variable((batch, width), "int8", _scale(random, 0.005, 0.01), _size(random, -20, 20))
    cell = variable((batch, width), "int16", 2.0 ** -_size(random, 9, 15))
    operands = [x, *weights, None, None, None, *biases, None, None, hidden, cell, None, None, None, None]
    limit = random.choice([0, 0.8, 10])
    settings = options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH, cellClip=limit, timeMajor=time_major)
    y = Value("int8", (*leading, width), hidden.scale, hidden.zero_point)
    return [Subgraph([Op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, [y], settings)])]


_UNARY = ("ABS", "ELU", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "QUANTIZE", "RELU", "RELU6", "TANH")
_PLAIN = (conv, depthwise, transpose_conv, fully_connected, batch_matmul, prelu, softmax, rsqrt, quantize, to_unsigned)
MAKERS = {
    **{maker.__name__: maker for maker in (*_PLAIN, dequantize, pad, concatenation, arg_max, lstm)},
    **{kind: functools.partial(_pool, kind) for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D")},
    **{kind: functools.partial(_binary, kind, kind.title()) for kind in ("ADD", "SUB", "MUL")},
    "SQUARED_DIFFERENCE": functools.partial(_binary, "SQUARED_DIFFERENCE", None),
    **{kind: functools.partial(_extreme, kind) for kind in ("MAXIMUM", "MINIMUM")},
    **{kind: functools.partial(_comparison, kind) for kind in ("EQUAL", "LESS", "GREATER_EQUAL")},
    **{kind: functools.partial(_reduce, kind) for kind in ("MEAN", "SUM", "REDUCE_MAX")},
    **{kind: functools.partial(_unary, kind) for kind in _UNARY},
    "RESIZE_BILINEAR": functools.partial(_resize, "RESIZE_BILINEAR", "ResizeBilinear"),
    "RESIZE_NEAREST_NEIGHBOR": functools.partial(_resize, "RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
}


def random_model(name, seed):
    """A model with all its shapes declared, as TFLite Micro needs them."""
    model = MAKERS[name](np.random.default_rng([seed, *name.encode()]))
    return model if name == "lstm" else with_shapes(model)
