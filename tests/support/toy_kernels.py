"""Kernels with the plan's calling convention that show how the core runs them. They are in the core's language."""

import functools
import sys

from tvm_ext.codegen.core.language import Words, address_of, atomic_add, external, instruction, words
from tvm_ext.codegen.core.libc import now_ns
from tvm_ext.codegen.core.translator import public_functions, translate
from tvm_ext.codegen.objects import compile_ir
from tvm_ext.plan import FIRST_TENSOR, Build, Call, Operand, Plan, Status


@external
def pthread_self() -> int: ...


@external
def usleep(microseconds: int) -> int: ...


@instruction("""$r.1 = bitcast i64 $left to double
    $r.2 = bitcast i64 $right to double
    $r.3 = fmul double $r.1, $r.2
    $r = bitcast double $r.3 to i64""")
def _float_product(left: int, right: int) -> int: ...


def add(operands: Words, first: int, end: int, workspace: Words) -> int:
    """Each sum passes through the workspace, where another thread's use of it would show."""
    for item in range(first, end):
        workspace[0] = words(operands[0])[item]
        atomic_add(address_of(workspace), words(operands[1])[item])
        words(operands[2])[item] = workspace[0]
    return 0


def multiply(operands: Words, first: int, end: int) -> int:
    for item in range(first, end):
        words(operands[2])[item] = _float_product(words(operands[0])[item], words(operands[1])[item])
    return 0


def count(operands: Words, first: int, end: int) -> int:
    for item in range(first, end):
        atomic_add(operands[0] + 8 * item, 1)
    return 0


def meet(operands: Words, first: int, end: int) -> int:
    """Two items, each of which waits for the other: so each has a thread of its own. They multiply, and sign."""
    arrivals, deadline_ns = operands[4], now_ns() + 20_000_000_000
    atomic_add(arrivals, 1)
    while atomic_add(arrivals, 0) < 2:
        if now_ns() > deadline_ns:
            return Status.FAILED
    usleep(2000 * first)  # long enough for the caller to fall asleep
    words(operands[3])[first] = pthread_self()
    return multiply(operands, first, end)


def refuse_last(operands: Words, first: int, end: int) -> int:
    return Status.BAD_INDEX if words(operands[0])[end - 1] else 0


@functools.cache
def _object(cpu):
    native = [function for function in public_functions(sys.modules[__name__]) if function.__annotations__]
    return compile_ir(translate(native, cpu.machine), cpu)


def on_tensors(symbol, tensors, items):
    """A parallel call whose operands are the plan's first few tensors."""
    return Call(symbol, symbol, (), tuple(Operand(FIRST_TENSOR + i, 0) for i in range(tensors)), items, parallel=True)


def build_of(cpu, *calls, constants=b"", **options):
    return Build((_object(cpu),), constants, (Plan(calls, workspace_bytes=8, **options),))
