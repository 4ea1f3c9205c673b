import base64
import dataclasses
import gc
import pickle
import platform
import shutil

import numpy as np
import pytest

import hybrid
from hybrid.archive import layer_binary, layer_metadata
from hybrid.archive.contents import Contents
from hybrid.graph import Graph, Node, Quantization, Tensor, ops
from hybrid.graph.network import Layer
from tests.support.archives import assert_match, expected_run, members_of, tar_of, with_json
from tests.support.mutations import mutate_json
from tests.support.requirements import require
from tvm_ext.formats.library import read_library
from tvm_ext.formats.params import read_params, write_params

RUNNABLE = """mlp.tar cnn.tar kws_int8.tar resnet8.tar.gz deep256.tar.xz multi_io.tar reshape_nops.tar alias_outputs.tar
dtypes.tar topk_argsort.tar nms.tar link_params.tar single_file.so loose""".split()  # noqa: SIM905

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the archives hold x86 code")


def case_of(archives, name):
    return expected_run(archives / f"{name.partition('.')[0]}.io.npz")


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", RUNNABLE)
def test_an_archive_of_tvm_gives_its_results_also_after_other_data(archives, name, threads):
    inputs, expected = case_of(archives, name)
    model = hybrid.load(archives / name, threads=threads)
    assert_match(model.run(inputs), expected)
    model.run({key: np.flip(array) for key, array in inputs.items()})
    assert_match(model.run(inputs), expected)
    assert [(t.shape, t.dtype) for t in model.outputs] == [(array.shape, array.dtype) for array in expected]


def test_inputs_keep_their_order_and_names(archives):
    inputs, expected = case_of(archives, "multi_io")
    model = hybrid.load(archives / "multi_io.tar")
    names = [tensor.name for tensor in model.inputs]
    assert "gain:0" in names and names != sorted(names)
    assert_match(model(*(inputs[name] for name in names)), expected)


def test_outputs_that_share_the_inputs_storage_follow_new_data(archives):
    model = hybrid.load(archives / "reshape_nops.tar")
    for seed in range(2):
        x = np.random.default_rng(seed).random((1, 2, 3, 4), np.float32)
        first, flat, last = model(x)
        assert_match([flat, first.ravel()], [x.ravel(), last.ravel()], rtol=0, atol=0)


def test_an_archive_that_follows_a_dropped_one_gives_its_own_results(archives):
    for name in "mlp.tar", "link_params.tar", "mlp.tar", "cnn.tar":
        inputs, expected = case_of(archives, name)
        assert_match(hybrid.load(archives / name).run(inputs), expected)
        gc.collect()


@pytest.mark.parametrize("name", ["single_file.so", "loose", "mrvl_described.tar"])
def test_a_legacy_model_saves_pickles_and_maps(archives, name, tmp_path):
    inputs, expected = case_of(archives, name)
    model = hybrid.load(archives / name, precision="fp32")
    model.save(tmp_path / "again.tar")
    assert_match(hybrid.load(tmp_path / "again.tar", precision="fp32").run(inputs), expected)
    assert_match(pickle.loads(pickle.dumps(model)).run(inputs), expected)
    results = model.map([inputs] * 9)
    assert_match([np.ravel(results[0][8] if len(expected) > 1 else results[8])], [expected[0].ravel()])


def test_a_board_archive_is_inspected_anywhere_and_refused_without_qemu(archives, monkeypatch):
    monkeypatch.setenv("PATH", "")
    contents = hybrid.inspect(archives / "aarch64_cnn.tar")
    assert contents.machine == "aarch64" and {layer.kind for layer in contents.layers} == {"llvm"}
    with pytest.raises(hybrid.Error, match=r"aarch64.*x86_64.*qemu"):
        hybrid.load(archives / "aarch64_cnn.tar")


