"""Jobs that a native thread does in order, without the GIL."""

import collections
import ctypes
import functools
import os
import struct
import types
import weakref

from tvm_ext.codegen import job_ring
from tvm_ext.codegen.job_ring import CAPACITY, Job, Ring
from tvm_ext.errors import Error
from tvm_ext.native.core import load_native

_JOB_BYTES = ctypes.sizeof(Job)
_RESULT_OFFSET = Job.status.offset  # type: ignore[attr-defined]
_write_job = struct.Struct("7q").pack_into
_read_result = struct.Struct("3q").unpack_from
_LONGEST_WAIT_NS = 50_000_000
"""Python handles Ctrl-C only between waits."""


@functools.cache
def _native() -> types.SimpleNamespace:
    """Calls that never block keep the GIL: getting it back from another thread would cost more than they do."""
    library, word = load_native(job_ring), ctypes.c_int64
    prototypes = {
        "initialize": ctypes.PYFUNCTYPE(None, word),
        "start": ctypes.PYFUNCTYPE(word, word),
        "publish": ctypes.PYFUNCTYPE(None, word, word),
        "completed": ctypes.PYFUNCTYPE(word, word),
        "stop": ctypes.CFUNCTYPE(None, word),
        "wait": ctypes.CFUNCTYPE(None, word, word, word),
        "give_way": ctypes.CFUNCTYPE(None, word),
    }
    return types.SimpleNamespace(**{name: prototype(library.address(name)) for name, prototype in prototypes.items()})


class JobQueue:
    """One thread may add jobs while another collects them. A job's ticket is its number, from 0."""

    def __init__(self) -> None:
        self.next_ticket = 0
        self._released = 0
        self._native = _native()
        self._jobs = (Job * CAPACITY)()
        self._ring = Ring(ctypes.addressof(self._jobs))
        self._address = ctypes.addressof(self._ring)
        self._native.initialize(self._address)
        self._held: collections.deque[object] = collections.deque()
        self.close = weakref.finalize(self, _stop, self._ring, self._jobs, self._held)
        """End the worker, after the job that it is doing."""
        _QUEUES.add(self)

    def room(self) -> int:
        return CAPACITY - len(self._held)

    def add(self, function: int, context: int, places: tuple[int, ...], keep: object) -> int:
        """Returns the ticket. `places` are a `Job`'s fields `input` to `records`; `keep` lives until its release."""
        ticket, (source, target, source_stride, target_stride, records) = self.next_ticket, places
        self._held.append(keep)
        offset = ticket % CAPACITY * _JOB_BYTES
        _write_job(self._jobs, offset, function, context, source, target, source_stride, target_stride, records)
        self.next_ticket = ticket + 1
        return ticket

    def publish(self) -> None:
        """Hand the worker the jobs that were added. It is started by the first."""
        if self.next_ticket > self._ring.published:
            if not self._ring.thread:
                self._start()
            self._native.publish(self._address, self.next_ticket)

    def completed(self) -> int:
        """The jobs with a ticket below this are done."""
        return self._native.completed(self._address)

    def result(self, ticket: int) -> tuple[int, int, int]:
        """A completed job's `status`, `call_ns` and `other_ns`."""
        return _read_result(self._jobs, ticket % CAPACITY * _JOB_BYTES + _RESULT_OFFSET)

    def release(self, count: int) -> None:
        """Let go of the places and memory of the first `count` jobs, which must be completed."""
        fresh, self._released = count - self._released, count
        for _ in range(fresh):
            self._held.popleft()

    def cancel(self, ticket: int) -> None:
        self._jobs[ticket % CAPACITY].records = 0

    def wait(self, count: int, limit_ns: float) -> None:
        """Sleep until `count` jobs are completed, for a limited time. It may return sooner."""
        self._native.wait(self._address, count, int(max(0, min(limit_ns, _LONGEST_WAIT_NS))))

    def give_way(self) -> None:
        """Call this after a poll that found nothing, so that polling does not starve the workers."""
        self._native.give_way(self._address)

    def drain(self) -> None:
        while self.completed() < self._ring.published and self._ring.thread:
            self.wait(self._ring.published, _LONGEST_WAIT_NS)

    def _start(self) -> None:
        if not self._native.start(self._address):
            raise Error("The system has no thread to spare for a queue's worker.")

    def _forget_worker(self) -> None:
        """The child of a fork has no worker. A new one does the interrupted job again."""
        had_worker = self._ring.thread
        self._native.initialize(self._address)
        if had_worker and self.completed() < self._ring.published:
            self._start()


def _stop(ring: Ring, jobs: object, held: collections.deque[object]) -> None:
    """Its arguments are all the memory that the worker may touch, which thus outlives it."""
    _native().stop(ctypes.addressof(ring))
    held.clear()


def _after_fork() -> None:
    for queue in _QUEUES:
        queue._forget_worker()


_QUEUES: weakref.WeakSet[JobQueue] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork)
