# mypy: disable-error-code="empty-body"
"""A thread's floating-point mode and sticky flags, as one word: MXCSR, or FPCR above FPSR."""

from tvm_ext.codegen.core.language import Words, address_of, instruction, local

OVERFLOW_RAISED = 1 << 16
"""A bit beside those of `Status`: some thread's arithmetic overflowed."""


@instruction(
    {
        "x86_64": """call void @llvm.x86.sse.stmxcsr(ptr $room_ptr)
            $r.1 = load i32, ptr $room_ptr
            $r = zext i32 $r.1 to i64""",
        "aarch64": """$r.1 = call i64 @llvm.aarch64.get.fpcr()
            $r.2 = shl i64 $r.1, 32
            $r.3 = call i64 @llvm.aarch64.get.fpsr()
            $r = or i64 $r.2, $r.3""",
    }
)
def _read(room: int) -> int: ...


@instruction(
    {
        "x86_64": """store i64 $state, ptr $room_ptr
            call void @llvm.x86.sse.ldmxcsr(ptr $room_ptr)""",
        "aarch64": """$r.1 = lshr i64 $state, 32
            call void @llvm.aarch64.set.fpcr(i64 $r.1)
            $r.2 = and i64 $state, 4294967295
            call void @llvm.aarch64.set.fpsr(i64 $r.2)""",
    }
)
def _write(room: int, state: int) -> None: ...


@instruction({"x86_64": f"$r = add i64 0, {0x9FF7}", "aarch64": f"$r = add i64 0, {1 << 24 + 32}"})
def kernel_state() -> int:
    """Round to nearest, trap nothing, flush denormals to zero; no overflow yet.

    On x86 the other flags start out raised, because raising one is slow on some CPUs.
    """


@instruction({"x86_64": "$r = and i64 $state, 8", "aarch64": "$r = and i64 $state, 4"})
def _overflow_flag(state: int) -> int: ...


def float_state() -> int:
    return _read(address_of(local(Words)))


def swap_float_state(state: int) -> int:
    """Set this thread's state, and return the one that it had."""
    room = address_of(local(Words))
    previous = _read(room)
    if previous != state:
        _write(room, state)
    return previous


def restore_float_state(state: int) -> int:
    """Set this thread's state, and return `OVERFLOW_RAISED` if the one that it had shows an overflow."""
    return OVERFLOW_RAISED if _overflow_flag(swap_float_state(state)) else 0
