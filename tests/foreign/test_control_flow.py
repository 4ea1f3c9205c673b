"""If, Loop, Scan and sequences, against ONNX Runtime."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import hybrid
from hybrid.graph import interpreter, ops, validation
from hybrid.importers import import_model
from hybrid.importers.onnx.converters import control_flow

X = np.arange(6, dtype=np.float32).reshape(3, 2) / 4 - 0.5


# Each is the body of a graph of `float[3,2] x` and `int64 n`, with the results y and z.
MODELS = {
    "if with captures": """c = Greater(n, n0) t = Tanh(x)
        y, z = If(c) <then_branch = a () => (float[3,2] p, float[3,2] q) { p = Add(x, t) q = Identity(x) },
                      else_branch = b () => (float[3,2] p, float[3,2] q) { p = Neg(t) q = Relu(x) }>""",
    "if that guards an index": """three = Constant<value_int=3>() c = Less(n, three) z = Identity(x)
        y = If(c) <then_branch = a () => (float[2] p) { p = Gather(x, n) },
                   else_branch = b () => (float[2] p) { p = Constant<value_floats=[7.0, 8.0]>() }>""",
    "if on a shape": """s = Size(x) six = Constant<value_int=6>() c = Equal(s, six) z = Identity(x)
        y = If(c) <then_branch = a () => (float[2,3] p) { p = Transpose(x) },
                   else_branch = b () => (float[?] p) { w = NonZero(x) p = Cast<to=1>(w) }>""",
    "counted loop": """m = Constant<value_int=3>() first = Gather(x, n0)
        y, z = Loop(m, yes, first) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t, float[2] u) {
            d = Identity(c) row = Gather(x, i) t = Add(s, row) u = Mul(t, t) }>""",
    "growing loop": """m = Constant<value_int=2>() z = Identity(x)
        y = Loop(m, yes, x) <body = b (int64 i, bool c, float[?,2] s) => (bool d, float[?,2] t) {
            d = Identity(c) t = Concat<axis=0>(s, x) }>""",
    "loop that stops early": """m = Constant<value_int=4>() z = Identity(x)
        y = Loop(m, yes, x) <body = b (int64 i, bool c, float[3,2] s) => (bool d, float[3,2] t) {
            d = Less(i, n) t = Add(s, x) }>""",
    "loop of a variable count": """z = Identity(x)
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[3,2] s) => (bool d, float[3,2] t) {
            d = Identity(c) t = Add(s, x) }>""",
    "while loop with an if": """z = Identity(x)
        y = Loop("", yes, x) <body = b (int64 i, bool c, float[3,2] s) => (bool d, float[3,2] t) {
            d = Less(i, n)
            t = If(d) <then_branch = p () => (float[3,2] u) { u = Add(s, x) },
                       else_branch = q () => (float[3,2] v) { v = Neg(s) }> }>""",
    "if that guards a loop": """c = Greater(n, n0) z = Identity(x)
        y = If(c) <else_branch = a () => (float[3,2] p) { p = Neg(x) }, then_branch = b () => (float[3,2] q) {
            q = Loop("", yes, x) <body = l (int64 i, bool e, float[3,2] s) => (bool d, float[3,2] t) {
                one = Constant<value_int=1>() j = Add(i, one) same = Equal(j, n) d = Not(same) t = Add(s, x) }> }>""",
    "loop that stops before a bad index": """m = Constant<value_int=9>() z = Identity(x) two = Constant<value_int=2>()
        last = Min(n, two)
        y = Loop(m, yes, x) <body = b (int64 i, bool c, float[3,2] s) => (bool d, float[3,2] t) {
            d = Less(i, last) row = Gather(x, i) t = Add(s, row) }>""",
    "loop that fills a sequence": """m = Constant<value_int=3>() empty = SequenceEmpty()
        parts = Loop(m, yes, empty) <body = b (int64 i, bool c, seq(float[2]) s) => (bool d, seq(float[2]) t) {
            d = Identity(c) row = Gather(x, i) t = SequenceInsert(s, row, n0) }>
        y = ConcatFromSequence<axis=1, new_axis=1>(parts) rest = SequenceErase(parts) z = SequenceAt(rest, n0)""",
    "scan": """rows = SplitToSequence<axis=1, keepdims=0>(x) first = SequenceAt(rows, n0)
        y, z = Scan(first, x) <num_scan_inputs=1, scan_input_axes=[-1], scan_input_directions=[1],
            scan_output_axes=[1], scan_output_directions=[1],
            body = b (float[3] s, float[3] v) => (float[3] t, float[3] u) { t = Add(s, v) u = Mul(t, first) }>""",
}


def model_of(body):
    text = f"""<ir_version: 10, opset_import: ["": 20]> g (float[3,2] x, int64 n) => (float[] y, float[] z)
        <bool yes = {{1}}, int64 n0 = {{0}}> {{ {body} }}"""
    return onnx.parser.parse_model(text)


def assert_agrees(model, run):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for n in (0, 2, 5):
        inputs = {"x": X, "n": np.array(n)}
        for result, expected in zip(run(inputs), session.run(None, inputs), strict=True):
            np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6, strict=True)


def foreign_types(model):
    graph = import_model(model)
    validation.check(graph)
    assert_agrees(model, lambda inputs: interpreter.run(graph, list(inputs.values())))
    return [node.op.op_type for node in graph.nodes if isinstance(node.op, ops.Foreign)]


FOREIGN = {
    "loop of a variable count": ["Loop"],
    "while loop with an if": ["Loop"],
    "if that guards a loop": ["If"],
    "loop that stops before a bad index": ["Loop"],
}


@pytest.mark.parametrize("name", MODELS)
def test_control_flow_is_right_and_unrolled_where_it_can_be(name):
    assert foreign_types(model_of(MODELS[name])) == FOREIGN.get(name, [])


@pytest.mark.parametrize("name", ["counted loop", "loop that stops early", "scan"])
def test_a_long_loop_stays_one_node(name, monkeypatch):
    monkeypatch.setattr(control_flow, "MOST_UNROLLED_NODES", 3)
    assert len(foreign_types(model_of(MODELS[name]))) == 1


@pytest.mark.parametrize("name", ["if that guards an index", "while loop with an if"])
def test_control_flow_survives_compiling_and_saving(name, tmp_path):
    model = model_of(MODELS[name])
    hybrid.compile(model, precision="fp32").save(tmp_path / "model.tar")
    assert_agrees(model, hybrid.load(tmp_path / "model.tar").run)


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("if with captures", "p = Neg(t)", "p = Transpose(t)", "depends on the data"),
        ("counted loop", "Loop(m,", "Loop(n,", "depends on the data"),
        ("counted loop", "d = Identity(c)", "d = Less(i, n)", "depends on the data"),
        ("growing loop", "Loop(m,", "Loop(n,", "depends on the number of trips"),
        ("loop of a variable count", "Loop(n,", 'Loop("",', "more than 1,000,000 trips"),
    ],
)
def test_what_has_no_fixed_shape_or_no_end_is_refused(name, old, new, cause, monkeypatch):
    monkeypatch.setattr(control_flow, "MOST_UNROLLED_NODES", 100)
    with pytest.raises(hybrid.Error, match=rf"(If|Loop)_\d: .*{cause}"):
        import_model(model_of(MODELS[name].replace(old, new)))


def test_damaged_control_flow_is_refused(fuzz):
    fuzz(import_model, [model_of(body).SerializeToString() for body in MODELS.values()])
