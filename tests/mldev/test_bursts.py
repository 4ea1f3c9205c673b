"""Queue pairs: order, capacity, refusals and error codes."""

import concurrent.futures
import gc
import multiprocessing
import time
import weakref
from errno import EINVAL

import numpy as np
import pytest

from hybrid import mldev
from hybrid.mldev import Fault, OpStatus, Stats
from tests.support.mldev import fails, finish, model, random_inputs, run_one, running, started


@pytest.mark.parametrize(("nb_desc", "holds"), [(1, 1), (5, 5), (1023, 1023), (1024, 1023)])
def test_a_queue_takes_the_prefix_that_fits_and_an_op_keeps_its_place(nb_desc, holds):
    with started(nb_desc=nb_desc) as device:
        model_id = running(device, "dense")
        ops = [device.op_alloc(model_id) for _ in range(holds + 2)]
        assert device.enqueue_burst(0, ops) == holds
        device.stop()  # All are finished now, but not dequeued.
        device.start()
        assert device.enqueue_burst(0, ops[holds:]) == 0
        assert device.dequeue_burst(0, 1) == ops[:1]
        assert device.enqueue_burst(0, ops[holds:]) == 1
        assert device.dequeue_burst(0, 2000, wait_s=30) == ops[1:-1]
        assert device.stats_get() == Stats(holds + 1, holds + 1, 0, 0)


def test_ops_of_different_models_come_back_in_order_with_their_user_data(device):
    ids = [running(device, kind) for kind in ("dense", "mixed", "host", "int8")]
    ops = [device.op_alloc(ids[i % 4], user_ptr=i) for i in range(20)]
    assert device.enqueue_burst(0, ops) == 20
    assert {op.status for op in ops} == {OpStatus.NOT_PROCESSED}
    assert device.dequeue_burst(1, 20) == device.dequeue_burst(0, 0) == []
    assert [(op.user_u64, op.status) for op in device.dequeue_burst(0, 20, wait_s=30)] == [(i, 0) for i in range(20)]
    assert device.op_error_get(ops[0]) == (0, "NO_ERROR")


def test_dequeue_stops_at_the_first_unfinished_op_and_other_queues_go_on(device):
    model_id = running(device, "dense")
    ops = [device.op_alloc(model_id) for _ in range(4)]
    device.fault_inject(Fault(stall_s=4, skip=1))
    device.enqueue_burst(0, ops[:3])
    finish(device, ops[3:], 1)
    device.stop()
    assert device.dequeue_burst(0, 3) == ops[:1]
    assert [device.dequeue_burst(0, 3) for _ in range(50)] == [[]] * 50


def test_a_packed_op_runs_with_no_further_call_and_a_split_op_inside_enqueue(device):
    packed, split = (device.op_alloc(running(device, kind)) for kind in ("dense", "mixed"))
    device.enqueue_burst(0, [packed, split])
    assert split.output[0].array.any()
    deadline = time.monotonic() + 30
    while not packed.output[0].array.any():
        assert time.monotonic() < deadline


def test_a_device_that_is_not_started_accepts_nothing(device):
    op = device.op_alloc(running(device, "dense"))
    device.stop()
    assert (device.enqueue_burst(0, [op]), device.stats_get()) == (0, Stats())


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("kind", "field", "value", "cause"),
    [
        ("dense", "model_id", 7, "No model"),
        ("dense", "model_id", [], "No model"),
        ("dense", "input", [], "1 segment"),
        ("dense", "output", [mldev.aligned_buffer(32)] * 2, "1 segment"),
        ("dense", "input", mldev.aligned_buffer(31), "32 bytes"),
        ("dense", "nb_batches", 2, "64 bytes"),
        ("dense", "output", mldev.aligned_buffer(96)[64:], "aligned to 128"),
        ("dense", "output", read_only(mldev.aligned_buffer(32)), "read-only"),
        ("dense", "input", mldev.aligned_buffer(64).view(np.float32), "float16 or bytes"),
        ("mixed", "input", mldev.aligned_buffer(256), "2 segment"),
        ("mixed", "input", [mldev.aligned_buffer(64), mldev.aligned_buffer(3)], "Segment 1"),
        ("mixed", "output", [mldev.aligned_buffer(64)] * 2, "overlaps"),
    ],
)
def test_a_wrong_op_ends_the_burst_even_if_it_was_right_before(device, kind, field, value, cause):
    model_id = running(device, kind)
    ops = finish(device, [device.op_alloc(model_id) for _ in range(3)])
    setattr(ops[1], field, value)
    assert device.enqueue_burst(0, ops) == 1
    assert cause in ops[1].cause
    assert device.stats_get() == Stats(4, 3, 1, 0)


