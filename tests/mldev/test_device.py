"""Drivers, device arguments and the device's life cycle."""

import dataclasses
import gc
import os
from errno import EBUSY, EEXIST, EINVAL, ENOENT, ENOMEM, ENOTSUP

import pytest

from hybrid import mldev
from hybrid.mldev import DeviceState, XstatsMode
from hybrid.mldev.model import LoadedModel
from hybrid.mldev.registry import Table
from tests.support.marvell_binaries import marvell_binary
from tests.support.mldev import dumped, fails, model, pagemasks, run_one, running, started, xstats


@pytest.mark.parametrize(
    ("driver", "args", "queue_pairs", "alignment"),
    [
        ("ml_cn10k", "", 16, 128),
        ("ml_cn10k", "hw_queue_lock=0", 1, 128),
        ("ml_cn10k", "fw_path=/no/such/file,enable_dpe_warnings=0,report_dpe_warnings=1,cache_model_data=0", 16, 128),
        ("ml_mvtvm", "", 32, 64),
        ("ml_mvtvm", "max_qps=3,cache_model_data=0", 3, 64),
        ("ml_mvtvm", "max_qps=0", 0, 64),
    ],
)
def test_limits_follow_the_driver_and_its_arguments(driver, args, queue_pairs, alignment):
    with mldev.Device(driver, args) as device:
        assert dataclasses.astuple(device.info_get()) == (driver, 16, queue_pairs, 1024, 32, 1, alignment)


@pytest.mark.parametrize(
    ("driver", "args"),
    [
        *(("ml_cn10k", args) for args in ("colour=red", "max_qps=1", "ocm_page_size=512", "ocm_alloc_mode=first")),
        *(
            ("ml_cn10k", args)
            for args in ("hw_queue_lock=2", "hw_queue_lock", "cache_model_data=yes", "fw_path=", None)
        ),
        *(("ml_mvtvm", args) for args in ("max_qps=-1", "max_qps=1.5", "ocm_page_size=1024")),
        ("ml_other", ""),
    ],
)
def test_bad_arguments_fail_creation(driver, args):
    with fails(EINVAL):
        mldev.Device(driver, args)


