"""Importing TVM replaces two handlers of the whole process. Its exception hook even ends the process's children."""

import contextlib
import ctypes
import signal
import sys
from collections.abc import Iterator

_SIGACTION_BYTES = 256
"""More than `struct sigaction` takes."""


@contextlib.contextmanager
def handlers_kept() -> Iterator[None]:
    """For work that may be the first to import TVM."""
    if "tvm" in sys.modules:
        yield
        return
    # Python's `signal` sees neither the handler that TVM sets nor the one that `faulthandler` may have set.
    sigaction, action = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(_SIGACTION_BYTES)
    sigaction(signal.SIGSEGV, None, action)
    hook = sys.excepthook
    try:
        yield
    finally:
        sys.excepthook = hook
        sigaction(signal.SIGSEGV, action, None)
