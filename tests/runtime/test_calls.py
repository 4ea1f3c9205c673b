import concurrent.futures
import multiprocessing
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hybrid
from hybrid import demo
from hybrid.graph import Tensor, ops
from tests.support import networks
from tests.support.chains import chain

X = np.float32([[1, 2, 3, 4]])


def at_offset(array, offset_bytes):
    moved = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + offset_bytes), offset_bytes)
    moved[...] = array
    return moved


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


FORMS = {
    "at a byte offset of 4": at_offset(X, 4),
    "at an odd address": at_offset(X, 1),
    "transposed": np.float32([[1, 0], [2, 0], [3, 0], [4, 0]]).T[:1],
    "reversed": X[:, ::-1].copy()[:, ::-1],
    "read-only": read_only(X),
    "big-endian": X.astype(">f4"),
    "float64": X.astype(np.float64),
    "float16": X.astype(np.float16),
    "a list": X.tolist(),
    "a memoryview": memoryview(X),
    "a subclass": X.view(np.recarray),
    "only DLPack": OnlyDLPack(X),
    "unpickled": pickle.loads(pickle.dumps(X)),
}


@pytest.mark.parametrize("value", FORMS.values(), ids=FORMS)
def test_an_input_in_any_form_gives_what_a_fresh_copy_gives(affine, value):
    for result in affine(value), affine(x=value), *affine.run({"x": value}):
        assert_array_equal(result, (X + 1) * 2, strict=True)


def test_a_broadcast_input_is_read_whole(affine):
    assert affine(np.broadcast_to(np.float32(3), (1, 4))).tolist() == [[8] * 4]


def test_results_are_new_arrays(affine):
    first, second = affine(X), affine(-X)
    assert first.flags.owndata and first.flags.writeable
    assert (first.tolist(), second.tolist()) == ([[4, 6, 8, 10]], [[0, -2, -4, -6]])


REFUSALS = {
    "shape": (lambda model: model(X[0]), r"'x' expects float32\[1, 4\], got float32\[4\]"),
    "type": (lambda model: model(X.astype(np.uint8)), r"'x' expects float32\[1, 4\], got uint8\[1, 4\]"),
    "a value that does not fit": (lambda model: model(np.float64(X) * 1e300), "'x' expects float32.*fit"),
    "name": (lambda model: model(y=X), "no input 'y'; its inputs are 'x'"),
    "name in run": (lambda model: model.run({"x": X, 7: X}), "no input 7"),
    "too few": (lambda model: model(), "'x' is missing"),
    "too many": (lambda model: model(X, X), "takes 1 input"),
    "twice": (lambda model: model(X, x=X), "both by position and by name"),
    "no dict": (lambda model: model.run(X), "Expected a dict"),
    "text": (lambda model: model("x"), "'x' expects float32"),
    "None": (lambda model: model(None), "'x' expects float32"),
    "ragged": (lambda model: model([[1.0], [1.0, 2.0]]), "'x' cannot be read"),
}


@pytest.mark.parametrize(("call", "message"), REFUSALS.values(), ids=REFUSALS)
def test_a_wrong_input_is_refused_with_what_was_expected(affine, call, message):
    with pytest.raises(hybrid.Error, match=message):
        call(affine)


@pytest.mark.parametrize("options", [{"threads": 0}, {"threads": 1.5}, {"threads": True}, {"cpu": "z80"}], ids=str)
def test_a_wrong_option_is_named(options):
    with pytest.raises(hybrid.Error, match=f"{next(iter(options))} must be"):
        hybrid.compile(demo.MODEL, **options)


@pytest.mark.parametrize("source", [b"", b"no model", "absent.onnx", 7], ids=repr)
@pytest.mark.parametrize("way_in", ["compile", "load", "inspect"])
def test_what_is_no_model_is_refused(way_in, source):
    with pytest.raises(hybrid.Error):
        getattr(hybrid, way_in)(source)


