import ctypes
import pathlib
import time

from tvm_ext.native.job_queue import JobQueue

LIBC = ctypes.CDLL(None)


def address(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def test_jobs_run_in_order_and_step_through_their_records():
    calls = []
    function = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 3)(
        lambda *given: calls.append(given) or given[0] % 4
    )
    queue = JobQueue()
    for ticket in range(2500):
        queue.add(address(function), ticket, (10, 20, 1, 2, 2), None)
        if not queue.room():
            queue.publish()
            queue.drain()
            queue.release(queue.completed())
    queue.publish()
    queue.drain()
    assert calls == [(ticket, *pair) for ticket in range(2500) for pair in ((10, 20), (11, 22))]
    assert [queue.result(ticket)[0] for ticket in range(2496, 2500)] == [0, 1, 2, 3]


def test_a_cancelled_job_is_passed_over():
    queue = JobQueue()
    for _ in range(2):
        queue.add(address(LIBC.abs), 4, (0, 0, 0, 0, 1), None)
    queue.cancel(0)
    queue.publish()
    queue.drain()
    assert [queue.result(ticket)[0] for ticket in range(2)] == [0, 4]


def test_an_idle_worker_sleeps_and_is_woken():
    tasks = pathlib.Path("/proc/self/task")
    before, queue = set(tasks.iterdir()), JobQueue()
    for count in range(1, 20):
        queue.add(address(LIBC.abs), 0, (0, 0, 0, 0, 1), None)
        queue.publish()
        queue.drain()
        assert queue.completed() == count
        [worker] = set(tasks.iterdir()) - before
        deadline = time.monotonic() + 30
        while (worker / "stat").read_text().rpartition(")")[2].split()[0] != "S":
            assert time.monotonic() < deadline