def test_an_op_is_checked_again_when_its_id_names_another_model(device):
    op = run_one(device, running(device, "int8"))
    device.model_stop(0)
    device.model_unload(0)
    assert running(device, "batched") == op.model_id
    op.nb_batches = 4
    assert device.enqueue_burst(0, [op]) == 0


def test_segments_are_aligned_to_the_drivers_own_size():
    with started("ml_mvtvm") as device:
        op = device.op_alloc(running(device, "host"))
        op.input = [mldev.aligned_buffer(128)[64:], op.input[1]]
        finish(device, [op])
        op.input = [mldev.aligned_buffer(128)[32:], op.input[1]]
        assert device.enqueue_burst(0, [op]) == 0


def test_a_segment_has_the_fields_of_c():
    array = np.zeros(3, np.int16)
    segment = mldev.BuffSeg(array)
    assert (segment.addr, segment.iova_addr, segment.length, segment.next) == (*[array.ctypes.data] * 2, 6, None)
    with pytest.raises(AttributeError):
        segment.length = 1000


def test_arguments_of_bursts_are_checked(device):
    for call, given in (
        (device.enqueue_burst, (2, [])),
        (device.enqueue_burst, (0, None)),
        (device.enqueue_burst, (0, [3])),
        (device.dequeue_burst, (None, 1)),
        (device.dequeue_burst, (0, -1)),
        (device.op_error_get, (None,)),
        (device.op_alloc, (running(device, "batched"), 6)),
    ):
        with fails(EINVAL):
            call(*given)


@pytest.mark.parametrize("kind", ["dense", "mixed", "host"])
def test_an_op_for_a_model_that_is_not_started_fails(device, kind):
    op = run_one(device, device.model_load(model(kind)))
    assert (op.status, device.op_error_get(op)) == (OpStatus.ERROR, (0x61, "FW_NON_FATAL : RUN MODEL ID NOT FOUND"))
    device.model_start(0)
    assert (finish(device, [op])[0].status, op.impl_opaque) == (OpStatus.SUCCESS, 0)


@pytest.mark.parametrize(
    ("kind", "nb_batches"), [("dense", 0), ("dense", 257), ("batched", 6), ("batched", 68), ("mixed", 2)]
)
def test_so_does_one_with_a_wrong_number_of_batches(device, kind, nb_batches):
    op = device.op_alloc(running(device, kind))
    op.nb_batches = nb_batches
    assert device.op_error_get(finish(device, [op])[0]) == (0x91, "FW_NON_FATAL : INVALID BATCHES")


def test_a_queued_op_keeps_its_buffers_alive_and_a_dequeued_one_does_not(device):
    op = device.op_alloc(running(device, "dense"))
    output = weakref.ref(op.output[0].array)
    device.enqueue_burst(0, [op])
    op.output = []
    gc.collect()
    assert output() is not None
    device.dequeue_burst(0, 1, wait_s=30)
    assert output() is None


def test_each_queue_pair_may_have_an_enqueuing_and_a_dequeuing_thread(device):
    model_id, count = running(device, "dense"), 3000
    inputs = [random_inputs(model("dense"), seed)[0] for seed in range(7)]
    results = [model("dense")(x).astype(np.float16) for x in inputs]
    segments = [device.io_quantize(model_id, x) for x in inputs]

    def send(qp_id):
        for number in range(count):
            op = mldev.Op(model_id, 1, segments[number % 7], mldev.aligned_buffer(32), number)
            while not device.enqueue_burst(qp_id, [op]):
                time.sleep(0.0001)

    def receive(qp_id):
        ops = []
        while len(ops) < count:
            ops += device.dequeue_burst(qp_id, 16) or time.sleep(0.0001) or []
        return [(op.user_ptr, op.output[0].array.tobytes()) for op in ops]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        tasks = [pool.submit(side, qp_id) for side in (receive, send) for qp_id in (0, 1)]
    assert tasks[0].result() == tasks[1].result() == [(n, results[n % 7].tobytes()) for n in range(count)]
    assert device.stats_get() == Stats(2 * count, 2 * count, 0, 0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_finishes_the_queued_ops_and_runs_more(device):
    model_id = running(device, "dense")
    ops = [device.op_alloc(model_id, 256) for _ in range(60)]

    def in_child():
        assert device.dequeue_burst(0, 60, wait_s=30) == ops
        assert {op.status for op in finish(device, ops)} == {OpStatus.SUCCESS}
        device.stop()
        device.close()

    device.enqueue_burst(0, ops)
    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
