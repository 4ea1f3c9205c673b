"""Runs a plan as a function of a legacy library, on the threads of whichever runtime loaded it."""

import ctypes

from tvm_ext.codegen.core import libc, packed
from tvm_ext.codegen.core.dlpack import DLTensor, first_element
from tvm_ext.codegen.core.floats import kernel_state, restore_float_state, swap_float_state
from tvm_ext.codegen.core.language import (
    Int32,
    Record,
    Words,
    address_of,
    atomic_or,
    call,
    local,
    record,
    static,
    words,
)
from tvm_ext.codegen.core.plans import PlanHeader, Runner, run_bound
from tvm_ext.codegen.core.pool import MOST_THREADS, Job
from tvm_ext.plan import CONSTANTS, FIRST_TENSOR, SCRATCH, Status

# The runtime fills these in when it loads the library.
_SET_LAST_ERROR = static("__TVMAPISetLastError", Words)
_PARALLEL_LAUNCH = static("__TVMBackendParallelLaunch", Words)


@record
class Parameter(Record):
    """What one argument must be. Its sizes follow, then the next parameter."""

    code: int
    bits: int
    ndim: int


@record
class Function(Record):
    plan: PlanHeader
    """Null if the plan cannot run outside Python."""
    parameters: int
    kernels: Words
    constants: int


@record
class _Launch(Record):
    job: Job
    status: int


def hybrid_run_function(
    function: Function, values: Words, codes: int, count: Int32, result: Words, result_code: packed.TypeCode
) -> int:
    """An overflow of fp16 is no failure here: the call gives infinities, and its result is the `Status`."""
    plan = function.plan
    if not plan:
        return _fail(b"This layer has an operator that only hybrid's NumPy interpreter can run: use hybrid.load.")
    if count != plan.tensors or not _all_fit(function.parameters, values, codes, count):
        return _fail(b"The arguments differ from the layer's compact tensors in number, type or shape.")
    tensor_bytes = plan.scratch_bytes + plan.workspace_bytes
    memory = libc.allocate(tensor_bytes + 8 * (FIRST_TENSOR + count + plan.operands))
    if not memory:
        return _fail(b"There is not enough memory for the layer.")
    runner, spaces = local(Runner), words(memory + tensor_bytes)
    spaces[CONSTANTS], spaces[SCRATCH] = function.constants, memory
    for index in range(count):
        spaces[FIRST_TENSOR + index] = first_element(DLTensor.at(values[index]))
    runner.plan, runner.kernels, runner.spaces, runner.clocks_ns = plan, function.kernels, spaces, words(0)
    runner.operands, runner.workspaces = (
        words(address_of(spaces) + 8 * (FIRST_TENSOR + count)),
        memory + plan.scratch_bytes,
    )
    runner.threads, runner.share = MOST_THREADS if _PARALLEL_LAUNCH[0] else 1, address_of(_share)
    status = run_bound(runner)
    libc.free(memory)
    if status & Status.BAD_INDEX:
        return _fail(b"An index points outside its tensor.")
    if status & Status.FAILED:
        return _fail(b"A kernel of the layer failed.")
    if status:
        result[0], result_code.value = status, packed.INTEGER
    return 0


def _fail(message: bytes) -> int:
    if _SET_LAST_ERROR[0]:
        call(_SET_LAST_ERROR[0], message)
    return -1


def _all_fit(position: int, values: Words, codes: int, count: int) -> bool:
    for index in range(count):
        code, tensor, wanted = (
            packed.TypeCode.at(codes, index).value,
            DLTensor.at(values[index]),
            Parameter.at(position),
        )
        sizes = position + ctypes.sizeof(Parameter)
        position = sizes + 8 * wanted.ndim
        if (code != packed.TENSOR and code != packed.ARRAY and code != packed.HANDLE) or not tensor:
            return False
        if tensor.code != wanted.code or tensor.bits != wanted.bits or tensor.lanes != 1 or tensor.ndim != wanted.ndim:
            return False
        if libc.memcmp(sizes, tensor.shape, 8 * wanted.ndim) or not _is_compact(tensor):
            return False
    return True


def _is_compact(tensor: DLTensor) -> bool:
    stride = 1
    for from_last in range(tensor.ndim if tensor.strides else 0):
        axis = tensor.ndim - 1 - from_last
        if tensor.shape[axis] > 1 and tensor.strides[axis] != stride:
            return False
        stride *= tensor.shape[axis]
    return True


def _share(job: Job) -> int:
    launch = local(_Launch)
    launch.job, launch.status = job, 0
    return Status.FAILED if call(_PARALLEL_LAUNCH[0], address_of(_run_task), launch, 0) else launch.status


def _run_task(number: Int32, team: packed.Team, launch: _Launch) -> int:
    job = launch.job
    first, end = job.items * number // team.tasks, job.items * (number + 1) // team.tasks
    if first == end:
        return 0
    workspace = libc.allocate(job.workspace_bytes) if number else job.workspaces
    if not workspace:
        return -1
    state = swap_float_state(kernel_state())
    status = call(job.kernel, job.operands, first, end, workspace)
    atomic_or(address_of(launch.status), status | restore_float_state(state))
    if number:
        libc.free(workspace)
    return 0
