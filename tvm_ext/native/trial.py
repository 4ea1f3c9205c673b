"""Tries a legacy library once, in a child process, since nothing in it says which instructions it needs."""

import signal
from collections.abc import Sequence

import numpy as np

from tvm_ext.errors import Error
from tvm_ext.formats.graph_json import Entry
from tvm_ext.native.child import Child
from tvm_ext.native.remote import ChildDied

Calls = Sequence[tuple[str, Sequence[Entry]]]


def try_library(image: bytes, machine: str, calls: Calls) -> None:
    """Refuse a library that cannot be loaded, or that fails or crashes in any of these calls."""
    child = Child(image, machine)
    try:
        for name, entries in calls:
            # Made-up data may well be to blame for a crash, so a kernel gets a second chance.
            for value in (0, 1):
                try:
                    _try_call(child, name, entries, value)
                    break
                except ChildDied as death:
                    if death.signal == signal.SIGILL:
                        raise Error(
                            f"mod.so needs instructions that this {machine} CPU lacks: {name} met an illegal one. "
                            "Compile the model again for this CPU. It can still be inspected."
                        ) from None
                    if value and death.signal != signal.SIGFPE:
                        raise
                child.close()
                child = Child(image, machine)
    finally:
        child.close()


def _try_call(child: Child, name: str, entries: Sequence[Entry], value: int) -> None:
    outcome = child.run(name, [np.broadcast_to(np.array(value, entry.dtype), entry.shape) for entry in entries])
    if isinstance(outcome, str):
        raise Error(f"The function {name} of mod.so cannot run as mod.json calls it: {outcome}.")
