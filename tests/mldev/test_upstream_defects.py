"""Each test is a fault that DPDK's driver or TVM's Marvell runtime has or had, and that the emulator must not have."""

import concurrent.futures
import json
import struct
from errno import EBUSY, EINVAL, ENOMEM, ENOTSUP

import numpy as np
import pytest

from hybrid import mldev
from hybrid.mldev import Fault, OpStatus, XstatsMode
from tests.support.marvell_binaries import marvell_binary, patched
from tests.support.mldev import (
    LONG_NAME,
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
    run_one,
    running,
    started,
    tar,
    xstats,
)


def test_an_outputs_scale_does_not_overwrite_the_inputs(device):
    info, [layer] = device.model_info_get(device.model_load(archive("int8"))), model("int8").layers
    reported = [(io.scale, io.zero_point) for io in info.input_info + info.output_info]
    assert reported == [(tensor.scale, tensor.zero_point) for tensor in layer.inputs + layer.outputs]
    assert reported[0] == (pytest.approx(4 / 255, rel=0.05), pytest.approx(-64, abs=4)) != reported[1]


def with_late_input(first_nodes, entries, params=None):
    """A legacy archive that returns its last input, int16[5], which comes after other nodes."""
    files, late = members(reshapes()), len(first_nodes)
    nop = json.loads(files["mod.json"])["nodes"][1] | {"inputs": [[late, 0, 0]]}
    nodes = [*first_nodes, {"op": "null", "name": "late", "inputs": []}, nop]
    entries = [*entries, ([5], "int16"), ([5], "int16")]
    counts = [int(node.get("attrs", {}).get("num_outputs", 1)) for node in nodes]
    graph = {
        "nodes": nodes,
        "arg_nodes": [i for i, node in enumerate(nodes) if node["op"] == "null"],
        "heads": [[late + 1, 0, 0]],
        "node_row_ptr": np.cumsum([0, *counts]).tolist(),
        "attrs": {
            "shape": ["list_shape", [shape for shape, _ in entries]],
            "dltype": ["list_str", [dtype for _, dtype in entries]],
            "storage_id": ["list_int", [*range(len(entries) - 1), len(entries) - 2]],
        },
    }
    return tar(files | {"mod.json": json.dumps(graph).encode(), "mod.params": params or files["mod.params"]})


def test_an_input_after_a_node_with_several_outputs_has_its_own_shape(device):
    graph = json.loads(members(archive("host"))["mod.json"])
    entries = list(zip(graph["attrs"]["shape"][1], graph["attrs"]["dltype"][1], strict=True))
    assert len(entries) > len(graph["nodes"])
    late = device.model_info_get(device.model_load(with_late_input(graph["nodes"], entries))).input_info[-1]
    assert (late.name, late.shape, late.type) == ("late", (5,), mldev.IoType.INT16)


def test_an_input_after_a_parameter_is_bound_to_the_right_buffer(device):
    tensor = struct.pack("<QQiiiBBHqQ5h", 0xDD5E40F096B4A13F, 0, 1, 0, 1, 0, 16, 1, 5, 10, *[9] * 5)
    params = struct.pack("<4Q2sQ", 0xF7E58D4F05049CB7, 0, 1, 2, b"p0", 1) + tensor
    model_id = running(device, with_late_input([{"op": "null", "name": "p0", "inputs": []}], [([5], "int16")], params))
    assert infer(device, model_id, [np.arange(5, dtype=np.int16)])[0].tolist() == [0, 1, 2, 3, 4]


def test_a_one_layer_archive_reports_what_its_layer_does(device):
    sources = archive("batched"), mldev.export_layer(model("batched"))
    infos = [device.model_info_get(device.model_load(source)) for source in sources]
    wb_size = struct.unpack_from("<I", sources[1], 1228)[0]
    assert {(info.version, info.wb_size, info.min_batches) for info in infos} == {("1.0.0.0", wb_size, 4)}


