"""What the kernel generator hands to the native core: machine code, and the order in which to call it.

Every kernel is `int32 kernel(void **operands, int64 first, int64 last, void *workspace)`. It does the work items
`first <= i < last` and returns `Status` bits. Items are independent, so any split among threads gives the same
result. `workspace` is private to the calling thread and holds nothing between calls.

Constants, scratch and workspace are aligned to 64 bytes. A plan's inputs and outputs are compact, may have any
alignment and must not overlap; no kernel touches a byte outside them or writes to an input.
"""

import enum

import msgspec

CONSTANTS, SCRATCH, FIRST_TENSOR = 0, 1, 2
"""Address spaces of an `Operand`. The plan's inputs, then its outputs, count on from `FIRST_TENSOR`."""


class Status(enum.IntFlag):
    """What went wrong in a run. The bits of all calls are joined."""

    HALF_OVERFLOW = 1
    """A finite value became infinite in fp16. The run goes on to its end."""
    BAD_INDEX = 2
    """An index operand pointed outside its tensor."""
    FAILED = 4
    """A call failed for a reason that is recorded elsewhere, such as a Python exception."""


class Operand(msgspec.Struct, frozen=True, array_like=True):
    space: int
    offset_bytes: int


class Call(msgspec.Struct, frozen=True):
    """One kernel applied to its operands."""

    symbol: str
    """The kernel's name in the objects. Empty if `reference` is to be run instead."""
    label: str
    """What a profile calls the kernel, such as "conv 3x3 int8"."""
    sources: tuple[str, ...]
    """The source nodes whose work it does."""
    operands: tuple[Operand, ...]
    items: int = 1
    parallel: bool = False
    """Whether there is enough work to be worth sharing among threads."""
    reference: bytes = b""
    """A serialized graph for the NumPy interpreter; the operands are its inputs, then its outputs."""


class Plan(msgspec.Struct, frozen=True):
    """The calls that evaluate one graph, and the memory that they need."""

    calls: tuple[Call, ...]
    scratch_bytes: int = 0
    """For the tensors between calls. It needs no initial contents, so plans that run in turn can share it."""
    workspace_bytes: int = 0
    """For each thread."""
    rounds_to_half: bool = False
    """Kernels leave overflow in the CPU's sticky floating-point flag; the core reports it if this is set."""


class Build(msgspec.Struct, frozen=True):
    """Several graphs lowered together, so that they share kernels."""

    objects: tuple[bytes, ...]
    """Position-independent ELF objects."""
    constants: bytes
    plans: tuple[Plan, ...]
