"""Plans that are loaded in this process, and the memory in which they run."""

import ctypes
from collections.abc import Callable, Sequence

import numpy as np

from tvm_ext.codegen.core import plans
from tvm_ext.codegen.core.plan_tables import number_kernels, plan_table
from tvm_ext.codegen.core.pool import MOST_THREADS
from tvm_ext.errors import Error
from tvm_ext.native import core
from tvm_ext.native.library import Library
from tvm_ext.native.memory import address, aligned, aligned_copy
from tvm_ext.native.steps import Step, call, python_step
from tvm_ext.plan import CONSTANTS, FIRST_TENSOR, SCRATCH, Build, Call, Plan, Status

Reference = Callable[[Call, Sequence[int]], Status | None]
"""Does a call that has no kernel, given its operands' addresses."""


class Code:
    """The kernels and constants that the plans of one build share."""

    def __init__(self, image: bytes | memoryview, constants: np.ndarray, all_plans: Sequence[Plan]) -> None:
        self.constants = constants
        self.numbers = number_kernels(all_plans)
        self._library = Library(image) if self.numbers else None
        addresses = {symbol: self._library.address(symbol) for symbol in self.numbers if self._library}
        if missing := [symbol for symbol, found in addresses.items() if not found]:
            raise Error(f"The generated code lacks the kernel {missing[0]}.")
        self.kernels = np.array(list(addresses.values()), np.int64)


def link_build(build: Build) -> bytes:
    """The image that `Code` takes."""
    from tvm_ext.codegen.linker import link

    return link(build.objects) if build.objects else b""


def run_build(
    build: Build, index: int, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray], threads: int = 1
) -> Status:
    """Run one of a build's plans on the given compact arrays, with no cache."""
    code = Code(link_build(build), aligned_copy(build.constants), build.plans)
    plan = LoadedPlan(code, build.plans[index], len(inputs), len(outputs))
    return plan.runner(threads).run([*inputs, *outputs])


class LoadedPlan:
    """Any number of threads may share this, each with a runner of its own."""

    def __init__(self, code: Code, plan: Plan, inputs: int, outputs: int, reference: Reference | None = None) -> None:
        if reference is None and not all(each.symbol for each in plan.calls):
            raise Error("The plan has a call with no kernel, and nothing to run in its place.")
        self.code, self.plan, self.reference = code, plan, reference
        self.table = aligned_copy(plan_table(plan, code.numbers, inputs, outputs))
        self.header = plans.PlanHeader.from_buffer(self.table.data)
        self._is_parallel = any(each.parallel for each in plan.calls)

    def useful_threads(self, threads: int) -> int:
        return min(threads, MOST_THREADS) if self._is_parallel else 1

    def memory_bytes(self, threads: int = 1) -> int:
        """The scratch, and a workspace for each thread."""
        return self.header.scratch_bytes + self.useful_threads(threads) * self.header.workspace_bytes

    def runner(
        self, threads: int = 1, memory: np.ndarray | None = None, offsets: Sequence[int] | None = None
    ) -> "Runner":
        """Runners that run in turn may share aligned `memory`. Each tensor's offset is added to its address."""
        memory = aligned(self.memory_bytes(threads)) if memory is None else memory
        if memory.nbytes < self.memory_bytes(threads):
            raise ValueError(f"The plan needs {self.memory_bytes(threads)} bytes, got {memory.nbytes}.")
        return Runner(self, self.useful_threads(threads), memory, offsets)


class Runner:
    """What one thread needs to run a plan. `address` is the first argument of the core's `run_plan` and its kin."""

    def __init__(self, loaded: LoadedPlan, threads: int, memory: np.ndarray, offsets: Sequence[int] | None) -> None:
        header = loaded.header
        self._loaded, self._memory = loaded, memory
        self._spaces = np.zeros(FIRST_TENSOR + header.tensors, np.int64)
        self._spaces[CONSTANTS], self._spaces[SCRATCH] = address(loaded.code.constants), address(memory)
        self._offsets = np.zeros(header.tensors, np.int64)
        self._offsets[:] = 0 if offsets is None else offsets
        self._operands = aligned(8 * header.operands)
        self._reference = _reference_step(loaded)
        self._record = plans.Runner(
            plan=address(loaded.table),
            kernels=address(loaded.code.kernels),
            spaces=address(self._spaces),
            operands=address(self._operands),
            offsets=address(self._offsets),
            workspaces=address(memory) + header.scratch_bytes,
            threads=threads,
            share=core.function("share"),
            reference=self._reference.function,
            reference_context=self._reference.arguments[0],
        )
        self.address = ctypes.addressof(self._record)
        self._clocks_ns: np.ndarray | None = None

    def step(self, addresses: Sequence[int]) -> Step:
        """A step that runs the plan on the tensors at these addresses: inputs, then outputs."""
        tensors = np.array(addresses, np.int64).reshape(self._offsets.shape)
        return Step(core.function("run_plan"), (self.address, address(tensors)), (self, tensors))

    def run(self, arrays: Sequence[np.ndarray]) -> Status:
        step = self.step([address(array) for array in arrays])
        return call(step.function, *step.arguments)

    def start_clocks(self) -> np.ndarray:
        """One clock for each call of the plan, to which every run adds its nanoseconds."""
        self._clocks_ns = np.zeros(len(self._loaded.plan.calls), np.int64)
        self._record.clocks_ns = address(self._clocks_ns)  # type: ignore[assignment]
        return self._clocks_ns

    def stop_clocks(self) -> None:
        self._record.clocks_ns = 0  # type: ignore[assignment]


def _reference_step(loaded: LoadedPlan) -> Step:
    def run(number: int, operands: int) -> Status | None:
        assert loaded.reference
        each = loaded.plan.calls[number]
        return loaded.reference(each, (ctypes.c_int64 * len(each.operands)).from_address(operands)[:])

    return python_step(run, 0, 0)
