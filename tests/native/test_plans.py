import concurrent.futures
import ctypes
import multiprocessing
import os
import pathlib
import threading
import time

import numpy as np
import pytest

from tests.support.toy_kernels import build_of, on_tensors
from tvm_ext import cpus
from tvm_ext.native import core
from tvm_ext.native.memory import address, aligned_copy
from tvm_ext.native.plans import Code, LoadedPlan, link_build
from tvm_ext.native.steps import call
from tvm_ext.plan import CONSTANTS, FIRST_TENSOR, SCRATCH, Call, Operand, Status

CPU = cpus.for_this_machine()


def loaded(*calls, inputs, outputs=1, reference=None, **options):
    build = build_of(CPU, *calls, **options)
    code = Code(link_build(build), aligned_copy(build.constants), build.plans)
    return LoadedPlan(code, build.plans[0], inputs, outputs, reference)


def twice_plus_constant(count):
    x, y, between = Operand(FIRST_TENSOR, 0), Operand(FIRST_TENSOR + 1, 0), Operand(SCRATCH, 64)
    first = Call("add", "add", (), (x, Operand(CONSTANTS, 8), between), count, parallel=True)
    second = Call("add", "add", (), (x, between, y), count, parallel=True)
    return loaded(first, second, inputs=1, constants=np.arange(-1, count).tobytes(), scratch_bytes=64 + 8 * count)


def on_two_threads(left, right, **options):
    """The status, the products, and the thread of each."""
    arrays = [np.array(left), np.array(right), np.zeros(2), np.zeros(2, np.uint64), np.zeros(1, np.int64)]
    status = loaded(on_tensors("meet", 5, items=2), inputs=2, outputs=3, **options).runner(2).run(arrays)
    return status, arrays[2].tolist(), arrays[3].tolist()


def workers():
    """The status of each thread that blocks every signal that it can."""
    texts = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/status")]
    return [text for text in texts if "SigBlk:\tfffffffe7ffbfeff" in text]


@pytest.mark.parametrize("threads", [1, 2, 3, 9])
@pytest.mark.parametrize("items", [0, 1, 2, 7, 1000])
def test_every_item_is_done_exactly_once(items, threads):
    counts = np.zeros(items + 1, np.int64)
    runner = loaded(*[on_tensors("count", 1, items)] * 50, inputs=0).runner(threads)
    assert [runner.run([counts]) for _ in range(10)] == [0] * 10
    assert counts.tolist() == [500] * items + [0]


def test_tensors_may_move_between_calls():
    runner = twice_plus_constant(5).runner(offsets=[8, 16])
    for start in (10, 20):
        x, y = np.arange(start, start + 6), np.zeros(7, np.int64)
        assert call(core.function("run_packed"), runner.address, address(x), address(y)) == 0
        assert y.tolist() == [0, 0, *(2 * x[1:] + np.arange(5))]


def test_concurrent_callers_each_get_their_own_result():
    plan = twice_plus_constant(3000)

    def is_always_right(seed):
        runner, y = plan.runner(3), np.zeros(3000, np.int64)
        inputs = np.random.default_rng(seed).integers(0, 1000, (100, 3000))
        return all(runner.run([x, y]) == 0 and (y == 2 * x + np.arange(3000)).all() for x in inputs)

    with concurrent.futures.ThreadPoolExecutor(4) as callers:
        assert all(callers.map(is_always_right, range(4)))


def test_each_thread_keeps_its_part_of_the_items():
    (_, _, first), (_, _, second) = (on_two_threads([1.0, 1], [1.0, 1]) for _ in range(2))
    assert first == second and first[0] == threading.get_ident() != first[1]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_workers_of_its_own():
    assert on_two_threads([1.0, 2], [3.0, 4])[:2] == (0, [3, 8])
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(on_two_threads([1.0, 2], [3.0, 4])[0]))
    child.start()
    child.join()
    assert child.exitcode == 0


def test_idle_workers_sleep_take_no_signals_and_are_not_pinned():
    affinity = os.sched_getaffinity(0)
    on_two_threads([1.0, 1], [1.0, 1])
    deadline = time.monotonic() + 20
    while not all("State:\tS" in status for status in workers()) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert workers() and all("State:\tS" in status for status in workers())
    assert all(os.sched_getaffinity(int(thread)) == affinity for thread in os.listdir("/proc/self/task"))


@pytest.mark.parametrize("left", [[1e300, 1.0], [1.0, 1e300]], ids=["on the caller", "on a worker"])
def test_an_overflow_is_reported_once_and_only_if_asked_for(left):
    assert on_two_threads(left, [1e300] * 2, rounds_to_half=True)[0] == Status.HALF_OVERFLOW
    assert on_two_threads(left, [1e300] * 2)[0] == 0
    assert on_two_threads([np.inf] * 2, [2.0] * 2, rounds_to_half=True)[0] == 0


def test_kernels_have_their_own_floating_point_mode_and_the_caller_keeps_its():
    libm, toward_zero = ctypes.CDLL("libm.so.6"), {"x86_64": 0xC00, "aarch64": 0xC00000}[CPU.machine]
    tiny, tenth, rounded_up = 1e-160, 0.1, 0.1 * 3
    assert on_two_threads([tiny] * 2, [tiny] * 2)[1] == [0, 0]
    assert tiny * tiny > 0
    plan, product = loaded(on_tensors("multiply", 3, items=1), inputs=2), np.zeros(1)
    libm.fesetround(toward_zero)
    try:
        plan.runner().run([np.array([tenth]), np.array([3.0]), product])
        assert tenth * 3 < rounded_up == product[0]
    finally:
        libm.fesetround(0)


def test_a_bad_index_on_any_thread_ends_the_plan():
    flags = np.array([0] * 99 + [1])
    runner = loaded(on_tensors("refuse_last", 1, 100), on_tensors("count", 1, 100), inputs=0).runner(2)
    assert runner.run([flags]) == Status.BAD_INDEX
    assert flags.sum() == 1


def test_a_reference_call_gets_its_operands_and_the_callers_mode_and_is_timed():
    seen, tiny, x = [], 1e-160, np.zeros(4, np.int64)
    by_reference = Call("", "reference", (), (Operand(FIRST_TENSOR, 8),), reference=b"graph")

    def reference(each, operands):
        seen.append((each.reference, operands, tiny * tiny > 0))
        time.sleep(0.002)

    runner = loaded(on_tensors("count", 1, 4), by_reference, inputs=0, reference=reference).runner()
    clocks_ns = runner.start_clocks()
    assert [runner.run([x]), runner.run([x])] == [0, 0]
    assert seen == [(b"graph", [address(x) + 8], True)] * 2
    assert clocks_ns[0] > 0 and clocks_ns[1] >= 4_000_000
