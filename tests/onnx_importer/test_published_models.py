"""Published ONNX models, compiled as a user compiles them, against ONNX Runtime and their known results."""

import numpy as np
import pytest

import hybrid
from hybrid.compiler.simplify import simplify
from hybrid.importers import import_model
from tests.support.onnx_models import error, is_native, operators, session_of

SHAPES = {"text_direction": {"x": (1, 3, 48, 192)}, "silero_vad_16k_sequence": {"input": (32, 576)}}
TRANSPOSES = {
    "mnist": 0, "mnist_qdq": 0, "mnist_qlinear": 0, "silero_vad_16k_sequence": 0, "text_direction": 1,
    "text_direction_qdq": 1, "yolox_nano": 1, "yunet_n_320_320": 1,
}  # fmt: skip

both_rule_sets = pytest.mark.parametrize("rules", ["marvell", "extended"])


@pytest.fixture
def data(shared):
    return lambda name: np.load(shared / "models" / "data" / f"{name}.npz")


@pytest.fixture
def compiled(shared):
    return lambda name, **options: hybrid.compile(
        shared / "models" / f"{name}.onnx", shapes=SHAPES.get(name), **options
    )


@pytest.fixture
def agreeing(shared, compiled):
    """A float model's results in fp32 for each list of inputs, checked against ONNX Runtime's."""

    def run(name, rules, samples):
        model, session = compiled(name, precision="fp32", rules=rules), session_of(shared / "models" / f"{name}.onnx")
        for sample in samples:
            inputs = {info.name: array for info, array in zip(model.inputs, sample, strict=True)}
            results = model.run(inputs)
            assert np.max(list(map(error, results, session.run(None, inputs)))) < 1e-3
            yield dict(zip((info.name for info in model.outputs), results, strict=True))

    return lambda *arguments: list(run(*arguments))


def digits(data):
    return data("mnist")["x"][:, None].astype(np.float32) / 255, data("mnist")["y"]


def text_lines(data):
    lines = data("text_lines")
    return np.repeat(lines["x"][:, None].astype(np.float32) / 127.5 - 1, 3, axis=1), lines["y"]


def photos(data, size):
    """In BGR and channels first, each as the list of one input."""
    images = data("photos")["x"]
    picks = ((np.arange(size) + 0.5) * images.shape[1] / size).astype(int)
    return images[:, picks][:, :, picks, ::-1].transpose(0, 3, 1, 2).astype(np.float32)[:, None, None]


@pytest.mark.parametrize(("name", "transposes"), TRANSPOSES.items())
def test_simplifying_leaves_no_foreign_node_and_no_transpose_but_the_inputs(shared, name, transposes):
    graph = simplify(import_model(shared / "models" / f"{name}.onnx", SHAPES.get(name)))
    assert is_native(graph)
    assert operators(graph).count("transpose") == transposes


@both_rule_sets
@pytest.mark.parametrize(
    ("name", "samples", "correct"),
    [
        ("mnist", digits, 994),
        ("mnist_qdq", digits, 994),
        ("mnist_qlinear", digits, 994),
        ("text_direction", text_lines, 388),
        ("text_direction_qdq", text_lines, 387),
    ],
)
def test_a_classifier_keeps_its_accuracy(compiled, data, name, samples, correct, rules):
    images, labels = samples(data)
    assert abs((compiled(name, rules=rules).map(images).argmax(1) == labels).sum() - correct) <= 3


@both_rule_sets
@pytest.mark.parametrize(("name", "samples"), [("mnist", digits), ("text_direction", text_lines)])
def test_a_float_classifier_agrees_with_onnx_runtime(agreeing, data, name, samples, rules):
    assert len(agreeing(name, rules, samples(data)[0][:5, None, None])) == 5


@both_rule_sets
def test_yolox_finds_the_people_and_the_cup(agreeing, data, rules):
    boxes = [result.popitem()[1][0] for result in agreeing("yolox_nano", rules, photos(data, 416)[[0, 1, 3]])]
    scores = [found[:, 4:5] * found[:, 5:] for found in boxes]
    assert [score.max(axis=0).argmax() for score in scores] == [0, 0, 41]
    assert [score.max() for score in scores[:2]] == pytest.approx([0.92, 0.93], abs=0.01)


@both_rule_sets
def test_yunet_finds_a_face_on_the_astronaut_and_none_on_the_rocket(agreeing, data, rules):
    astronaut, rocket = (
        max(np.sqrt(result[f"cls_{stride}"] * result[f"obj_{stride}"]).max() for stride in (8, 16, 32))
        for result in agreeing("yunet_n_320_320", rules, photos(data, 320)[[0, 4]])
    )
    assert astronaut > 0.9 and rocket < 0.1


@both_rule_sets
def test_silero_agrees_with_onnx_runtime_from_any_state(agreeing, rules):
    random = np.random.default_rng(0)
    sample = [random.normal(0, 0.2, shape).astype(np.float32) for shape in ((32, 576), (1, 1, 128), (1, 1, 128))]
    assert len(agreeing("silero_vad_16k_sequence", rules, [sample])[0]) == 3