def test_long_names_are_kept_and_types_without_a_code_are_refused(device):
    assert device.model_info_get(device.model_load(archive("mixed"))).input_info[0].name == LONG_NAME
    for dtype in "uint1", "float64":
        with fails(ENOTSUP, "no type"):
            device.model_load(reshapes(dtype=dtype))


def test_a_started_tvm_model_is_counted_and_cannot_be_unloaded(device):
    model_id = running(device, archive("mixed"))
    with fails(EBUSY):
        device.model_unload(model_id)
    assert (xstats(device)["nb_models_started"], dumped(device, "state")[0]) == (1, "started")


def test_a_start_that_finds_no_memory_is_rolled_back_and_can_be_repeated(device):
    hog, model_id = running(device, marvell_binary(8, 62, 1)), device.model_load(model("mixed"))
    before = device.dump()
    with fails(ENOMEM):
        device.model_start(model_id)  # There is room for its first layer only.
    assert device.dump() == before
    device.model_stop(hog)
    assert device.model_start(model_id) == 0


def test_a_failed_load_holds_no_id_and_sections_must_lie_in_the_file(device):
    for source, code in (marvell_binary(8, 64, 1), ENOMEM), (patched(marvell_binary(), 580, "I", 2**31), EINVAL):
        with fails(code):
            device.model_load(source)
    assert (device.model_load(marvell_binary()), dumped(device, "index")) == (0, ["0"])


def test_failures_inside_a_split_op_are_reported(device):
    def broken(*_):
        raise ValueError("the sensor is unplugged")

    model_id = running(device, "mixed")
    device.fault_inject(Fault(errcode=0xA2, layer=model("mixed").layers[-1].name))
    assert device.op_error_get(run_one(device, model_id)) == (0xA2, "HW_NON_FATAL : INSSYNC TIMEOUT")
    for name in "quantize", "dequantize":
        device.model_register(model_id, **{name: broken})
        error = device.op_error_get(run_one(device, model_id))
        assert error == (0x15, "DRIVER_ERROR : UNKNOWN ERROR : the sensor is unplugged")
        device.model_register(model_id, **{name: None})
    assert run_one(device, model_id).status == OpStatus.SUCCESS


def test_callbacks_belong_to_one_model_of_one_device(device):
    inputs = random_inputs(model("mixed"))
    with started() as other:
        places = [(each, running(each, "mixed")) for each in (device, device, other)]
        device.model_register(0, quantize=lambda layer, tensors, qbuffer: qbuffer.fill(0))
        right = [bits(infer(*place, inputs)) == bits(expected(model("mixed"), inputs)) for place in places]
    assert right == [False, True, True]


@pytest.mark.parametrize("kind", ["dense", "mixed"])
def test_concurrent_ops_on_one_model_do_not_disturb_each_other(device, kind):
    model_id = running(device, kind)

    def all_right(qp_id):
        inputs = random_inputs(model(kind), qp_id)
        wanted = bits(expected(model(kind), inputs))
        return all(bits(infer(device, model_id, inputs, qp_id)) == wanted for _ in range(300))

    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert list(pool.map(all_right, (0, 1))) == [True, True]


def test_freed_pages_leave_no_trace(device):
    for model_id in [running(device, marvell_binary(8, 10, 4)) for _ in range(3)]:
        device.model_stop(model_id)
    running(device, marvell_binary(8, 1, 50))
    assert (dumped(device, "tilemask"), dumped(device, "ocm_wb_start")) == (["0xff"], ["0x0"])


def test_a_tie_between_groups_does_not_overlap_live_weights():
    with started(args="ocm_alloc_mode=largest") as device:
        for demand in (4, 10, 4), (4, 4, 10), (4, 2, 4):
            running(device, marvell_binary(*demand))
        assert (dumped(device, "tilemask")[2], dumped(device, "ocm_wb_start")[2]) == ("0x0f", hex(10 * 16384))


