"""Tables of native calls, each walked in one call from Python, without the GIL."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tvm_ext.codegen.core import steps
from tvm_ext.native import core
from tvm_ext.native.builtin import ANY_ARGUMENTS, builtin
from tvm_ext.native.memory import address
from tvm_ext.plan import Status

_STATUSES = [Status(bits) for bits in range(sum(Status) + 1)]


class Step(NamedTuple):
    """A call of `int32 function(arguments...)`, which has at most six and returns `Status` bits."""

    function: int
    arguments: tuple[int, ...]
    keep: object = None
    """Whatever owns the memory and code that the step uses."""
    explain: Callable[[], str] = str
    """Gives the message that the step left when it failed, if it leaves any."""


class Failure(NamedTuple):
    index: int  # type: ignore[assignment]
    status: Status
    message: str


def python_step(function: Callable[..., object], *arguments: int) -> Step:
    """A step that calls `function` with up to five integers. An exception ends the walk and reaches its caller.

    The function may return a `Status`; any other result counts as success.
    """
    count = len(arguments)

    def call_back(*words: int) -> int:
        result = function(*words[:count])
        return result if isinstance(result, Status) else 0

    return Step(core.function("call_python"), (id(call_back), *arguments), call_back)


def copy_step(destination: int, source: int, size_bytes: int) -> Step:
    return Step(core.function("copy_bytes"), (destination, source, size_bytes))


class StepTable:
    """Steps in order. Only one thread at a time may walk a table, since its steps own their memory."""

    def __init__(self, table: Sequence[Step]) -> None:
        self.steps = tuple(table)
        records = (steps.Step * (len(self.steps) + 1))(
            *(steps.Step(step.function, *step.arguments) for step in self.steps)
        )
        self.address = ctypes.addressof(records)
        self.run: Callable[[], int] = builtin(core.function("run_table"), self.address, (records, self.steps))
        """Walk the table. The result is 0, or something to give to `failure`."""
        self._clocks_ns = np.zeros(len(self.steps), np.int64)
        timed = (core.function("walk_timed"), self.address, address(self._clocks_ns))
        self._walk_timed = functools.partial(_call_wide(), *timed)

    def failure(self, result: int) -> Failure:
        """The step that ended a walk; or, if none did, the first that reported an overflow."""
        number, status = divmod(result, 1 << steps.STEP_SHIFT)
        return Failure(number - 1, Status(status), self.steps[number - 1].explain())

    def run_timed(self) -> tuple[int, np.ndarray]:
        """The result of a walk, and the nanoseconds that each step took."""
        self._clocks_ns.fill(0)
        return self._walk_timed(), self._clocks_ns.copy()

    def run_samples(
        self, inputs: Sequence[tuple[np.ndarray, np.ndarray]], outputs: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> int:
        """Walk once for each sample, until a result is not 0.

        Each pair is an array that the steps use, and a compact array of its samples along a leading axis.
        """
        pairs = [*inputs, *outputs]
        count = len(pairs[0][1])
        if any(not samples.flags.c_contiguous or samples.nbytes != count * slot.nbytes for slot, samples in pairs):
            raise ValueError("The samples must be compact, equal in number, and each of its slot's size.")
        transfers = (steps.Transfer * len(pairs))(
            *(steps.Transfer(address(slot), address(all_), slot.nbytes) for slot, all_ in pairs)
        )
        arguments = (self.address, count, ctypes.addressof(transfers), len(inputs), len(pairs))
        return _call_wide()(core.function("walk_samples"), *arguments)


def call(function: int, *arguments: int) -> Status:
    """Make one step's call."""
    return _STATUSES[_call_wide()(function, *arguments) % len(_STATUSES)]


@functools.cache
def _call_wide() -> Callable[..., int]:
    """A builtin that takes a function's address and up to six integers, and gives its 64-bit result."""
    return builtin(core.function("run_call"), 0, convention=ANY_ARGUMENTS)
