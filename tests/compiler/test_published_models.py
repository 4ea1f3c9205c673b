"""Calibration, `compare` and `tune` with default settings, on trained models and in generated code."""

import numpy as np
import pytest

import hybrid
from hybrid.compiler import compile_network
from tests.support import text_lines
from tests.support.nets import int8_share, interpreted

RULES = ("marvell", "extended")


@pytest.mark.parametrize("rules", RULES)
def test_mnist_loses_at_most_a_point(shared, rules):
    data = np.load(shared / "models/data/mnist.npz")
    calibration, images = (np.float32(data[key][:, None] / 255) for key in ("calibration", "x"))
    model = hybrid.compile(shared / "models/mnist.onnx", precision="int8", calibration=calibration, rules=rules)
    assert int8_share(model) == 1
    assert text_lines.accuracy(model, images, data["y"]) >= 0.984
    assert not hybrid.compare(model, images[:20]).findings


def test_text_direction_loses_at_most_a_point(shared):
    """The test of `tune` has it under the other rules."""
    calibration, images, labels = text_lines.lines(shared / "models")
    options = {"shapes": text_lines.SHAPES, "precision": "int8", "calibration": calibration, "rules": "extended"}
    model = hybrid.compile(shared / "models/text_direction.onnx", **options)
    assert int8_share(model) == 1
    assert text_lines.accuracy(model, images, labels) >= 0.96
    assert not hybrid.compare(model, images[:2]).findings


@pytest.mark.parametrize("rules", RULES)
def test_yolox_finds_the_people_and_the_cup(shared, rules):
    photos = np.float32(np.load(shared / "models/data/photos.npz")["x"][..., ::-1].transpose(0, 3, 1, 2))
    network = compile_network(shared / "models/yolox_nano.onnx", precision="int8", calibration=photos, rules=rules)
    assert np.mean([each.precision == "int8" for each in network.placements if each.op == "Conv"]) > 0.9
    for photo, label, least in ((0, 0, 0.8), (1, 0, 0.8), (3, 41, 0.3)):
        boxes = interpreted(network, photos[photo : photo + 1])[0][0]
        scores = (boxes[:, 4:5] * boxes[:, 5:]).max(0)
        assert scores.argmax() == label and scores[label] > least


def test_tune_mends_a_model_that_int8_destroys(shared):
    calibration, images, labels = text_lines.lines(shared / "models")
    scores = []

    def metric(model):
        scores.append((text_lines.accuracy(model, images[:200], labels[:200]), int8_share(model)))
        return scores[-1][0]

    tuned = hybrid.tune(text_lines.damaged(shared / "models"), calibration[:30], metric, 0.01, shapes=text_lines.SHAPES)
    assert any(share == 1 and score < 0.65 for score, share in scores)
    assert text_lines.accuracy(tuned, images[200:], labels[200:]) >= 0.95
    assert int8_share(tuned) >= 0.9