@pytest.mark.parametrize("threads", [1, 2])
def test_a_board_archive_matches_under_qemu(archives, threads):
    require(shutil.which("qemu-aarch64"), "qemu-aarch64 is not installed")
    inputs, expected = case_of(archives, "aarch64_cnn")
    assert_match(hybrid.load(archives / "aarch64_cnn.tar", threads=threads).run(inputs), expected)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", {}), (None, {"rtol": 5e-3, "atol": 2e-3})])
def test_marvells_layers_run_from_their_descriptions(archives, precision, tolerance, threads):
    inputs, expected = case_of(archives, "mrvl_described")
    model, seen = hybrid.load(archives / "mrvl_described.tar", precision=precision, threads=threads), []
    assert [layer.kind for layer in model.layers] == ["mrvl", "llvm"] * 2
    assert_match(model.run(inputs), expected, **tolerance)
    model.register(quantize=lambda layer, *rest: (seen.append(layer.inputs[0].qtype), layer.quantize(*rest)))
    assert_match(model.run(inputs), expected, **tolerance)
    assert seen == ["float32" if precision else "float16"] * 2


def closed_binary(layer, scales):
    """A binary like Marvell's for the layer's tensors, which cross as int8."""
    inner = [
        Tensor("q", t.shape, "int8", Quantization(s))
        for t, s in zip((*layer.inputs, *layer.outputs), scales, strict=True)
    ]
    program = Graph((inner[0],), (inner[1],), (Node(ops.Reshape(), (inner[0],), (inner[1],)),))
    raw = bytearray(layer_binary.write(Layer(layer.name, "mrvl", program, layer.inputs, layer.outputs), 4, pinned=True))
    layer_metadata.view(raw)["architecture"] = layer_metadata.MLIP
    return layer_metadata.seal(raw[: layer_metadata.SIZE_BYTES], raw[layer_metadata.SIZE_BYTES :])


def test_the_metadata_of_a_closed_binary_decides_the_boundary(archives, monkeypatch):
    plain = hybrid.load(archives / "mrvl_described.tar")
    library = read_library(plain.contents.members["mod.so"])
    binary = base64.b64encode(closed_binary(plain.network.layers[0], [1 / 32, 1 / 16]))
    library.blob.layers = [
        dataclasses.replace(module, binary_base64=binary) if module.symbol == plain.layers[0].name else module
        for module in library.blob.layers
    ]
    monkeypatch.setattr("hybrid.archive.reading.read_library", lambda image: library)
    model = hybrid.load(archives / "mrvl_described.tar")
    layer, (inputs, expected) = model.layers[0], case_of(archives, "mrvl_described")
    assert [(t.qtype, t.scale) for t in (*layer.inputs, *layer.outputs)] == [("int8", 1 / 32), ("int8", 1 / 16)]
    assert model.tiles == 4 and "scales are inside Marvell's closed code" in model.placements[0].reason
    assert_match(model.run(inputs), expected, atol=2e-2)
    qbuffer = np.zeros(inputs["image"].size, np.int8)
    layer.quantize([np.full_like(inputs["image"], -1000)], qbuffer)
    assert set(qbuffer.tolist()) == {-127}


def test_closed_code_is_inspected_and_refused_by_name(archives):
    contents = hybrid.inspect(archives / "mrvl_opaque.tar")
    assert isinstance(contents, Contents) and [layer.kind for layer in contents.layers] == ["mrvl", "llvm"] * 2
    bare = closed_binary(contents.network.layers[0], [1, 1])
    assert hybrid.inspect(bare).layers[0].metadata.architecture == 128
    for source in archives / "mrvl_opaque.tar", bare:
        with pytest.raises(hybrid.Error, match="tvmgen_mrvl_main_0"):
            hybrid.load(source)


def test_a_module_of_a_kind_that_we_lack_is_named_and_the_graph_is_still_shown(archives):
    members = members_of(archives / "mrvl_described.tar")
    raw = tar_of(members | {"mod.so": members["mod.so"].replace(b"mrvl_hw", b"cuda_hw")})
    assert len(hybrid.inspect(raw).layers) == 4
    with pytest.raises(hybrid.Error, match="kind 'cuda_hw'"):
        hybrid.load(raw)