@pytest.mark.parametrize("page_bytes", [1024, 2048, 4096, 8192, 16384])
def test_page_size_sets_the_page_counts(page_bytes):
    with started(args=f"ocm_page_size={page_bytes}") as device:
        running(device, marvell_binary(8, 2, 3))
        assert dumped(device, "wb_pages") == [str(2 * 16384 // page_bytes)]
        assert dumped(device, "scratch_pages") == [str(3 * 16384 // page_bytes)]
        assert len(pagemasks(device)[0]) == 2**20 // page_bytes // 4


@pytest.mark.parametrize(("args", "runs"), [("", 2), ("cache_model_data=0", 0)])
def test_starting_runs_each_mrvl_layer_once_unless_told_not_to(args, runs, monkeypatch):
    warmed, warm_up = [], LoadedModel.warm_up
    monkeypatch.setattr(LoadedModel, "warm_up", lambda *given: warmed.append(warm_up(*given)))
    with started(args=args) as device:
        running(device, "mixed")
    assert len(warmed) == runs


def test_states_follow_the_calls():
    device = mldev.Device()
    seen = [device.state]
    for call in device.configure, device.configure, device.start, device.stop, device.start, device.stop, device.close:
        call()
        seen.append(device.state)
    assert [state.name[:4] for state in seen] == ["PROB", "CONF", "CONF", "STAR", "CONF", "STAR", "CONF", "CLOS"]


NEED_CONFIGURING = {
    "start": (),
    "queue_pair_setup": (0, 1),
    "model_load": (marvell_binary(),),
    "enqueue_burst": (0, []),
    "dequeue_burst": (0, 1),
    "stats_get": (),
    "stats_reset": (),
    "xstats_names_get": (XstatsMode.DEVICE,),
    "xstats_get": (XstatsMode.DEVICE,),
    "xstats_reset": (XstatsMode.DEVICE,),
    "xstats_by_name_get": ("nb_models_loaded",),
}
NEED_A_MODEL = {
    **dict.fromkeys(("model_unload", "model_start", "model_stop", "model_info_get", "model_register", "op_alloc"), ()),
    **dict.fromkeys(("model_params_update", "io_quantize", "io_dequantize"), (bytes(8),)),
}


def test_calls_before_configure_are_invalid():
    with mldev.Device() as device:
        for name, given in (NEED_CONFIGURING | {name: (0, *rest) for name, rest in NEED_A_MODEL.items()}).items():
            with fails(EINVAL, "not configured"):
                getattr(device, name)(*given)


def test_every_call_on_a_closed_device_is_invalid():
    with started() as device:
        pass
    plain = dict.fromkeys(("info_get", "configure", "stop", "close", "selftest", "dump", "socket_id"), ())
    for name, given in (NEED_CONFIGURING | plain).items():
        with fails(EINVAL, "closed"):
            getattr(device, name)(*given)


@pytest.mark.parametrize("model_id", [0, 15, 16, -1, 70000, None, "0", 0.0])
def test_a_model_id_must_be_loaded(device, model_id):
    for name, rest in NEED_A_MODEL.items():
        with fails(EINVAL):
            getattr(device, name)(model_id, *rest)


def test_a_started_device_is_busy_before_its_arguments_are_looked_at(device):
    for call in (
        lambda: device.configure(nb_models=99),
        lambda: device.queue_pair_setup(0, 0),
        device.start,
        device.close,
    ):
        with fails(EBUSY):
            call()
    with fails(EINVAL):
        device.queue_pair_setup(2, 1)
    device.stop()
    with fails(EBUSY):
        device.stop()


@pytest.mark.parametrize("counts", [(0, 1), (17, 1), (1, 0), (1, 17), (None, 1)])
def test_configure_checks_its_counts(counts):
    with mldev.Device() as device:
        with fails(EINVAL):
            device.configure(-1, *counts)
        assert device.state == DeviceState.PROBED


@pytest.mark.parametrize("given", [(0, 0), (0, 1025), (-1, 1), (0, 1, "no function")])
def test_queue_pair_setup_checks_its_arguments(device, given):
    device.stop()
    with fails(EINVAL):
        device.queue_pair_setup(*given)


def test_configuring_again_drops_queues_models_and_counters(device):
    run_one(device, running(device, "dense"))
    device.stop()
    device.configure(0, 2, 3)
    assert (device.queue_pair_count(), device.socket_id(), device.stats_get()) == (3, 0, mldev.Stats())
    assert set(xstats(device).values()) == {0}
    assert dumped(device, "model_id") == [] and set(pagemasks(device)) == {"0" * 16}
    device.start()  # Queue pairs need not exist.
    with fails(EINVAL, "not set up"):
        device.enqueue_burst(0, [])
    running(device, "dense")
    assert dumped(device, "index") == ["0"]


def test_stopping_the_device_leaves_models_started(device):
    model_id = running(device, "dense")
    device.stop()
    assert dumped(device, "state") == ["started", "started"]
    other = running(device, "mixed")
    device.start()
    assert [run_one(device, each).status for each in (model_id, other)] == [mldev.OpStatus.SUCCESS] * 2


def test_selftest_changes_nothing_and_needs_the_accelerator(device):
    before = device.dump(), xstats(device), device.stats_get()
    device.selftest()
    assert (device.dump(), xstats(device), device.stats_get()) == before
    with mldev.Device("ml_mvtvm") as virtual, fails(ENOTSUP):
        virtual.selftest()


def test_open_devices_are_counted_and_their_ids_reused():
    gc.collect()
    before = mldev.count()
    devices = [mldev.Device() for _ in range(40)]
    assert mldev.count() == before + 40 == before + len({device.dev_id for device in devices})
    devices[3].close()
    assert not mldev.is_valid_dev(devices[3].dev_id) and mldev.is_valid_dev(devices[4].dev_id)
    assert mldev.Device().dev_id == devices[3].dev_id


def test_the_table_is_sized_once():
    table, devices = Table(), [Table(), Table()]
    for size in 0, 32768:
        with fails(EINVAL):
            table.init(size)
    table.init(1)
    with fails(EBUSY):
        table.init(1)
    table.attach(devices[0])
    with fails(ENOMEM):
        table.attach(devices[1])
    with mldev.Device(), fails(EBUSY):
        mldev.init(64)


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_worker_threads_end_with_their_device(ending):
    model("dense")
    gc.collect()
    before = set(os.listdir("/proc/self/task"))
    device = started(queue_pairs=2)
    model_id = running(device, "dense")
    for qp_id in 0, 1:
        device.enqueue_burst(qp_id, [device.op_alloc(model_id, 256) for _ in range(8)])
    workers = set(os.listdir("/proc/self/task")) - before
    assert len(workers) == 2
    if ending == "close":
        device.stop()
        device.close()
    else:
        del device
    # The kernel may list a joined thread for a moment longer.
    assert any(not workers & set(os.listdir("/proc/self/task")) for _ in range(100_000))


def test_pools_lend_zeroed_ops_and_are_found_by_name():
    pool = mldev.op_pool_create("requests", 4, 0, 8)
    assert mldev.op_pool_create("requests", 3, 0, 8) is pool
    for size, user_size in (5, 8), (4, 0):
        with fails(EEXIST):
            mldev.op_pool_create("requests", size, 0, user_size)
    ops = [pool.get(), *pool.get_bulk(2)]
    fields = {(op.status, op.model_id, op.nb_batches, op.input, bytes(op.user_ptr)) for op in ops}
    assert fields == {(mldev.OpStatus.NOT_PROCESSED, 0, 0, (), bytes(8))}
    with fails(ENOENT):
        pool.get_bulk(2)
    pool.put_bulk(ops)
    with fails(EINVAL):
        pool.put(ops[0])
    assert len(pool) == 4
    mldev.op_pool_free(pool)
    mldev.op_pool_free(fresh := mldev.op_pool_create("requests", 5))
    assert fresh is not pool
