"""Runs the calls of a plan, on tensors whose addresses are given each time."""

import ctypes

from tvm_ext.codegen.core.floats import OVERFLOW_RAISED, kernel_state, restore_float_state, swap_float_state
from tvm_ext.codegen.core.language import Record, Words, address_of, call, local, record, words
from tvm_ext.codegen.core.libc import now_ns
from tvm_ext.codegen.core.pool import Job
from tvm_ext.plan import FIRST_TENSOR, Status

REFERENCE = -1
"""In place of a kernel's number: the runner's `reference` does this call."""
_STOPPING = Status.BAD_INDEX | Status.FAILED


@record
class PlanHeader(Record):
    """The start of a plan's table, which holds no address. The calls follow."""

    calls: int
    inputs: int
    tensors: int
    rounds_to_half: int
    scratch_bytes: int
    workspace_bytes: int
    operands: int
    """Of all calls together."""


@record
class CallHeader(Record):
    """Its operands follow, each as a space and an offset."""

    kernel: int
    items: int
    parallel: int
    operands: int


@record
class Runner(Record):
    """A plan, and the memory of one thread's run of it."""

    plan: PlanHeader
    kernels: Words
    spaces: Words
    operands: Words
    offsets: Words
    """For each tensor, what is added to the address that is given for it."""
    workspaces: int
    threads: int
    share: int
    """The function that runs a `Job`."""
    clocks_ns: Words
    reference: int
    """A function of `reference_context`, a call's number and its operands."""
    reference_context: int


def run_plan(runner: Runner, tensors: Words) -> int:
    for index in range(runner.plan.tensors):
        runner.spaces[FIRST_TENSOR + index] = tensors[index] + runner.offsets[index]
    return run_bound(runner)


def run_packed(runner: Runner, input_buffer: int, output_buffer: int) -> int:
    """All inputs lie in one buffer, and all outputs in another, each at its offset."""
    for index in range(runner.plan.tensors):
        buffer = input_buffer if index < runner.plan.inputs else output_buffer
        runner.spaces[FIRST_TENSOR + index] = buffer + runner.offsets[index]
    return run_bound(runner)


def run_bound(runner: Runner) -> int:
    """The tensors' addresses are in `spaces` already."""
    plan, spaces, operands, clocks_ns = runner.plan, runner.spaces, runner.operands, runner.clocks_ns
    callers_state = swap_float_state(kernel_state())
    status, position = 0, address_of(plan) + ctypes.sizeof(PlanHeader)
    for number in range(plan.calls):
        header, places = CallHeader.at(position), words(position + ctypes.sizeof(CallHeader))
        position = address_of(places) + 16 * header.operands
        for index in range(header.operands):
            operand = spaces[places[2 * index]] + places[2 * index + 1]
            if operands[index] != operand:  # a write would take the line out of the workers' caches
                operands[index] = operand
        start_ns = now_ns() if clocks_ns else 0
        if header.kernel == REFERENCE:
            status |= restore_float_state(callers_state)
            status |= call(runner.reference, runner.reference_context, number, operands, 0, 0, 0)
            swap_float_state(kernel_state())
        elif header.parallel and runner.threads > 1:
            status |= _share(runner, header, address_of(operands))
        else:
            status |= call(runner.kernels[header.kernel], operands, 0, header.items, runner.workspaces)
        if clocks_ns:
            clocks_ns[number] += now_ns() - start_ns
        if status & _STOPPING:
            break
        operands = words(address_of(operands) + 8 * header.operands)
    status |= restore_float_state(callers_state)
    if status & OVERFLOW_RAISED and plan.rounds_to_half:
        status |= Status.HALF_OVERFLOW
    return status & ~OVERFLOW_RAISED


def _share(runner: Runner, header: CallHeader, operands: int) -> int:
    job = local(Job)
    job.kernel, job.operands, job.items = runner.kernels[header.kernel], operands, header.items
    job.workspaces, job.workspace_bytes, job.threads = runner.workspaces, runner.plan.workspace_bytes, runner.threads
    return call(runner.share, job)
