"""Loading, model info and the life cycle of models."""

import base64
import json
from errno import EBUSY, EINVAL, ENOMEM, ENOSPC, ENOTSUP

import numpy as np
import pytest

import hybrid
from hybrid import mldev
from hybrid.mldev import IoLayout, IoType, ModelSubtype, ModelType
from tests.support import mldev as support
from tests.support.marvell_binaries import marvell_binary, patched, sealed
from tests.support.mldev import (
    archive,
    bits,
    dumped,
    expected,
    fails,
    infer,
    members,
    model,
    pagemasks,
    random_inputs,
    reshapes,
    running,
    started,
    tar,
    xstats,
)


def alternating(count, **options):
    """`count` MRVL layers with a host layer after each."""
    nodes = " ".join(f"h{i} = Gemm(s{i}, w, b) s{i + 1} = Sigmoid(h{i})" for i in range(count))
    return hybrid.compile(support.source(f"(float[1,16] s0) => (float[1,16] s{count}) {{ {nodes} }}"), **options)


@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz"])
def test_an_archive_may_be_compressed_and_hold_other_members(device, mode):
    files = [("notes.txt", b"hello"), *members(archive("dense")).items(), ("mod.json", b"the second of its name")]
    assert device.model_info_get(device.model_load(tar(files, mode))).type == ModelType.TVM


@pytest.mark.parametrize("name", ["mod.so", "mod.json", "mod.params"])
@pytest.mark.parametrize("damage", ["missing", "renamed", "malformed"])
def test_each_member_must_be_there_under_its_own_name(device, name, damage):
    files = members(archive("dense"))
    data = files.pop(name)
    files |= {"missing": {}, "renamed": {f"other_{name}": data}, "malformed": {name: data[:20]}}[damage]
    with fails(EINVAL):
        device.model_load(tar(files))


@pytest.mark.parametrize("source", [b"", b"junk" * 4000, sealed(marvell_binary())[:-1] + b"?", "no/such/file", None, 3])
def test_anything_else_is_invalid(device, source):
    with fails(EINVAL):
        device.model_load(source)


def test_the_device_keeps_its_own_copy(device):
    raw = bytearray(mldev.export_layer(model("dense")))
    model_id = device.model_load(raw)
    raw[:] = bytes(len(raw))
    device.model_start(model_id)
    inputs = random_inputs(model("dense"))
    assert bits(infer(device, model_id, inputs)) == bits(expected(model("dense"), inputs))


def test_ids_and_slots_are_the_lowest_that_are_free(device):
    assert [device.model_load(model(kind)) for kind in ("dense", "mixed", "host", "dense")] == [0, 1, 2, 3]
    device.model_unload(0)
    assert device.model_load(model("mixed")) == 0
    assert dumped(device, "index") == ["0", "4", "1", "2", "3"]


def test_a_full_table_is_found_after_the_type_and_before_the_contents():
    with mldev.Device() as device:
        device.configure(nb_models=1)
        device.model_load(marvell_binary())
        malformed = tar(members(archive("dense")) | {"mod.json": b"{"})
        for source, code in (b"junk", EINVAL), (patched(marvell_binary(), 140, "I", 1), ENOMEM), (malformed, ENOMEM):
            with fails(code):
                device.model_load(source)


def test_the_virtual_device_takes_only_llvm_models():
    with started("ml_mvtvm") as device:
        for source in marvell_binary(), archive("dense"):
            with fails(ENOTSUP):
                device.model_load(source)
        model_id = running(device, archive("host"))
        inputs = random_inputs(model("host"))
        assert bits(infer(device, model_id, inputs)) == bits(expected(model("host"), inputs))
        with fails(ENOTSUP):
            device.model_params_update(model_id, b"")
        assert "OCM" not in device.dump()


@pytest.mark.parametrize(
    ("within", "beyond", "code"),
    [
        ({"layers": 512}, {"layers": 513}, ENOTSUP),
        ({"layers": 1}, {"layers": 0}, EINVAL),
        ({"inputs": 32}, {"inputs": 33}, ENOTSUP),
        ({"outputs": 32}, {"outputs": 33}, ENOTSUP),
        ({"shape": [1] * 8}, {"shape": [1] * 9}, ENOTSUP),
        ({"attrs": {"hash": "0"}}, {"attrs": {"Compiler": "cuda"}}, EINVAL),
    ],
)
def test_the_graph_must_be_within_the_driver_limits(device, within, beyond, code):
    info = device.model_info_get(device.model_load(reshapes(**within)))
    assert (info.nb_inputs, info.nb_outputs) == (within.get("inputs", 1), within.get("outputs", 1))
    assert dumped(device, "nb_layers") == [str(within.get("layers", 1))]
    with fails(code):
        device.model_load(reshapes(**beyond))


