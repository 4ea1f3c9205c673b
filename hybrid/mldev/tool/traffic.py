"""The run of an inference test. Each queue pair has a thread, which enqueues and dequeues in turn."""

import concurrent.futures
import contextlib
import queue
import threading
import time
from collections.abc import Sequence

import click

from hybrid.mldev import Device, Op, OpStatus
from hybrid.mldev.tool.records import Failure, Options, Totals
from hybrid.mldev.tool.workload import Workload

_PATIENCE_S = 0.05
"""How long a thread sleeps before it looks whether the run was called off."""


def run(device: Device, workloads: Sequence[Workload], options: Options) -> Totals:
    share, remainder = divmod(options.repetitions, options.queue_pairs)
    called_off = threading.Event()
    lanes = [_Lane(device, qp_id, workloads, options.burst_size, called_off) for qp_id in range(options.queue_pairs)]
    with concurrent.futures.ThreadPoolExecutor(len(lanes)) as pool:
        try:
            start_ns = time.monotonic_ns()
            futures = [pool.submit(lane.run, share if lane.qp_id else share + remainder) for lane in lanes]
            for future in concurrent.futures.as_completed(futures):
                future.result()
        finally:
            called_off.set()
    wall_ns = max(lane.end_ns for lane in lanes) - start_ns
    inferences = options.repetitions * len(workloads)
    return Totals(inferences, sum(lane.failures for lane in lanes), sum(lane.latency_ns for lane in lanes), wall_ns)


class _Lane:
    """The traffic of one queue pair."""

    def __init__(
        self, device: Device, qp_id: int, workloads: Sequence[Workload], burst_size: int, called_off: threading.Event
    ) -> None:
        self.qp_id = qp_id
        self.failures = self.latency_ns = self.end_ns = 0
        self._device, self._burst_size, self._called_off = device, burst_size, called_off
        self._pools = {workload.model_id: workload.free for workload in workloads}
        self._queued = 0

    def run(self, repetitions: int) -> None:
        for done in range(0, repetitions, self._burst_size):
            for pool in self._pools.values():
                left = min(self._burst_size, repetitions - done)
                while left:
                    if self._called_off.is_set():
                        return
                    left -= self._send(self._requests(pool, left))
        while self._queued and not self._called_off.is_set():
            self._collect()
        self.end_ns = time.monotonic_ns()

    def _requests(self, pool: queue.SimpleQueue[Op], count: int) -> list[Op]:
        """As many free requests as there are, up to `count`. With none, it waits a while for some to come back."""
        ops: list[Op] = []
        with contextlib.suppress(queue.Empty):
            while len(ops) < count:
                ops.append(pool.get(block=not (ops or self._queued), timeout=_PATIENCE_S))
        if not ops:
            self._collect()
        return ops

    def _send(self, ops: list[Op]) -> int:
        pending = ops
        while pending and not self._called_off.is_set():
            now_ns = time.monotonic_ns()
            for op in pending:
                op.user_ptr = now_ns
            accepted = self._device.enqueue_burst(self.qp_id, pending)
            self._queued += accepted
            if not self._queued:
                raise Failure(f"The device refuses an op. {pending[0].cause}")
            if pending := pending[accepted:]:
                self._collect()
        return len(ops)

    def _collect(self) -> None:
        ops = self._device.dequeue_burst(self.qp_id, self._burst_size, wait_s=_PATIENCE_S)
        now_ns = time.monotonic_ns()
        self._queued -= len(ops)
        for op in ops:
            self.latency_ns += now_ns - op.user_ptr  # type: ignore[operator]
            if op.status != OpStatus.SUCCESS:
                self.failures += 1
                errcode, message = self._device.op_error_get(op)
                click.echo(f"error_code = {errcode:#x}, error_message = {message}", err=True)
            self._pools[op.model_id].put(op)
