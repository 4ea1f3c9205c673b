import json
import math
import xml.etree.ElementTree

import onnx
import pandas as pd
import pytest

import hybrid
import hybrid.demo
from benchmarks import catalog
from hybrid.archive.contents import Contents
from hybrid.compiler import compile_network
from tests.support.chains import HOSTILE_NAMES, chain, hostile_chain


def explained(source, **options):
    """Partitions the model, and generates no code."""
    return hybrid.explain(Contents.of(compile_network(source, **options)))


@pytest.fixture(scope="module")
def digits():
    return explained(hybrid.demo.MODEL)


def test_each_source_node_has_a_row_and_each_host_node_a_reason(digits):
    nodes = onnx.load(hybrid.demo.MODEL).graph.node
    assert [(row.node, row.op) for row in digits.rows] == [(node.name, node.op_type) for node in nodes]
    assert {row.node for row in digits.rows if row.kind == "llvm" and row.reason} == {"tanh", "softmax"}


def test_multiply_adds_are_those_of_the_source(digits):
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in onnx.load(hybrid.demo.MODEL).graph.initializer}
    expected = {name: sizes[f"{name}.weight"] for name in ("hidden", "classifier")}
    expected["conv"] = 8 * 8 * sizes["conv.weight"]
    assert {row.node: row.multiply_adds for row in digits.rows if row.multiply_adds} == expected
    partly = explained(hybrid.demo.MODEL, host=["classifier"])
    assert partly.offloaded_share == pytest.approx(1 - expected["classifier"] / sum(expected.values()))
    assert partly.precision_shares == pytest.approx(
        {"fp16": partly.offloaded_share, "fp32": 1 - partly.offloaded_share}
    )


def test_alternating_layers_show_what_their_boundaries_cost():
    report = explained(chain(["Conv", "Sigmoid"] * 20))
    assert [(each.conversion, each.size_bytes) for each in report.boundaries] == [
        ("float32 to float16", 64),
        ("float16 to float32", 64),
    ] * 20
    assert "2.5 KiB, 40 conversions" in str(report)
    assert "20 MRVL layers move 2.5 KiB" in report.advice[-1].message


def test_the_first_advice_merges_the_most_layers_and_its_prediction_holds():
    operators = ["Conv", "Tanh", *["Conv", "Sigmoid"] * 5, "Conv", "Tanh"]
    first = explained(chain(operators)).advice[0]
    assert first.message.startswith("5 sigmoid nodes")
    assert first.nodes == tuple(f"sigmoid_{i}" for i in (3, 5, 7, 9, 11))
    cured = explained(chain(["Relu" if op == "Sigmoid" else op for op in operators]))
    assert first.layers_after == len(cured.layers)


def test_the_prediction_for_the_extended_rules_holds(digits):
    (advice,) = [each for each in digits.advice if "extended" in each.message]
    assert advice.layers_after == len(explained(hybrid.demo.MODEL, rules="extended").layers)


def test_a_host_node_at_the_end_is_no_cause_for_advice():
    assert explained(chain(["Conv", "Sigmoid"], channels=32)).advice == ()


def test_arithmetic_that_stays_on_the_host_is_pointed_out(shared):
    report = explained(shared / "models/yolox_nano.onnx")
    assert report.advice[0].message.startswith("104 silu nodes")
    (advice,) = [each for each in report.advice if "stay on the host: a concat" in each.message]
    assert advice.message.startswith(f"{1 - report.offloaded_share:.1%}")


def test_a_model_on_one_side_gets_no_advice():
    assert explained(hybrid.demo.MODEL, target="llvm").advice == ()
    assert explained(hybrid.demo.MODEL, rules="extended").advice == ()


def test_host_nodes_are_grouped_by_reason_largest_first():
    groups = explained(chain(["Conv", "Tanh", "Conv", "Sigmoid", "Conv", "Sigmoid"])).host_groups
    assert [(group.count, group.nodes) for group in groups] == [(2, ("sigmoid_3", "sigmoid_5")), (1, ("tanh_1",))]


def test_a_fused_clip_that_runs_on_the_host_is_shown_there(shared):
    report = explained(shared / "models/hand_landmark_lite.tflite")
    assert [layer.operators for layer in report.layers[:2]] == ["CONV_2D", "clip"]
    assert report.host_groups[0].count == 32
    assert "a clip to [0, 6]" in report.host_groups[0].reason


def test_a_report_converts_to_plain_data(digits):
    assert pd.DataFrame(digits.rows).set_index("node").loc["tanh", "kind"] == "llvm"
    assert json.loads(json.dumps(digits.to_dict()))["rows"][0]["node"] == "conv"


def test_saving_and_loading_change_nothing(digits, tmp_path):
    hybrid.compile(hybrid.demo.MODEL).save(tmp_path / "digits.tar")
    for opened in hybrid.load, hybrid.inspect:
        assert hybrid.explain(opened(tmp_path / "digits.tar")).to_dict() == digits.to_dict()


def test_names_stay_text_in_tables_and_in_the_picture():
    report = explained(hostile_chain())
    picture = "".join(xml.etree.ElementTree.fromstring(report.to_svg()).itertext())
    for name in HOSTILE_NAMES:
        assert name in str(report)
        assert name in picture


def test_control_characters_in_a_name_are_spelled_out():
    report = explained(chain(["Conv", "Tanh"], ["a\x1b[2J", "b\u202e\n"]))
    for text in str(report), report.to_html(), report.to_svg():
        assert r"a\x1b[2J" in text
        assert not {"\x1b", "\u202e"} & set(text)


def test_a_legacy_archive_shows_what_is_known(shared):
    report = hybrid.explain(hybrid.inspect(shared / "archives/mrvl_described.tar"))
    assert sorted(layer.kind for layer in report.layers) == ["llvm", "llvm", "mrvl", "mrvl"]
    assert all(bool(layer.multiply_adds) == (layer.kind == "mrvl") for layer in report.layers)
    assert {row.layer for row in report.rows} >= {layer.name for layer in report.layers}
    assert all(row.reason for row in report.rows if row.kind == "llvm")
    assert report.offloaded_share is None


def test_legacy_layers_of_one_name_are_told_apart(shared):
    report = hybrid.explain(hybrid.inspect(shared / "archives/reshape_nops.tar"))
    assert len({layer.name for layer in report.layers}) < len(report.layers)
    assert {layer.nodes for layer in report.layers} == {1}


def test_every_node_of_a_large_model_is_accounted_for(shared):
    path = shared / "models/text_direction.onnx"
    report = explained(path, shapes=catalog.shapes_of(path))
    assert [row.op for row in report.rows] == [node.op_type for node in onnx.load(path).graph.node]
    assert sum(layer.nodes for layer in report.layers) == sum(row.kind != "folded" for row in report.rows)


def test_what_is_no_model_is_refused():
    with pytest.raises(hybrid.Error, match="got str"):
        hybrid.explain("net.onnx")
