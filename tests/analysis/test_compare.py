import json

import numpy as np
import pytest

import hybrid
from hybrid import demo
from tests.support.nets import Net, samples_kept


def found(report):
    return [(finding.kind, finding.node) for finding in report.findings]


def all_int8(net):
    return {node.name: "int8" for node in net.nodes}


@pytest.fixture(scope="module")
def net():
    net = Net(1, 4, 6, 6)
    relu = net.op("Relu", net.conv("x", name="first"), name="relu")
    net.conv(net.op("Tanh", net.conv(relu, name="second"), name="tanh"), name="third")
    return net


@pytest.fixture(scope="module")
def model(net):
    return hybrid.compile(net.model(), precision={"first": "int8"}, calibration=net.samples(50))


def test_own_error_stays_at_its_node_and_accumulated_error_travels(net, model):
    rows = {row.node: row for row in hybrid.compare(model, net.samples(4)).rows}
    assert [(row.node, row.op, row.kind, row.precision) for row in rows.values()] == [
        ("first", "Conv", "mrvl", "int8"),
        ("second", "Conv", "mrvl", "fp16"),
        ("tanh", "Tanh", "llvm", "fp32"),
        ("third", "Conv", "mrvl", "fp16"),
    ]
    assert rows["tanh"].own_error < 1e-6 < rows["second"].own_error < 1e-3 < rows["first"].own_error
    assert rows["tanh"].accumulated_error > 1e-3


def test_the_output_error_is_that_of_the_running_model(net, model):
    x = net.samples(4)
    actual, expected = model.map(x), np.concatenate([net.expected(each[None])[0] for each in x])
    (output,) = hybrid.compare(model, iter(x)).outputs
    assert output.error == pytest.approx(np.linalg.norm(actual - expected) / np.linalg.norm(expected), rel=0.02)
    assert output.largest_difference == pytest.approx(np.abs(actual - expected).max(), rel=0.1)


def test_a_tensor_is_read_by_its_source_name_in_its_source_layout(net, model):
    x = net.samples(2)
    report = hybrid.compare(model, x)
    for name, sample in (("relu", None), ("tanh", x[1]), ("third", None)):
        (expected,) = net.expected(x[:1] if sample is None else x[1:], name)
        values = report.tensor(name, sample)
        np.testing.assert_allclose(values.expected, expected, atol=1e-5)
        assert 0 < np.abs(values.actual - expected).max() < 0.05
    fused_away = report.tensor("first")
    assert fused_away.actual is None and fused_away.expected.min() < 0
    with pytest.raises(hybrid.Error, match="Did you mean 'tanh'"):
        report.tensor("tan")


def test_a_loaded_model_needs_its_reference(net, model, tmp_path):
    x = net.samples(2)
    model.save(tmp_path / "model.tar")
    loaded = hybrid.load(tmp_path / "model.tar")
    with pytest.raises(hybrid.Error, match="pass that file as reference"):
        hybrid.compare(loaded, x)
    with pytest.raises(hybrid.Error, match="shapes"):
        hybrid.compare(loaded, x, demo.MODEL)
    assert hybrid.compare(loaded, x, net.model()).rows == hybrid.compare(model, x).rows


def test_the_report_prints_draws_and_converts(net, model):
    report = hybrid.compare(model, net.samples(2))
    assert "second" in repr(report) and "<svg" in report._repr_html_()
    assert json.loads(report.to_json())["rows"][0]["node"] == "first"


def test_memory_does_not_grow_with_the_samples():
    net = Net(1, 8, 128, 128)
    net.conv("x", 8, kernel=1)
    model = hybrid.compile(net.model(), precision="int8", calibration=net.samples(2))
    assert samples_kept(net, lambda samples: hybrid.compare(model, samples)) < 8


def test_no_samples_are_refused(model):
    with pytest.raises(hybrid.Error, match="at least one sample"):
        hybrid.compare(model, [])


@pytest.mark.parametrize("options", [{}, {"precision": "int8"}, {"precision": "int8", "rules": "extended"}])
def test_a_healthy_model_gives_no_finding(options):
    images, _ = demo.samples()
    model = hybrid.compile(demo.MODEL, calibration=images[:100], **options)
    assert found(hybrid.compare(model, images[100:140])) == found(hybrid.compare(model, images[-1:])) == []


def test_the_first_node_that_overflows_in_a_variance_is_named():
    net = Net(1, 4, 6, 6)
    y = net.conv("x", weights=np.eye(4).reshape(4, 4, 1, 1))
    mean = net.op("ReduceMean", y, axes=[2, 3])
    squares = net.op("ReduceMean", net.op("Mul", y, y, name="square"), axes=[2, 3])
    net.op("Sub", squares, net.op("Mul", mean, mean, name="square of the mean"))
    x, model = net.samples(2, 290, 310), hybrid.compile(net.model(), rules="extended")
    report = hybrid.compare(model, x)
    assert found(report)[0] == ("overflow", "square")
    assert {node for _, node in found(report)} <= {"square", "square of the mean"}
    assert "not finite" in repr(report)
    assert found(hybrid.compare(hybrid.compile(net.model(), rules="extended", calibration=x), x)) == []


def test_inputs_on_another_scale_than_the_calibration_saturate_at_the_input(net):
    model = hybrid.compile(net.model(), precision="int8", calibration=net.samples(50))
    report = hybrid.compare(model, net.samples(4, 0, 255))
    assert found(report) == [("saturation", "x")]
    assert "int8 range is 0 to 1" in report.findings[0].message


def test_boxes_and_scores_forced_into_one_scale_are_found_at_the_concat():
    net = Net(1, 4, 6, 6)
    boxes = net.conv("x", weights=net.generator.uniform(100, 240, (4, 4, 1, 1)))
    scores = net.conv("x", weights=net.generator.uniform(0.1, 0.4, (2, 4, 1, 1)), bias=[0, 0], name="scores")
    net.op("Concat", boxes, scores, axis=1, name="concat")
    x = net.samples()
    report = hybrid.compare(hybrid.compile(net.model(), precision=all_int8(net), calibration=x), x)
    assert found(report) == [("shared_scale", "concat")]
    assert "'scores'" in report.findings[0].message
    assert found(hybrid.compare(hybrid.compile(net.model(), precision="int8", calibration=x), x)) == []


def test_one_large_channel_is_found_and_the_cure_works():
    net = Net(1, 4, 6, 6)
    gains = np.reshape([512, 1, 1, 1], (4, 1, 1, 1))
    lopsided = net.conv("x", weights=net.generator.uniform(0, 1, (4, 4, 1, 1)) * gains, name="lopsided")
    net.conv(lopsided, group=4, weights=np.ones((4, 1, 3, 3)) / gains, name="depthwise")
    x = net.samples()
    report = hybrid.compare(hybrid.compile(net.model(), precision=all_int8(net), calibration=x), x)
    assert found(report) == [("shared_scale", "lopsided")]
    assert "give 'lopsided', 'depthwise' the precision 'fp16'" in report.findings[0].message


def test_an_int8_file_is_compared_with_its_float_file(shared):
    model = hybrid.compile(shared / "models/mnist_qdq.onnx")
    x = (np.load(shared / "models/data/mnist.npz")["x"][:4, None] / 255).astype(np.float32)
    assert hybrid.compare(model, x).outputs[0].error == 0
    assert 0.001 < hybrid.compare(model, x, shared / "models/mnist.onnx").outputs[0].error < 0.05