@pytest.mark.parametrize(("quota", "threads"), [("max 100000", 16), ("250000 100000", 3), ("1000 100000", 1)])
def test_the_default_threads_keep_within_a_containers_quota(monkeypatch, tmp_path, quota, threads):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr("hybrid.runtime.threads.CPU_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr("os.sched_getaffinity", lambda process: range(16))
    assert networks.affine().threads == threads


def test_an_operator_that_we_lack_is_named():
    with pytest.raises(hybrid.Error, match="Frobnicate"):
        hybrid.compile(chain(["Frobnicate"]))


def test_open_sizes_are_refused_with_the_option_to_set():
    source = chain(["Relu"], channels=3)
    for axis, name in (0, "N"), (2, "H"), (3, "W"):
        source.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
    with pytest.raises(hybrid.Error, match=r"'x'.*shapes"):
        hybrid.compile(source)


@pytest.mark.parametrize("kind", ["mrvl", "llvm"])
def test_outputs_may_be_inputs_reshaped_or_repeated(kind):
    x, flat, more = Tensor("x", (2, 2), "float32"), Tensor("flat", (4,), "float32"), Tensor("more", (2, 2), "float32")
    layers = [
        networks.layer_of("flatten", kind, ops.Reshape(), [x], flat),
        networks.layer_of("add", kind, ops.Binary("add"), [x], more, [np.ones((1, 1), np.float32)]),
    ]
    model = networks.model_of([x], [x, flat, more, x], layers)
    for value in X.reshape(2, 2), -X.reshape(2, 2):
        for result, wanted in zip(model(value), (value, value.ravel(), value + 1, value), strict=True):
            assert_array_equal(result, wanted, strict=True)


def test_a_model_without_layers_gives_its_input_back():
    x = Tensor("x", (), "bool")
    assert networks.model_of([x], [x], [])(np.True_).tolist() is True


def test_a_seven_way_split_gives_all_outputs_in_order():
    from onnx import parser

    outputs = [f"y{i}" for i in range(7)]
    source = parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 18]>
        split (float[14] x) => ({", ".join(f"float[2] {name}" for name in outputs)})
        {{ {", ".join(outputs)} = Split<num_outputs = 7>(x) }}""")
    model = hybrid.compile(source)
    assert [tensor.name for tensor in model.outputs] == outputs
    assert_array_equal(model(np.arange(14, dtype=np.float32)), np.arange(14).reshape(7, 2))


def test_names_with_punctuation_are_unchanged():
    model = networks.echo()
    assert [tensor.name for tensor in model.inputs] == ["a", "b:0", "c/d.e"]
    named = dict(zip(["a", "b:0", "c/d.e"], networks.echo_inputs(), strict=True))
    assert model(**dict(reversed(named.items())))[1].tolist() == model.run(named)[1].tolist() == [1, -2, 300]


def test_an_overflow_of_fp16_names_the_layer_and_leaves_the_model_usable():
    model = networks.running_total()
    with pytest.raises(hybrid.Error, match="An input of layer 'double' overflows fp16"):
        model(np.float32([[1e5, 0]]))
    with pytest.raises(hybrid.Error, match="A value in layer 'double' overflows fp16"):
        model(np.float32([[4e4, 0]]))
    assert model(np.float32([[np.inf, 0]])).tolist() == [[np.inf, 20]]


def test_an_index_outside_its_tensor_names_the_layer():
    data, index, y = Tensor("data", (4,), "float32"), Tensor("i", (1,), "int32"), Tensor("y", (1,), "float32")
    model = networks.model_of([data, index], [y], [networks.layer_of("pick", "llvm", ops.Gather(0), [data, index], y)])
    with pytest.raises(hybrid.Error, match=r"(?i)index"):
        model(X[0], [4])
    assert model(X[0], [2]).tolist() == [3]


def test_eight_threads_each_get_their_own_results():
    model = networks.affine(20_000)

    def is_right(seed):
        values = [np.full((1, 20_000), 100 * seed + i, np.float32) for i in range(50)]
        return all(np.array_equal(model(value), (value + 1) * 2) for value in values)

    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        assert all(threads.map(is_right, range(8)))


def _total(model, results):
    results.put(
        float(model(np.ones((1, 200_000), np.float32)).sum() + model.map(np.ones((4, 200_000), np.float32)).sum())
    )


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_process_runs_a_model_that_has_run(method):
    model, context = networks.affine(200_000, threads=2), multiprocessing.get_context(method)
    results = context.Queue()
    _total(model, results)
    child = context.Process(target=_total, args=(model, results), daemon=True)
    child.start()
    assert [results.get(timeout=120) for _ in range(2)] == [4_000_000] * 2
    child.join()


def test_a_profiled_run_gives_the_same_bits_and_times_every_step(affine):
    (result,), events = affine.executor.profile({"x": X})
    assert_array_equal(result, affine(X), strict=True)
    steps = list(dict.fromkeys((event.layer, event.step) for event in events))
    assert steps == [("add", "quantize"), ("add", "inference"), ("add", "dequantize"), ("double", "host")]
    times = [ns for event in events for ns in (event.start_ns, event.end_ns)]
    assert times == sorted(times) and times[-1] > 0
