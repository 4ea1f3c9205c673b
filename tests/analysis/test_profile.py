import itertools
import json
import time

import numpy as np
import pytest

import hybrid
import hybrid.demo

IMAGE = hybrid.demo.samples()[0][:1]


@pytest.fixture
def model():
    return hybrid.compile(hybrid.demo.MODEL)


@pytest.mark.parametrize("inputs", [IMAGE, (IMAGE,), {"image": IMAGE}])
def test_a_profiled_run_gives_the_bits_of_a_plain_one(model, inputs):
    np.testing.assert_array_equal(hybrid.profile(model, inputs).outputs[0], model(IMAGE))


def test_every_layer_callback_and_source_node_is_timed_in_order(model):
    report = hybrid.profile(model)
    assert [(row.layer, row.kind) for row in report.layers] == [(layer.name, layer.kind) for layer in model.layers]
    steps = [step for step, _ in itertools.groupby(row.step for row in report.rows)]
    assert steps == ["quantize", "inference", "dequantize", "host"] * 2
    assert {name for row in report.rows for name in row.nodes} >= {"conv", "hidden", "tanh", "classifier", "softmax"}
    assert all(a.start_us + a.measured_us <= b.start_us + 1e-6 for a, b in itertools.pairwise(report.rows))
    assert sum(row.measured_us for row in report.layers) == pytest.approx(report.measured_us)
    assert "measured" in str(report)


def test_a_python_callbacks_time_is_counted_at_the_boundary(model):
    def sleepy(layer, tensors, qbuffer):
        time.sleep(0.002)
        layer.quantize(tensors, qbuffer)

    model.register(quantize=sleepy)
    assert all(row.quantize_us >= 2000 for row in hybrid.profile(model).layers if row.kind == "mrvl")


def test_the_trace_nests_each_kernel_in_its_layer(model, tmp_path):
    report = hybrid.profile(model)
    report.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len(events) == len(report.rows) + len(model.layers)
    for event in events:
        assert event["ph"] == "X"
        if event["cat"] == "layer":
            layer = event
        assert layer["ts"] <= event["ts"] <= event["ts"] + event["dur"] <= layer["ts"] + layer["dur"] + 1e-6


def test_a_wrong_input_is_refused(model):
    with pytest.raises(hybrid.Error, match="'image' expects"):
        hybrid.profile(model, np.zeros(3))