def test_the_compiler_attribute_may_be_upper_case(device):
    files = members(archive("dense"))
    graph = json.loads(files["mod.json"])
    graph["nodes"][-1]["attrs"]["Compiler"] = "MRVL"
    model_id = device.model_load(tar(files | {"mod.json": json.dumps(graph).encode()}))
    assert device.model_info_get(model_id).subtype == ModelSubtype.TVM_MRVL


def test_a_device_holds_255_mrvl_layers(device):
    large = alternating(51)
    for _ in range(5):
        last = device.model_load(large)
    for source in marvell_binary(), model("dense"):
        with fails(ENOSPC):
            device.model_load(source)
    device.model_unload(last)
    assert device.model_load(model("dense")) == last


def test_weights_and_scratch_must_fit_one_tile(device):
    device.model_load(marvell_binary(8, 60, 4))
    with fails(ENOMEM):
        device.model_load(marvell_binary(8, 61, 4))


def test_a_model_whose_weights_cannot_all_be_pinned_takes_its_tiles_whole(device):
    running(device, alternating(64))
    assert set(dumped(device, "wb_pages")) == {"0"} and set(pagemasks(device)) == {"F" * 16}


@pytest.mark.parametrize("tiles", [1, 8])
def test_page_counts_come_from_the_weights_and_scratch(tiles):
    compiled = hybrid.compile(
        support.source("(float[512,16] x) => (float[512,16] y) { y = Gemm(x, w, b) }"), tiles=tiles
    )
    with started(args="ocm_page_size=1024") as device:
        running(device, compiled)
        weight_bytes, tensor_bytes = 16 * 16 * 2 + 16 * 4, 2 * 512 * 16 * 2
        assert dumped(device, "wb_size") == [f"{weight_bytes // tiles} bytes"]
        assert dumped(device, "scratch_pages") == [str(tensor_bytes // tiles // 1024)]
        assert dumped(device, "tilemask") == [f"0x{2**tiles - 1:02x}"]


@pytest.mark.parametrize(
    ("kind", "subtype", "layout", "batches", "io_type"),
    [
        ("dense", ModelSubtype.TVM_MRVL, IoLayout.PACKED, (1, 256), IoType.FP16),
        ("batched", ModelSubtype.TVM_MRVL, IoLayout.PACKED, (4, 64), IoType.FP16),
        ("int8", ModelSubtype.TVM_MRVL, IoLayout.PACKED, (1, 256), IoType.INT8),
        ("host", ModelSubtype.TVM_LLVM, IoLayout.SPLIT, (1, 1), IoType.FP32),
        ("mixed", ModelSubtype.TVM_HYBRID, IoLayout.SPLIT, (1, 1), IoType.FP32),
    ],
)
def test_info_of_each_kind_of_archive(device, kind, subtype, layout, batches, io_type):
    device.model_load(marvell_binary())
    info = device.model_info_get(device.model_load(archive(kind)))
    assert (info.name, info.model_id, info.device_id, info.type) == ("tvm_model_1", 1, device.dev_id, ModelType.TVM)
    assert (info.subtype, info.io_layout, (info.min_batches, info.max_batches)) == (subtype, layout, batches)
    assert ((info.version, info.wb_size) == ("0.0.0.0", 0)) == (layout == IoLayout.SPLIT)
    for reported, tensors in (info.input_info, model(kind).inputs), (info.output_info, model(kind).outputs):
        assert [(io.name, io.shape, io.nb_dims, io.type) for io in reported] == [
            (tensor.name, tensor.shape, len(tensor.shape), io_type) for tensor in tensors
        ]
        assert all(
            io.size == np.empty(io.shape, io.dtype).nbytes == io.nb_elements * io.dtype.itemsize for io in reported
        )
        assert kind == "int8" or {(io.scale, io.zero_point) for io in reported} == {(1.0, 0)}


@pytest.mark.parametrize(("batch", "batches"), [(1, (1, 256)), (8, (8, 32)), (32, (32, 32)), (256, (256, 256))])
def test_info_of_marvells_binary_comes_from_its_metadata(device, batch, batches):
    info = device.model_info_get(device.model_load(sealed(marvell_binary(batch=batch))))
    assert (info.name, info.version, info.wb_size) == ("tvmgen_mrvl_main_0", "1.2.3.4", 40)
    assert (info.type, info.subtype, info.io_layout, (info.min_batches, info.max_batches)) == (2, 0, 0, batches)
    assert [
        (io.name, io.shape, io.type, io.size, io.scale, io.zero_point) for io in info.input_info + info.output_info
    ] == [
        ("in0", (1, 10, 11, 1), IoType.INT8, 110, 0.25, 0),
        ("out0", (2,), IoType.UINT8, 2, 0.5, 0),
    ]


def test_type_codes_are_those_of_the_api(device):
    names = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16", "float32"]
    binary = marvell_binary(inputs=[("float32", name, 1.0, (1, 1, 1, 1)) for name in names])
    assert [io.type for io in device.model_info_get(device.model_load(binary)).input_info] == [*range(1, 9), 10, 11]
    assert (IoType.UNKNOWN, IoType.FP8, IoType.BFLOAT16) == (0, 9, 12)


def test_a_lone_mrvl_layer_is_split_if_the_executor_has_work_to_do(device):
    compiled = hybrid.compile(support.source("(float[1,16] x) => (float[1,16] x, float[1,16] y) { y = Gemm(x, w, b) }"))
    inputs = random_inputs(compiled)
    assert bits(infer(device, running(device, compiled), inputs)) == bits(expected(compiled, inputs))


@pytest.mark.parametrize("kind", ["dense", "mixed", "host"])
def test_life_cycle_of_a_model(device, kind):
    model_id = device.model_load(model(kind))
    assert (device.model_stop(model_id), set(dumped(device, "state"))) == (1, {"loaded"})
    assert set(pagemasks(device)) == {"0" * 16}
    assert (device.model_start(model_id), device.model_start(model_id)) == (0, 1)
    assert set(dumped(device, "state")) == {"started"}
    assert (device.model_stop(model_id), device.model_stop(model_id)) == (0, 1)
    assert set(pagemasks(device)) == {"0" * 16}
    device.model_unload(model_id)
    assert list(xstats(device).values()) == [1, 1, 1, 1]


@pytest.mark.parametrize("bare", [True, False])
def test_new_weights_are_used_from_the_next_start(device, bare):
    old, new = model("dense"), hybrid.compile(support.source("dense", seed=1))
    spare = device.model_load(marvell_binary())
    model_id = running(device, mldev.export_layer(old) if bare else archive("dense"))
    device.model_unload(spare)
    inputs, weights = random_inputs(old), mldev.export_weights(new)
    assert bits(infer(device, model_id, inputs)) == bits(expected(old, inputs)) != bits(expected(new, inputs))
    with fails(EBUSY):
        device.model_params_update(model_id, weights)
    device.model_stop(model_id)
    with fails(EINVAL):
        device.model_params_update(model_id, weights[:-1])
    info = device.model_info_get(model_id)
    device.model_params_update(model_id, np.frombuffer(weights, np.uint8))
    device.model_start(model_id)
    assert bits(infer(device, model_id, inputs)) == bits(expected(new, inputs))
    assert (device.model_info_get(model_id), info.wb_size, dumped(device, "index")) == (info, len(weights), ["1"])


@pytest.mark.parametrize("kind", ["mixed", "host"])
def test_split_models_have_no_weights_to_update(device, kind):
    with fails(ENOTSUP):
        device.model_params_update(device.model_load(model(kind)), b"")


def test_one_layer_of_several_can_be_exported_and_run(device):
    with fails(EINVAL, "must be one of"):
        mldev.export_layer(model("mixed"))
    layer = model("mixed").layers[0]
    model_id = running(device, mldev.export_layer(model("mixed"), layer.name))
    info = device.model_info_get(model_id)
    assert (info.name, info.type, info.subtype) == (layer.name, ModelType.GLOW, ModelSubtype.GLOW_MRVL)
    inputs = random_inputs(model("dense"))  # The same Gemm.
    assert bits(infer(device, model_id, inputs)) == bits(expected(model("dense"), inputs))


def test_closed_code_starts_but_its_ops_fail_with_the_reason(device):
    op = support.run_one(device, running(device, marvell_binary()))
    errcode, message = device.op_error_get(op)
    assert (
        errcode == 0x71 and message.startswith("FW_NON_FATAL : COMMAND NOT SUPPORTED : ") and "closed code" in message
    )


def test_an_archive_with_neither_binaries_nor_descriptions_is_refused(device, shared):
    with fails(EINVAL, "mrvl_main"):
        device.model_load(shared / "archives/mrvl_opaque.tar")


def test_closed_code_in_an_archive_that_does_not_describe_it_is_loaded_too(device):
    files, ours = members(archive("dense")), mldev.export_layer(model("dense"))
    library = files["mod.so"].replace(base64.b64encode(ours), base64.b64encode(patched(ours, 140, "I", 128)))
    model_id = running(
        device, tar({"mod.so": library, "mod.json": files["mod.json"], "mod.params": files["mod.params"]})
    )
    info = device.model_info_get(model_id)
    assert (info.subtype, info.input_info[0].shape, info.output_info[0].shape) == (1, (1, 16, 1, 1), (16,))
    assert support.run_one(device, model_id).impl_opaque == 0x71


def test_names_are_cut_at_127_bytes(device):
    name = "n" * 200
    compiled = hybrid.compile(support.source(f"(float[1,16] {name}) => (float[1,16] y) {{ y = Gemm({name}, w, b) }}"))
    assert device.model_info_get(device.model_load(compiled)).input_info[0].name == name[:127]
