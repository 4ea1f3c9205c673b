"""Injected faults, time-outs and the texts of error codes."""

import concurrent.futures
import math
import time
from errno import EBUSY, EINVAL, EPERM, ETIME

import pytest

from hybrid import mldev
from hybrid.mldev import Fault, OpStatus, Stats
from tests.support.mldev import dumped, fails, finish, model, pagemasks, run_one, running, started, xstats

FIRMWARE = """NO ERROR, UNLOAD MODEL ID NOT FOUND, LOAD LUT OVERFLOW, MODEL ID IN USE, INVALID TILEMASK,
RUN LUT OVERFLOW, RUN MODEL ID NOT FOUND, COMMAND NOT SUPPORTED, DDR ADDRESS OUT OF RANGE, INVALID BATCHES,
INSSYNC TIMEOUT, UNKNOWN ERROR"""
MESSAGES = {
    **{2 | i << 4: f"HW_NON_FATAL : {text.strip()}" for i, text in enumerate(FIRMWARE.split(","))},
    0x03: "HW_FATAL",
    0x14: "HW_WARNING",
    0x05: "DRIVER_ERROR : NO ERROR",
    0x15: "DRIVER_ERROR : UNKNOWN ERROR",
    0x25: "DRIVER_ERROR : FW EXCEPTION",
    0x35: "DRIVER_ERROR : UNKNOWN FIRMWARE ERROR",
    0x06: "UNKNOWN_ERROR",
}


@pytest.fixture
def hasty():
    """A device whose jobs time out after 20 ms."""
    with started(timeout_s=0.02, nb_desc=1024) as device:
        yield device


@pytest.mark.parametrize("kind", ["dense", "mixed", "host"])
def test_an_op_fails_with_the_chosen_code_and_its_text(device, kind):
    model_id = running(device, kind)
    for errcode, message in MESSAGES.items():
        device.fault_inject(Fault(errcode=errcode))
        op = run_one(device, model_id)
        assert (op.status, op.impl_opaque, device.op_error_get(op)) == (OpStatus.ERROR, errcode, (errcode, message))
    assert device.stats_get() == Stats(len(MESSAGES), 0, 0, len(MESSAGES))
    assert set(xstats(device, model_id).values()) == {0}
    assert run_one(device, model_id).status == OpStatus.SUCCESS


def test_a_fault_picks_its_jobs_by_model_and_number(device):
    ids = running(device, "dense"), running(device, "int8")
    device.fault_inject(Fault(errcode=3, model_id=ids[1], skip=1, count=2))
    ops = finish(device, [device.op_alloc(ids[i % 2]) for i in range(10)])
    assert [op.impl_opaque for op in ops] == [0, 0, 0, 3, 0, 3, 0, 0, 0, 0]
    device.fault_inject(Fault(errcode=3))
    device.fault_clear()
    assert run_one(device, ids[0]).status == OpStatus.SUCCESS


@pytest.mark.parametrize(
    "fields", [{}, {"job": "load", "errcode": 1}, {"errcode": -1}, {"stall_s": math.nan}, {"errcode": 1, "count": 0}]
)
def test_a_fault_must_make_sense(fields):
    with fails(EINVAL):
        Fault(**fields)


@pytest.mark.parametrize("kind", ["dense", "mixed"])
@pytest.mark.parametrize(("errcode", "reported"), [(0, 0x15), (0x25, 0x25)])
def test_a_stalled_op_times_out(hasty, kind, errcode, reported):
    model_id = running(hasty, kind)
    hasty.fault_inject(Fault(stall_s=math.inf, errcode=errcode))
    start = time.monotonic()
    assert run_one(hasty, model_id).impl_opaque == reported
    assert time.monotonic() - start >= 0.02


def test_a_short_stall_only_delays_an_op(device):
    model_id = running(device, "dense")
    device.fault_inject(Fault(stall_s=0.02))
    start = time.monotonic()
    op = run_one(device, model_id)
    assert (op.status, time.monotonic() - start >= 0.02, op.output[0].array.any()) == (OpStatus.SUCCESS, True, True)


def test_ops_that_the_worker_has_not_reached_time_out_and_are_not_run():
    with started(timeout_s=1e-6, nb_desc=1024) as device:
        model_id = running(device, "dense")
        busy, last = device.op_alloc(model_id, 256), device.op_alloc(model_id)
        for _ in range(50):  # The worker wins now and then, if this thread loses its core.
            last.output[0].array[:] = 0
            device.enqueue_burst(0, [busy] * 1000 + [last])
            assert len(device.dequeue_burst(0, 1001)) == 1001
            device.stop()
            device.start()
            if not last.output[0].array.any():
                break
        assert (last.impl_opaque, last.output[0].array.any()) == (0x15, False)


