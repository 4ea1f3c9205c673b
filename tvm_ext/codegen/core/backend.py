"""Calls a legacy library's kernels, and serves what they expect of TVM's runtime."""

import ctypes
from typing import Annotated

from tvm_ext.codegen.core import libc
from tvm_ext.codegen.core.floats import OVERFLOW_RAISED
from tvm_ext.codegen.core.language import Record, Words, address_of, call, local, record, replace_if, static
from tvm_ext.codegen.core.packed import Team
from tvm_ext.codegen.core.pool import Job, share
from tvm_ext.plan import Status

_MESSAGE_BYTES = 1024
_WORTH_SHARING_NS, _SURELY_WORTH_SHARING_NS = 2_000, 100_000
_TIMED_CALLS = 4

_CURRENT_CALL = static("current_call_key", Words)
"""One more than the key under which each thread keeps its `KernelCall`."""


@record
class KernelCall(Record):
    function: int
    values: int
    codes: int
    count: int
    threads: int
    """Starts at 1 and rises to `most_threads`, unless the kernel proves too quick to gain from them."""
    most_threads: int
    slow_calls: int
    result: int
    result_code: int
    message: Annotated[bytes, ctypes.c_char * _MESSAGE_BYTES]


@record
class _Launch(Record):
    task: int
    closure: int
    team: Team


def call_kernel(kernel: KernelCall) -> int:
    if not _CURRENT_CALL[0] and not _make_key():
        return Status.FAILED
    libc.pthread_setspecific(_CURRENT_CALL[0] - 1, address_of(kernel))
    start_ns = libc.now_ns() if kernel.threads < kernel.most_threads else 0
    result, result_code = address_of(kernel.result), address_of(kernel.result_code)
    failed = call(kernel.function, kernel.values, kernel.codes, kernel.count, result, result_code, 0)
    if start_ns and not failed:
        _choose_threads(kernel, libc.now_ns() - start_ns)
    return Status.FAILED if failed else 0


def _make_key() -> bool:
    key = local(Words)
    key[0] = 0
    if libc.pthread_key_create(address_of(key), 0):
        return False
    replace_if(address_of(_CURRENT_CALL), 0, key[0] + 1)
    return True


def _current_call() -> KernelCall:
    """Null on a worker."""
    return KernelCall.at(libc.pthread_getspecific(_CURRENT_CALL[0] - 1))


def _choose_threads(kernel: KernelCall, elapsed_ns: int) -> None:
    kernel.slow_calls += 1
    if elapsed_ns < _WORTH_SHARING_NS:
        kernel.most_threads = 1
    elif kernel.slow_calls >= (2 if elapsed_ns > _SURELY_WORTH_SHARING_NS else _TIMED_CALLS):
        kernel.threads = kernel.most_threads


def set_last_error(text: int) -> None:
    if kernel := _current_call():
        libc.memset(address_of(kernel.message), 0, _MESSAGE_BYTES)
        libc.strncat(address_of(kernel.message), text, _MESSAGE_BYTES - 1)


def parallel_launch(task: int, closure: int) -> int:
    kernel, team = _current_call(), local(Team)
    team.barrier, team.tasks = 0, kernel.threads if kernel else 1
    if team.tasks == 1:
        return call(task, 0, team, closure)
    launch, job = local(_Launch), local(Job)
    launch.task, launch.closure, launch.team = task, closure, team
    job.kernel, job.operands, job.items, job.threads = (
        address_of(_run_tasks),
        address_of(launch),
        team.tasks,
        team.tasks,
    )
    job.workspaces, job.workspace_bytes = 0, 0
    return -1 if share(job) & ~OVERFLOW_RAISED else 0


def _run_tasks(launch: _Launch, first: int, end: int) -> int:
    for number in range(first, end):
        if call(launch.task, number, launch.team, launch.closure):
            return Status.FAILED
    return 0


def parallel_barrier() -> int:
    """A library that has barriers is given one thread, which has nobody to wait for."""
    return 0
