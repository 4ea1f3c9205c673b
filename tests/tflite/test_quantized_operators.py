"""Quantized operators against TFLite Micro, and against LiteRT where that refuses them."""

import dataclasses

import numpy as np
import pytest

from hybrid.importers.tflite import import_tflite
from tests.support.engines import KERNELS, runners
from tests.support.tflite_int8_cases import MAKERS, random_model
from tests.support.tflite_models import (
    Value,
    assert_close,
    fed,
    interpreted,
    litert,
    micro,
    options,
    samples,
    single,
    stored,
    streaming,
    with_shapes,
    write,
)  # fmt: skip

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("name", MAKERS)
def test_random_int8_models_equal_tflite_micro(name):
    for seed in range(6):
        model = random_model(name, seed)
        content, inputs = write(model), samples(model)
        assert_close(interpreted(content)(inputs), micro(content)(inputs), tolerance=0)


@pytest.mark.parametrize("engine", KERNELS)
def test_kernels_of_random_int8_models_equal_tflite_micro(engine):
    models = [random_model(name, seed=100 + KERNELS.index(engine)) for name in MAKERS]
    graphs = [import_tflite(write(model)) for model in models]
    for model, graph, run in zip(models, graphs, runners(engine, graphs), strict=True):
        ours, oracle = streaming(graph, run), micro(write(model))
        for _ in range(2):
            assert_close(ours(samples(model)), oracle(samples(model)), tolerance=0)


def unsigned(model):
    """The same model in the older scheme: uint8 throughout, with one scale for the weights."""
    (op,) = model[0].ops
    for value in (*op.inputs, *op.outputs):
        value.scale = None if value.scale is None else np.ravel(value.scale)[0]
        if value.dtype == "int8":
            value.dtype, value.zero_point = "uint8", value.zero_point + (128 if value.data is None else 140)
            value.data, value.sample = (a if a is None else a.view(np.uint8) ^ 128 for a in (value.data, value.sample))
    return model


@pytest.mark.parametrize("name", ["depthwise", "AVERAGE_POOL_2D", "MAX_POOL_2D", "ADD", "MUL", "MEAN", "pad", "prelu"])
def test_random_uint8_models_equal_literts_reference(name):
    for seed in range(4):
        model = random_model(name, seed)
        if name == "prelu":
            model[0].ops[0].inputs[1].zero_point = 0
        content = write(unsigned(model))
        assert_close(interpreted(content)(samples(model)), litert(content)(samples(model)))


def test_a_uint8_concatenation_rescales_its_operands():
    codes = np.arange(256, dtype=np.uint8)
    model = single(
        "CONCATENATION",
        [fed(codes, 0.1, 7), fed(codes, 0.37, 200)],
        Value("uint8", (), 0.2, 90),
        options("Concatenation"),
    )
    assert_close(interpreted(write(model))(samples(model)), litert(write(model))(samples(model)))


def codes(*shape, low=-128):
    return RANDOM.integers(low, 128, shape, np.int8)


@pytest.mark.parametrize(
    "model",
    [
        # TFLite Micro's shift overflows for a numerator of minus one step, so these are not negative.
        single(
            "DIV", [fed(codes(500), 0.1, -128), fed(codes(500, low=1), 0.05, 0)], Value("int8", (), 0.1), options("Div")
        ),
        single("L2_NORMALIZATION", [fed(codes(50, 9), 0.1, 3)], Value("int8", (), 1 / 128), options("L2Norm")),
        single("LOG_SOFTMAX", [fed(codes(50, 9), 0.03, 3)], Value("int8", (), 16 / 256, 127)),
    ],
    ids=lambda model: model[0].ops[0].kind,
)
def test_an_operator_that_runs_in_floats_is_within_a_step(model):
    content = write(with_shapes(model))
    (found,), (expected,) = interpreted(content)(samples(model)), micro(content)(samples(model))
    assert np.abs(found.astype(int) - expected).max() <= 1


def test_int16_activations_are_computed_in_floats_and_keep_their_type_at_the_ends():
    x = fed(RANDOM.integers(-30000, 30000, (1, 5, 5, 3), np.int16), 1e-4)
    weights, bias = stored(codes(2, 3, 3, 3), [0.01, 0.02]), stored(np.int64([90000, -4000]), [1e-6, 2e-6])
    content = write(
        single("CONV_2D", [x, weights, bias], Value("int16", (), 2e-3), options("Conv2D", strideH=1, strideW=1))
    )
    (found,), (expected,) = interpreted(content)([x.sample]), litert(content)([x.sample])
    assert found.dtype == np.int16
    assert np.abs(found.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("scales", [[0.01], [0.01, 0.02, 0.03, 0.04]])
def test_dynamic_range_weights_are_dequantized(scales):
    x, weights = RANDOM.standard_normal((1, 1, 1, 4), np.float32), codes(1, 1, 1, 4)
    settings = options("DepthwiseConv2D", strideH=1, strideW=1)
    content = write(single("DEPTHWISE_CONV_2D", [fed(x), stored(weights, scales, axis=3), [0.5] * 4], options=settings))
    assert_close(interpreted(content)([x]), [x * weights * np.float32(scales) + 0.5])


def test_int4_weights_are_unpacked():
    packed = stored(RANDOM.integers(0, 256, 8, np.uint8), 0.1)
    weights, x = dataclasses.replace(packed, dtype="int4", shape=(3, 5)), fed(codes(2, 5), 0.1, 3)
    content = write(
        single("FULLY_CONNECTED", [x, weights, None], Value("int8", (2, 3), 0.2), options("FullyConnected"))
    )
    assert_close(interpreted(content)([x.sample]), micro(content)([x.sample]))