def test_ops_that_timed_out_leave_the_whole_queue_free():
    with started(timeout_s=1e-6, nb_desc=1024) as device:
        busy = device.op_alloc(running(device, "dense"), 256)
        for _ in range(5):
            assert device.enqueue_burst(0, [busy] * 1000) == 1000
            assert len(device.dequeue_burst(0, 1000)) == 1000
            device.stop()
            device.start()


def test_a_model_cannot_stop_while_its_ops_are_unfinished(device):
    stalled, idle = running(device, "dense"), running(device, "int8")
    device.enqueue_burst(0, [device.op_alloc(idle)])
    device.fault_inject(Fault(stall_s=4))
    device.enqueue_burst(1, [device.op_alloc(stalled)])
    device.stop()
    with fails(EBUSY, "not finished"):
        device.model_stop(stalled)
    assert device.model_stop(idle) == 0
    device.model_unload(idle)
    assert [op.status for op in device.dequeue_burst(0, 1)] == [OpStatus.SUCCESS]


def test_nor_from_its_own_callback(device):
    model_id = running(device, "mixed")
    device.model_register(model_id, quantize=lambda *_: device.model_stop(model_id))
    assert "not finished" in device.op_error_get(run_one(device, model_id)).message


FAILURES = [({"errcode": 0x41}, EPERM), ({"stall_s": math.inf}, ETIME)]


@pytest.mark.parametrize(("effect", "code"), FAILURES)
def test_a_failed_selftest(hasty, effect, code):
    hasty.fault_inject(Fault(job="selftest", **effect))
    with fails(code):
        hasty.selftest()
    hasty.selftest()


@pytest.mark.parametrize(("effect", "code"), FAILURES)
def test_a_failed_start_job_undoes_the_whole_start(hasty, effect, code):
    model_id = hasty.model_load(model("mixed"))
    before = hasty.dump(), xstats(hasty)
    hasty.fault_inject(Fault(job="start", layer=model("mixed").layers[-1].name, **effect))
    with fails(code, model("mixed").layers[-1].name):
        hasty.model_start(model_id)
    assert (hasty.dump(), xstats(hasty)) == before
    assert hasty.model_start(model_id) == 0


def test_a_failed_start_job_is_followed_by_a_stop_job(device):
    model_id = device.model_load(model("dense"))
    device.fault_inject(Fault(job="start", errcode=0x31))
    device.fault_inject(Fault(job="stop", errcode=0x11))
    with fails(EPERM, "MODEL ID IN USE"):
        device.model_start(model_id)
    assert dumped(device, "state") == ["loaded", "unknown"]


@pytest.mark.parametrize(("effect", "code"), FAILURES)
def test_a_failed_stop_job_leaves_its_layer_unknown_until_a_stop_succeeds(hasty, effect, code):
    model_id = running(hasty, "dense")
    hasty.fault_inject(Fault(job="stop", **effect))
    with fails(code):
        hasty.model_stop(model_id)
    assert (dumped(hasty, "state"), set(pagemasks(hasty))) == (["started", "unknown"], {"0" * 16})
    assert run_one(hasty, model_id).impl_opaque == 0x61
    with fails(EPERM):
        hasty.model_params_update(model_id, mldev.export_weights(model("dense")))
    assert (hasty.model_stop(model_id), dumped(hasty, "state")) == (0, ["loaded", "loaded"])


def test_a_model_is_busy_while_its_start_job_is_active(device, monkeypatch):
    model_id = device.model_load(model("dense"))
    device.fault_inject(Fault(job="start", stall_s=1))

    def meanwhile():
        assert dumped(device, "state") == ["loaded", "job_active"]
        for call in device.model_start, device.model_stop, device.model_unload:
            with fails(EBUSY):
                call(model_id)
        return running(device, "int8")

    others = []
    with concurrent.futures.ThreadPoolExecutor() as pool:
        monkeypatch.setattr(time, "sleep", lambda _: others.append(pool.submit(meanwhile).result(30)))
        assert (device.model_start(model_id), others) == (0, [1])


def test_jobs_time_out_after_five_seconds(device, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    for stall_s in 4.99, 60:
        device.fault_inject(Fault(job="selftest", stall_s=stall_s, skip=stall_s == 60))
    device.selftest()
    with fails(ETIME):
        device.selftest()
    assert waits == [4.99, 5]
