"""One queue pair: a FIFO of ops. PACKED ops run on its native worker, and SPLIT ops inside `enqueue`."""

import collections
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Mapping
from time import monotonic_ns

import msgspec

from hybrid.mldev import error_codes, split
from hybrid.mldev.admission import admit
from hybrid.mldev.arguments import MAX_DESC
from hybrid.mldev.faults import Faults
from hybrid.mldev.model import LoadedModel
from hybrid.mldev.op import Op
from hybrid.mldev.records import OpStatus
from tvm_ext.native.job_queue import JobQueue

FlushCallback = Callable[[int, int, Op], object]
"""Takes the device's id, the queue pair's id and an op."""

_NO_TICKET = -1
_HEAD_STARTS = frozenset({1, 8, 64})
"""After so many ops of a burst the worker is given them, so that it wakes and works while the rest are checked."""
_SUCCESS, _ERROR = OpStatus.SUCCESS, OpStatus.ERROR


class _Entry(msgspec.Struct):
    """An accepted op. It is finished once the worker is past its ticket and the time is past `ready_ns`."""

    op: Op
    model: LoadedModel
    deadline_ns: float = math.inf
    ticket: int = _NO_TICKET
    ready_ns: float = 0
    errcode: int = 0
    cause: str = ""


class QueuePair:
    def __init__(
        self, nb_desc: int, on_flush: FlushCallback | None, models: Mapping[int, LoadedModel], faults: Faults
    ) -> None:
        self._on_flush = on_flush
        self.accepting = False
        self.enqueuing = threading.RLock()
        """Held for a whole burst. Whoever stops a model or the device takes it, so that no op slips in."""
        self._dequeuing = threading.Lock()
        self._capacity = min(nb_desc, MAX_DESC - 1)
        self._models, self._faults = models, faults
        self._timeout_ns = faults.timeout_s * 1e9
        self._jobs = JobQueue()
        self._key = object()
        """Stands for this queue pair in its models."""
        self._entries: collections.deque[_Entry] = collections.deque()
        self._running: LoadedModel | None = None
        self.reset_counts()

    def counts(self) -> tuple[int, int, int, int]:
        """The fields of `Stats`."""
        return self._enqueued, self._dequeued, self._enqueue_errors, self._dequeue_errors

    def reset_counts(self) -> None:
        self._enqueued = self._dequeued = self._enqueue_errors = self._dequeue_errors = 0

    def enqueue(self, ops: Iterable[Op]) -> int:
        accepted = 0
        with self.enqueuing:
            room = self._room() if self.accepting else 0
            deadline_ns = monotonic_ns() + self._timeout_ns
            try:
                for op in itertools.islice(ops, max(0, room)):
                    if (model := admit(op, self._models)) is None:
                        self._enqueue_errors += 1
                        break
                    if model.packed and model.runnable and op._records and model.executor:
                        self._submit(op, model, deadline_ns)
                    else:
                        self._entries.append(_Entry(op, model, math.inf, _NO_TICKET, 0, *self._run_here(op, model)))
                    accepted += 1
                    if accepted in _HEAD_STARTS:
                        self._jobs.publish()
            finally:
                self._jobs.publish()
                self._enqueued += accepted
        return accepted

    def _room(self) -> int:
        free = self._capacity - len(self._entries)
        # An op that timed out keeps its job until the worker has passed it. A dequeue under way releases it too.
        if self._jobs.room() < free and self._dequeuing.acquire(blocking=False):
            try:
                self._jobs.release(self._jobs.completed())
            finally:
                self._dequeuing.release()
        return min(free, self._jobs.room())

    def _run_here(self, op: Op, model: LoadedModel) -> tuple[int, str]:
        """The error code and cause of an op that is not for the worker."""
        if not model.runnable:
            return error_codes.NOT_STARTED, ""
        if not op._records:
            return error_codes.INVALID_BATCHES, ""
        if model.executor is None:
            return error_codes.NOT_SUPPORTED, model.contents.refusal or ""
        self._jobs.publish()
        self._running = model
        try:
            return split.run(model, op, self._faults)
        finally:
            self._running = None

    def _submit(self, op: Op, model: LoadedModel, deadline_ns: float) -> None:
        ready_ns = 0.0
        if self._faults.armed and (outcome := self._faults.draw("run", model.info.model_id, model.layers[0].name)):
            ready_ns = deadline_ns - self._timeout_ns + outcome.delay_s * 1e9
            if outcome.errcode:
                self._entries.append(_Entry(op, model, errcode=outcome.errcode, ready_ns=ready_ns))
                return
        step = model.steps.get(self._key) or model.add_step(self._key)
        ticket = self._jobs.add(step.function, step.layer, op._places, (step, op._input, op._output))
        self._entries.append(_Entry(op, model, deadline_ns, ticket, ready_ns))

    def dequeue(self, limit: int, wait_s: float) -> list[Op]:
        with self._dequeuing:
            ops = self._take(limit)
            if wait_s:
                until_ns = monotonic_ns() + wait_s * 1e9
                while len(ops) < limit and self._entries and (left_ns := until_ns - monotonic_ns()) > 0:
                    self._await(limit - len(ops), left_ns)
                    ops += self._take(limit - len(ops))
            elif not ops and self._entries:
                self._jobs.give_way()
            return ops

    def _take(self, limit: int) -> list[Op]:
        entries, jobs = self._entries, self._jobs
        completed, now_ns = jobs.completed(), monotonic_ns()
        ops = []
        failures = 0
        results: dict[LoadedModel, list[tuple[int, int, int]]] = collections.defaultdict(list)
        for _ in range(min(limit, len(entries))):
            entry = entries[0]
            if entry.ticket >= completed or entry.ready_ns > now_ns:
                if now_ns < entry.deadline_ns:
                    break
                entry.errcode = error_codes.DRIVER_ERROR
                jobs.cancel(entry.ticket)
            elif entry.ticket != _NO_TICKET:
                result = jobs.result(entry.ticket)
                if result[0] & error_codes.FAILURES:
                    entry.errcode = error_codes.of_status(result[0])
                else:
                    results[entry.model].append(result)
            op = entries.popleft().op
            op.impl_opaque, op.cause = entry.errcode, entry.cause
            if entry.errcode:
                op.status = _ERROR
                failures += 1
            else:
                op.status = _SUCCESS
            ops.append(op)
        jobs.release(completed)
        for model, successes in results.items():
            _, hardware_ns, firmware_ns = zip(*successes, strict=True)
            model.mrvl_layers[0].hardware.add(*hardware_ns)
            model.mrvl_layers[0].firmware.add(*firmware_ns)
        self._dequeued += len(ops) - failures
        self._dequeue_errors += failures
        return ops

    def _await(self, count: int, limit_ns: float) -> None:
        """Sleep until the first `count` ops may be finished, or the first of all times out."""
        first, last = self._entries[0], self._entries[min(count, len(self._entries)) - 1]
        now_ns = monotonic_ns()
        if first.ready_ns > now_ns:
            self._jobs.wait(self._jobs.next_ticket + 1, min(limit_ns, first.ready_ns - now_ns))
        else:
            # Waking a little early hides both the waking and the work on the ops before.
            ticket = max(first.ticket, last.ticket if count < 8 else last.ticket - 2)
            self._jobs.wait(ticket + 1, min(limit_ns, first.deadline_ns - now_ns))

    def is_working_on(self, model: LoadedModel) -> bool:
        completed, now_ns = self._jobs.completed(), monotonic_ns()
        return model is self._running or any(
            entry.model is model and (entry.ticket >= completed or entry.ready_ns > now_ns)
            for entry in self._entries.copy()
        )

    def settle(self, dev_id: int, qp_id: int) -> None:
        """Let the running ops finish. With a flush callback, hand it every op that is still queued."""
        with self.enqueuing:
            self._jobs.drain()
            while self._on_flush:
                with self._dequeuing:
                    if not self._entries:
                        self._jobs.release(self._jobs.completed())
                        return
                    op = self._entries.popleft().op
                self._on_flush(dev_id, qp_id, op)

    def close(self) -> None:
        with self.enqueuing, self._dequeuing:
            self._jobs.close()
            self._entries.clear()
        for model in list(self._models.values()):
            model.steps.pop(self._key, None)