def test_scratch_never_covers_the_weights_on_another_tile(device):
    ids = [running(device, marvell_binary(*demand)) for demand in ((4, 10, 30), (4, 25, 4), (4, 25, 4))]
    device.model_stop(ids[1])
    before = pagemasks(device)
    with fails(ENOMEM):
        running(device, marvell_binary(8, 1, 16))
    assert pagemasks(device) == before


@pytest.mark.parametrize("kind", ["mixed", "host"])
def test_reset_reaches_every_statistic_and_names_go_with_their_model(device, kind):
    model_id = running(device, kind)
    run_one(device, model_id)
    names = xstats(device, model_id)
    assert names and all(names.values())
    device.xstats_reset(XstatsMode.MODEL, model_id)
    assert not any(xstats(device, model_id).values())
    device.model_stop(model_id)
    device.model_unload(model_id)
    with fails(EINVAL):
        device.xstats_by_name_get(next(iter(names)))


def test_stop_flushes_each_queued_op_once():
    flushed = []
    with started(queue_pairs=2, cb=lambda *given: flushed.append(given)) as device:
        model_id = running(device, "dense")
        ops = [device.op_alloc(model_id) for _ in range(3)]
        device.fault_inject(Fault(stall_s=4, skip=2))
        device.enqueue_burst(1, ops)
        device.dequeue_burst(1, 1, wait_s=30)
        device.stop()
        device.start()
        assert device.model_stop(model_id) == 0
    assert flushed == [(device.dev_id, 1, op) for op in ops[1:]]


def test_stats_need_no_queue_pair_and_a_refused_setup_keeps_the_old_one(device):
    op = device.op_alloc(running(device, "dense"))
    device.enqueue_burst(0, [op])
    device.stop()
    with fails(EINVAL):
        device.queue_pair_setup(0, 2000)
    assert device.dequeue_burst(0, 1) == [op]
    device.configure(nb_queue_pairs=4)
    device.stats_reset()
    assert device.stats_get() == mldev.Stats(0, 0, 0, 0)


def test_firmware_errors_have_their_subcode_text(device):
    device.fault_inject(Fault(errcode=0x41))
    assert device.op_error_get(run_one(device, running(device, "dense"))).message == "FW_NON_FATAL : INVALID TILEMASK"


def test_the_dump_describes_llvm_layers_glow_layers_and_wide_integers(device):
    running(device, "mixed")
    device.model_load(marvell_binary(name="net", inputs=[("float32", "uint64", 1.0, (1, 1, 1, 1))]))
    assert (dumped(device, "layer_id"), dumped(device, "state")[2], set(dumped(device, "batch_size"))) == (
        ["1"],
        "started",
        {"1"},
    )
    assert all(text in device.dump() for text in ("gain       float32  \n", "(Layer ID: 0, Name: net)", " uint64  \n"))


def test_an_mrvl_layer_on_the_virtual_device_is_not_supported():
    with started("ml_mvtvm") as device, fails(ENOTSUP):
        device.model_load(archive("mixed"))


def test_a_one_layer_archive_is_packed_and_counts_only_its_own_ops(device):
    first, second = running(device, archive("mixed")), running(device, archive("dense"))
    assert device.model_info_get(second).io_layout == mldev.IoLayout.PACKED
    assert not any(xstats(device, second).values())  # The warm-up run is left out.
    run_one(device, second)
    assert all(xstats(device, second).values()) and not any(xstats(device, first).values())


def test_the_zero_point_is_added_once_to_every_element():
    for count in range(1, 20):
        values = np.full(count, -40_000, np.float32)
        assert set(mldev.io_float32_to_int32(values, 1, 5)) == set(mldev.io_float32_to_int64(values, 1, 5)) == {-39_995}
        assert set(mldev.io_float32_to_uint16(-values, 1, 5)) == {40_005}


def test_large_values_saturate_at_the_maximum():
    for dtype in "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64":
        assert getattr(mldev, f"io_float32_to_{dtype}")([3e30, np.inf]).tolist() == [np.iinfo(dtype).max] * 2