def test_a_single_file_may_use_the_older_name_of_its_factory(archives):
    inputs, expected = case_of(archives, "single_file")
    library = (archives / "single_file.so").read_bytes()
    start = library.index(b"GraphExecutorFactory") - 24
    size = int.from_bytes(library[start : start + 8], "little")
    body = library[start + 44 : start + 8 + size]
    # An old blob also has no import tree, and no entry for the library itself.
    blob = (1).to_bytes(8, "little") + (19).to_bytes(8, "little") + b"GraphRuntimeFactory" + body + b"\0"
    assert_match(hybrid.load(library[: start + 8] + blob + library[start + 8 + size :]).run(inputs), expected)


def without(members, name):
    return tar_of({key: data for key, data in members.items() if key != name})


def with_first_parameter(members, change):
    params = read_params(members["mod.params"])
    return tar_of(members | {"mod.params": write_params(params | {"p0": change(params["p0"])})})


def last_node(graph):
    return graph["nodes"][-1]


DAMAGE = {
    "no library": (lambda m: without(m, "mod.so"), r"no mod\.so"),
    "no graph": (lambda m: without(m, "mod.json"), r"no mod\.json"),
    "no parameters": (lambda m: without(m, "mod.params"), r"no mod\.params"),
    "a short library": (lambda m: tar_of(m | {"mod.so": m["mod.so"][:5000]}), r"mod\.so is truncated"),
    "short parameters": (lambda m: tar_of(m | {"mod.params": m["mod.params"][:-4]}), r"mod\.params"),
    "a parameter's size": (lambda m: with_first_parameter(m, lambda p: p.ravel()[1:]), "Parameter 'p0' is"),
    "a parameter's type": (lambda m: with_first_parameter(m, lambda p: p.view(np.int32)), "Parameter 'p0' is int32"),
    "a function": (lambda m: with_json(m, "mod.json", lambda g: last_node(g)["attrs"].update(func_name="f")), "'f'"),
    "an operand": (lambda m: with_json(m, "mod.json", lambda g: last_node(g)["inputs"][0].insert(0, 99)), "mod.json"),
    "an output": (lambda m: with_json(m, "mod.json", lambda g: g.update(heads=[[99, 0, 0]])), "points outside"),
    "a tensor's size": (
        lambda m: with_json(m, "mod.json", lambda g: g["attrs"]["shape"][1][-1].append(2**40)),
        "limit|large",
    ),
}


@pytest.mark.parametrize(("damage", "message"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_archive_is_refused_by_reading_alone(archives, damage, message):
    with pytest.raises(hybrid.Error, match=message):
        hybrid.inspect(damage(members_of(archives / "mlp.tar")))


def test_a_shape_that_a_kernel_rejects_is_refused_at_load(archives):
    raw = with_json(members_of(archives / "mlp.tar"), "mod.json", lambda g: g["attrs"]["shape"][1][-1].append(2))
    with pytest.raises(hybrid.Error, match="ndim"):
        hybrid.load(raw)


def test_damaged_legacy_graphs_are_refused(archives, fuzz, monkeypatch):
    samples = [members_of(archives / f"{name}.tar") for name in ("reshape_nops", "mrvl_described", "alias_outputs")]
    libraries = {members["mod.so"]: read_library(members["mod.so"]) for members in samples}
    monkeypatch.setattr("hybrid.archive.reading.read_library", libraries.get)

    def mutate(members, random):
        return tar_of(members | {"mod.json": mutate_json(members["mod.json"], random)})

    fuzz(
        lambda source: hybrid.inspect(source if isinstance(source, bytes) else tar_of(source)).layers,
        samples,
        mutate=mutate,
    )
