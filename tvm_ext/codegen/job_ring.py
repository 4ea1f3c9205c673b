"""A ring of jobs, and the thread that does them in order. It is written in the language of the native core.

Jobs are numbered from 0 without end, and job n lies in place n % CAPACITY. Either side spins briefly for the other,
since waking a thread costs as much as many small jobs, and then sleeps.
"""

# mypy: disable-error-code="empty-body"

import ctypes
import time
from typing import Annotated

from tvm_ext.codegen.core.language import (
    Int32,
    Record,
    Words,
    address_of,
    atomic_load,
    call,
    exchange,
    external,
    local,
    record,
    replace_if,
)
from tvm_ext.codegen.core.libc import clock_gettime, now_ns, sched_yield, sem_init, sem_post, sem_wait, start_thread

CAPACITY = 1024
_SECOND_NS = 1_000_000_000
_SPIN_NS = 50_000
_NAP_NS = 100_000
_TIGHT_LOOP_NS = 10_000
"""A poll that follows the last one this closely shows that the caller has nothing else to do."""

_Line = Annotated[int, ctypes.c_int64 * 8]
"""Room for a semaphore, which also keeps its neighbours on different cache lines."""


# fmt: off
@external
def sem_timedwait(semaphore: int, deadline: Words) -> Int32: ...
@external
def pthread_join(thread: int, result: int) -> Int32: ...
# fmt: on


@record
class Job(Record):
    """`int32 function(context, input, output)` for each of `records` records, and what came of it."""

    function: int
    context: int
    input: int
    output: int
    input_stride: int
    output_stride: int
    records: int
    """Setting it to 0 cancels what has not begun."""

    status: int
    call_ns: int
    other_ns: int


@record
class Ring(Record):
    jobs: int
    thread: int
    published: int
    closing: int
    worker_asleep: int
    worker_semaphore: _Line

    completed: int
    awaited: int
    """The count of completed jobs at which to wake the waiter, or 0."""
    waiter_semaphore: _Line

    polling_since_ns: int
    last_poll_ns: int


def initialize(ring: Ring) -> None:
    """For a new ring, and for one in the child of a fork, where no thread works or waits on it."""
    ring.thread, ring.worker_asleep, ring.awaited = 0, 0, 0
    sem_init(address_of(ring.worker_semaphore), 0, 0)
    sem_init(address_of(ring.waiter_semaphore), 0, 0)


def start(ring: Ring) -> int:
    """Start the worker. Returns 0 if the system has no thread to spare."""
    ring.thread = start_thread(address_of(_serve), address_of(ring))
    return ring.thread


def stop(ring: Ring) -> None:
    """End the worker after the job that it is doing."""
    if thread := exchange(address_of(ring.thread), 0):
        exchange(address_of(ring.closing), 1)
        _wake_worker(ring)
        pthread_join(thread, 0)


def publish(ring: Ring, count: int) -> None:
    """Let the worker go on until it has done `count` jobs."""
    exchange(address_of(ring.published), count)
    _wake_worker(ring)


def completed(ring: Ring) -> int:
    return atomic_load(address_of(ring.completed))


def wait(ring: Ring, count: int, limit_ns: int) -> None:
    """Return when `count` jobs are completed or the time is up, and now and then sooner."""
    start_ns = now_ns()
    while completed(ring) < count and now_ns() - start_ns < min(limit_ns, _SPIN_NS):
        sched_yield()
    if completed(ring) < count and limit_ns > _SPIN_NS:
        _sleep(ring, count, limit_ns - _SPIN_NS)


def give_way(ring: Ring) -> None:
    """After a poll that found nothing. A caller that polls on and on naps, or it would take a worker's core."""
    time_ns = now_ns()
    if time_ns - ring.last_poll_ns > _TIGHT_LOOP_NS:
        ring.polling_since_ns = time_ns
    if time_ns - ring.polling_since_ns > _SPIN_NS:
        _sleep(ring, max(ring.published, completed(ring) + 1), _NAP_NS)
    else:
        sched_yield()
    ring.last_poll_ns = now_ns()


def _sleep(ring: Ring, count: int, limit_ns: int) -> None:
    deadline = local(Words, 2)
    clock_gettime(time.CLOCK_REALTIME, deadline)
    deadline[0] += (deadline[1] + limit_ns) // _SECOND_NS
    deadline[1] = (deadline[1] + limit_ns) % _SECOND_NS
    exchange(address_of(ring.awaited), count)
    if completed(ring) < count:
        sem_timedwait(address_of(ring.waiter_semaphore), deadline)
    exchange(address_of(ring.awaited), 0)


def _wake_worker(ring: Ring) -> None:
    if exchange(address_of(ring.worker_asleep), 0):
        sem_post(address_of(ring.worker_semaphore))


def _serve(ring: Ring) -> None:
    done = ring.completed
    while _await_job(ring, done):
        _run(Job.at(ring.jobs, done % CAPACITY))
        done += 1
        exchange(address_of(ring.completed), done)
        awaited = atomic_load(address_of(ring.awaited))
        if awaited and done >= awaited and replace_if(address_of(ring.awaited), awaited, 0):
            sem_post(address_of(ring.waiter_semaphore))


def _await_job(ring: Ring, done: int) -> int:
    """Returns 0 when the ring is closing."""
    deadline_ns = 0
    while _is_idle(ring, done):
        deadline_ns = deadline_ns or now_ns() + _SPIN_NS
        if now_ns() < deadline_ns:
            sched_yield()
        else:
            exchange(address_of(ring.worker_asleep), 1)
            # If the flag has been taken back, a post is on its way and must be consumed.
            if _is_idle(ring, done) or not exchange(address_of(ring.worker_asleep), 0):
                while sem_wait(address_of(ring.worker_semaphore)):
                    pass
    return not atomic_load(address_of(ring.closing))


def _is_idle(ring: Ring, done: int) -> int:
    return atomic_load(address_of(ring.published)) == done and not atomic_load(address_of(ring.closing))


def _run(job: Job) -> None:
    begin_ns = now_ns()
    status, call_ns, index = 0, 0, 0
    while index < atomic_load(address_of(job.records)):
        source, target = job.input + index * job.input_stride, job.output + index * job.output_stride
        start_ns = now_ns()
        status |= call(job.function, job.context, source, target)
        call_ns += now_ns() - start_ns
        index += 1
    job.status, job.call_ns, job.other_ns = status, call_ns, now_ns() - begin_ns - call_ns
