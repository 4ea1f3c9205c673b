"""The threads that share a kernel's items with its caller.

Thread t always owns the t-th part of the items, so what it wrote in one call is in its cache for the next. It works
from the front of its part, then in a long job takes from the back of the others'. The caller never waits for a worker
that has not started: so one that is asleep, has no core, or was lost in a fork costs only its help. The pool serves
one caller at a time, and any other works alone.
"""

import ctypes
from typing import Annotated

from tvm_ext.codegen.core.floats import float_state, restore_float_state, swap_float_state
from tvm_ext.codegen.core.language import (
    Int32,
    Record,
    address_of,
    atomic_load,
    atomic_store,
    call,
    exchange,
    pause,
    record,
    replace_if,
    static,
)
from tvm_ext.codegen.core.libc import now_ns, sched_yield, sem_init, sem_post, sem_wait, start_thread

MOST_THREADS = 256
_MOST_ITEMS = (1 << 31) - 1
_LEAST_SHARE = 8
"""A part is taken in halves, down to this fraction of it."""
_WORTH_STEALING_NS = 10_000
"""After a shorter part, a look at another core's cache line costs more than it can save."""
_SPINS_PER_CHECK = 256
_SPIN_NS = 300_000

_IDLE, _POSTED, _RUNNING, _AWAITED, _ASLEEP = range(5)
"""A worker's states. It is awaited if it is running and the caller has gone to sleep."""


@record
class Job(Record):
    kernel: int
    operands: int
    items: int
    workspaces: int
    workspace_bytes: int
    threads: int


@record
class _Seat(Record):
    """One thread's place. All that passes between it and the caller is on the first cache line."""

    state: int
    untaken: int
    """The first item of its part that nobody has taken, and above it, in the high half, the end."""
    kernel: int
    operands: int
    workspace: int
    float_state: int
    threads: Int32
    least_items: Int32
    status: int

    semaphore: Annotated[int, ctypes.c_int64 * 8]


@record
class _Pool(Record):
    busy: int
    workers: int


_POOL = static("pool", _Pool)
_SEATS = static("pool_seats", _Seat, MOST_THREADS)


def share(job: Job) -> int:
    """Run all of a job's items, and return their status, with `OVERFLOW_RAISED` for the workers."""
    threads = min(min(job.threads, job.items), MOST_THREADS)
    if threads < 2 or job.items > _MOST_ITEMS or exchange(address_of(_POOL.busy), 1):
        return call(job.kernel, job.operands, 0, job.items, job.workspaces)
    if _POOL.workers < threads - 1:
        threads = _start_workers(threads - 1) + 1
    state = float_state()
    for number in range(threads):
        _post(_seat(number), job, threads, state, number)
    status = _work(_seat(0), 0)
    for number in range(1, threads):
        status |= _collect(_seat(number))
    atomic_store(address_of(_POOL.busy), 0)
    return status


def forget_workers() -> None:
    """For the child of a fork, which has none of its parent's other threads."""
    _POOL.busy, _POOL.workers = 0, 0


def _seat(number: int) -> _Seat:
    return _Seat.at(address_of(_SEATS), number)


def _start_workers(wanted: int) -> int:
    sem_init(address_of(_seat(0).semaphore), 0, 0)
    while _POOL.workers < wanted:
        seat = _seat(_POOL.workers + 1)
        seat.state, seat.untaken = _IDLE, 0
        sem_init(address_of(seat.semaphore), 0, 0)
        if not start_thread(address_of(_serve), _POOL.workers + 1):
            break
        _POOL.workers += 1
    return _POOL.workers


def _post(seat: _Seat, job: Job, threads: int, state: int, number: int) -> None:
    first, end = job.items * number // threads, job.items * (number + 1) // threads
    seat.kernel, seat.operands, seat.workspace = job.kernel, job.operands, job.workspaces + number * job.workspace_bytes
    seat.float_state, seat.threads, seat.status = state, threads, 0
    seat.least_items = (end - first + _LEAST_SHARE - 1) // _LEAST_SHARE
    atomic_store(address_of(seat.untaken), end << 32 | first)
    if number and exchange(address_of(seat.state), _POSTED) == _ASLEEP:
        sem_post(address_of(seat.semaphore))


def _work(seat: _Seat, number: int) -> int:
    """Do one's own part; then, if the job is a long one, what is left of the others'."""
    start_ns = now_ns()
    status = _take_all(seat, seat)
    if now_ns() - start_ns > _WORTH_STEALING_NS:
        for distance in range(1, seat.threads):
            status |= _take_all(seat, _seat((number + distance) % seat.threads))
    return status


def _take_all(taker: _Seat, owner: _Seat) -> int:
    status, untaken, is_stolen = 0, address_of(owner.untaken), address_of(taker) != address_of(owner)
    while True:
        span = atomic_load(untaken)
        first, end = span & _MOST_ITEMS, span >> 32
        if first == end:
            return status
        count = min(end - first, max((end - first + 1) >> 1, taker.least_items))
        if replace_if(untaken, span, span - (count << 32) if is_stolen else span + count):
            first = end - count if is_stolen else first
            status |= call(taker.kernel, taker.operands, first, first + count, taker.workspace)


def _collect(seat: _Seat) -> int:
    """Take over the part of a worker that has not started on it, or wait until the worker has finished."""
    state = address_of(seat.state)
    if atomic_load(state) == _POSTED and replace_if(state, _POSTED, _IDLE):
        return _take_all(_seat(0), seat)
    if not _spin_while(state, _RUNNING, False) and replace_if(state, _RUNNING, _AWAITED):
        _sleep(_seat(0))  # the worker may have lost its core, and can then move to this one
    return seat.status


def _serve(number: int) -> None:
    seat = _seat(number)
    state = address_of(seat.state)
    while True:
        if not _spin_while(state, _IDLE, True) and replace_if(state, _IDLE, _ASLEEP):
            _sleep(seat)
        if replace_if(state, _POSTED, _RUNNING):
            swap_float_state(seat.float_state)
            status = _work(seat, number)
            seat.status = status | restore_float_state(seat.float_state)
            if exchange(state, _IDLE) == _AWAITED:
                sem_post(address_of(_seat(0).semaphore))


def _spin_while(state: int, value: int, gives_way: bool) -> bool:
    """Wait briefly for a state to change, and say whether it did.

    An idle worker gives way now and then, as it may be on the caller's core. The caller does not, since a busy
    process would keep the core for milliseconds.
    """
    spins, deadline_ns = 0, 0
    while atomic_load(state) == value:
        pause()
        spins += 1
        if spins % _SPINS_PER_CHECK == 0:
            deadline_ns = deadline_ns or now_ns() + _SPIN_NS
            if now_ns() > deadline_ns:
                return False
            if gives_way:
                sched_yield()
    return True


def _sleep(seat: _Seat) -> None:
    while sem_wait(address_of(seat.semaphore)):  # interrupted by a signal
        pass
