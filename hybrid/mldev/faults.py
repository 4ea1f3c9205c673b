"""Faults that an application asks for, to test its error paths."""

import dataclasses
import errno
import threading
import time
from typing import Literal, NamedTuple, get_args

from hybrid.archive.driver_error import DriverError
from hybrid.mldev import error_codes
from hybrid.mldev.checks import NUMBERS, integer, invalid

Job = Literal["run", "start", "stop", "selftest"]
TIMEOUT_S = 5.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fault:
    """Which job to disturb, and how. A job is one run, start or stop of an MRVL layer, or a self-test.

    The job is held up for `stall_s` and then ends with `errcode`, of which 0 is success. If it is held up for the
    device's time-out or longer, it times out instead; an op then carries `errcode`, or 0x15 if that is 0.
    """

    job: Job = "run"
    errcode: int = 0
    stall_s: float = 0.0
    model_id: int | None = None
    """None is any model."""
    layer: str | None = None
    """None is any MRVL layer. A model that has none counts as one layer, for runs."""
    skip: int = 0
    """How many matching jobs go by first."""
    count: int = 1
    """How many matching jobs are then disturbed."""

    def __post_init__(self) -> None:
        if self.job not in get_args(Job):
            raise invalid(f"job must be one of {', '.join(get_args(Job))}, got {self.job!r}.")
        for name, low in ("errcode", 0), ("skip", 0), ("count", 1):
            integer(name, getattr(self, name), low, 2**64 - 1)
        if not (isinstance(self.stall_s, NUMBERS) and self.stall_s >= 0):
            raise invalid(f"stall_s must be a number of seconds, got {self.stall_s!r}.")
        if not self.errcode and not self.stall_s:
            raise invalid("A fault needs an errcode, a stall_s or both.")


class Outcome(NamedTuple):
    """What becomes of a disturbed job."""

    errcode: int
    delay_s: float
    timed_out: bool


@dataclasses.dataclass(eq=False)
class _Armed:
    fault: Fault
    seen: int = 0


class Faults:
    """The faults of one device that have yet to happen."""

    def __init__(self, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self.armed: list[_Armed] = []
        self._lock = threading.Lock()

    def arm(self, fault: Fault) -> None:
        with self._lock:
            self.armed.append(_Armed(fault))

    def clear(self) -> None:
        with self._lock:
            self.armed.clear()

    def draw(self, job: Job, model_id: int | None = None, layer: str | None = None) -> Outcome | None:
        """Count a job against every fault that matches it. The oldest that is due decides."""
        due = []
        with self._lock:
            for armed in self.armed:
                fault = armed.fault
                if fault.job == job and fault.model_id in (None, model_id) and fault.layer in (None, layer):
                    armed.seen += 1
                    if armed.seen > fault.skip:
                        due.append(fault)
            self.armed[:] = [armed for armed in self.armed if armed.seen < armed.fault.skip + armed.fault.count]
        if not due:
            return None
        if due[0].stall_s >= self.timeout_s:
            return Outcome(due[0].errcode or error_codes.DRIVER_ERROR, self.timeout_s, timed_out=True)
        return Outcome(due[0].errcode, due[0].stall_s, timed_out=False)

    def run(self, job: Job, model_id: int | None = None, layer: str | None = None) -> None:
        """Play out a job that its caller waits for."""
        if (outcome := self.draw(job, model_id, layer)) is None:
            return
        time.sleep(outcome.delay_s)
        subject = f"The {job} job of layer '{layer}'" if layer else f"The {job} job"
        if outcome.timed_out:
            raise DriverError(errno.ETIME, f"{subject} did not finish in {self.timeout_s:g} s.")
        if outcome.errcode:
            # The C call returns -1, which reads as EPERM.
            raise DriverError(errno.EPERM, f"{subject} failed: {error_codes.message(outcome.errcode)}.")
