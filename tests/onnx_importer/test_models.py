"""Files, inputs, names and refusals."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import hybrid
from hybrid.compiler.simplify import simplify
from hybrid.graph import interpreter
from hybrid.importers import import_model
from tests.support.onnx_models import assert_agrees, model_of, normal, operators

VECTOR = {"x": (1, 4)}


def dense():
    return model_of("y = MatMul(x, w)", VECTOR, w=normal(4, 300))


def test_paths_bytes_and_messages_give_the_same_graph(tmp_path):
    model, x = dense(), normal(1, 4)
    onnx.save(model, path := tmp_path / "named.tflite", "protobuf")
    for source in (path, str(path), path.read_bytes(), bytearray(path.read_bytes()), model):
        np.testing.assert_allclose(interpreter.run(import_model(source), [x])[0], x @ normal(4, 300), atol=1e-6)


def test_external_weights_are_found_beside_the_model(tmp_path):
    onnx.save(dense(), path := tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    assert (simplify(import_model(path)).nodes[0].inputs[1].data == normal(4, 300).T).all()
    with pytest.raises(hybrid.Error, match=r"'w' is stored in an external file\. Pass the model's path"):
        import_model(path.read_bytes())
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(hybrid.Error, match=r"external weights.*weights\.bin"):
        import_model(path)


def test_a_model_and_its_weights_may_be_links_into_one_folder(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    onnx.save(dense(), blobs / "model.onnx", save_as_external_data=True, location="weights.bin")
    snapshot.mkdir()
    for digest, name in enumerate(("model.onnx", "weights.bin")):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / str(digest)))
    assert (simplify(import_model(snapshot / "model.onnx")).nodes[0].inputs[1].data == normal(4, 300).T).all()

    (snapshot / "weights.bin").unlink()
    (snapshot / "weights.bin").symlink_to((blobs / "1").rename(tmp_path / "elsewhere"))
    with pytest.raises(hybrid.Error, match="external weights"):
        import_model(snapshot / "model.onnx")


def test_external_weights_cannot_come_from_outside_the_folder(tmp_path):
    onnx.save(dense(), tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    model = onnx.load(tmp_path / "model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    (path := tmp_path / "inner" / "model.onnx").parent.mkdir()
    path.write_bytes(model.SerializeToString())
    with pytest.raises(hybrid.Error, match="external weights"):
        import_model(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"PK\x03\x04 and so on", "zip file"),
        (dense().SerializeToString()[:1000], "damaged or cut short"),
        ("some text".encode("utf-16"), "another format"),
    ],
    ids=["empty", "pointer", "zip", "truncated", "text"],
)
def test_a_file_that_is_no_model_is_refused_with_the_likely_cause(tmp_path, content, cause):
    (path := tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(hybrid.Error, match=f"model.onnx is not an ONNX or TFLite model: .*{cause}"):
        import_model(path)


@pytest.mark.parametrize(("source", "message"), [("absent.onnx", "No such file"), (".", "directory"), (3, "got int")])
def test_other_sources_are_refused(source, message):
    with pytest.raises(hybrid.Error, match=message):
        import_model(source)


def test_an_open_batch_becomes_one_and_a_named_size_is_shared():
    model = model_of("y = Add(x, z)", {"x": ("N", "T"), "z": ("M", "T")})
    assert [tensor.shape for tensor in import_model(model, {"x": (3, 7)}).inputs] == [(3, 7), (1, 7)]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (None, r"Input 'image' has open sizes, \[N, 3, H, W\]. Set them with shapes="),
        ({"image": (1, 4, 8, 8)}, r"\[1, 4, 8, 8\] from `shapes` does not fit"),
        ({"picture": (1, 3, 8, 8)}, r"'picture', which is not an input. The inputs are \['image'\]"),
        ({"image": (1, 3, 2**20, 2**20)}, "the limit is"),
    ],
)
def test_wrong_shapes_are_refused(shapes, message):
    with pytest.raises(hybrid.Error, match=message):
        import_model(model_of("y = Relu(image)", {"image": ("N", 3, "H", "W")}), shapes)


def test_weights_that_are_listed_as_inputs_are_not_inputs():
    model = model_of("y = MatMul(x, w)", {**VECTOR, "w": (4, 2)}, w=normal(4, 2))
    assert [tensor.name for tensor in import_model(model).inputs] == ["x"]


def test_all_refused_nodes_are_listed_at_once():
    body = "[first] a = Shuffle(x)  [fine] b = Relu(a)  [second] c = NonZero(b)  [third] y = acme.Magic(c)"
    with pytest.raises(hybrid.Error) as refusal:
        import_model(model_of(body, VECTOR))
    assert str(refusal.value).splitlines() == [
        "3 of the model's nodes cannot be imported:",
        "  first: the operator Shuffle has no definition in ONNX's opset 17",
        "  second: the shape of NonZero's result depends on the data",
        "  third: the operator Magic has no definition in the domain acme",
    ]


def test_a_node_that_no_output_needs_is_not_refused():
    assert operators(import_model(model_of("a = Shuffle(x) y = Relu(x)", VECTOR))) == ["clip"]


def test_a_node_that_does_not_fit_its_operands_is_named():
    with pytest.raises(hybrid.Error, match=r"stem: Conv .*\[1, 3, 8, 8\]"):
        import_model(model_of("[stem] y = Conv(x, w)", {"x": (1, 3, 8, 8)}, w=normal(2, 4, 1, 1)))


def test_every_source_node_has_a_name_of_its_own():
    graph = import_model(model_of("[n] a = Relu(x)  [n] b = Tanh(a)  [n_1] c = Identity(b)  y = Abs(c)", VECTOR))
    assert graph.source_ops == {"n": "Relu", "n_2": "Tanh", "n_1": "Identity", "Abs_3": "Abs"}
    assert [node.sources for node in graph.nodes] == [("n",), ("n_2",), ("Abs_3",)]


def test_outputs_keep_their_names_when_they_are_inputs_or_one_another():
    model = model_of("a = Identity(x)  b = Relu(x)  c = Relu(x)", VECTOR, "c a b")
    assert assert_agrees(model, VECTOR).output_names == ("c", "a", "b")


def test_nodes_may_come_in_any_order_but_not_in_a_cycle():
    assert_agrees(model_of("y = Relu(b)  b = Neg(a)  a = Tanh(x)", VECTOR), VECTOR)
    with pytest.raises(hybrid.Error, match="depends on its own result"):
        import_model(model_of("y = Add(x, a)  a = Relu(y)", VECTOR))


def test_a_tensor_name_that_is_not_utf8_is_refused():
    raw = model_of("inner = Relu(x)  y = Tanh(inner)", VECTOR).SerializeToString()
    with pytest.raises(hybrid.Error, match=r"b'\\xe9nner' is not UTF-8"):
        import_model(raw.replace(b"inner", b"\xe9nner"))


def test_sparse_weights_are_read():
    model = model_of("y = Add(x, w)", VECTOR)
    values, indices = numpy_helper.from_array(normal(2), "w"), numpy_helper.from_array(np.array([[0, 1], [1, 3]]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, (2, 4)))
    assert_agrees(model, VECTOR)


def with_function(body):
    model = model_of("[call] y = local.Leak<slope=0.25>(x)", VECTOR)
    model.opset_import.append(helper.make_opsetid("local", 1))
    header = '<domain: "local", opset_import: ["": 17, "local": 1]> Leak <slope> (a) => (b)'
    model.functions.append(onnx.parser.parse_function(f"{header} {{ {body} }}"))
    return model


def test_a_models_own_function_is_expanded_under_the_name_of_its_call():
    graph = assert_agrees(with_function("t = LeakyRelu<alpha: float = @slope>(a)  b = Tanh(t)"), VECTOR)
    assert [node.sources for node in graph.nodes] == [("call",), ("call",)]


def test_a_function_that_calls_itself_is_refused():
    with pytest.raises(hybrid.Error, match="call: functions and subgraphs are nested"):
        import_model(with_function("b = local.Leak(a)"))
