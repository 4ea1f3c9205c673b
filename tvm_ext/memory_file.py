"""Files that are on no disk, for libraries and tools that take only a path."""

import contextlib
import ctypes
import os
from collections.abc import Iterator

from tvm_ext.errors import Error

_MFD_CLOEXEC = 1
# Pythons that were built against an old C library, as conda's are, have no `os.memfd_create`.
_memfd_create = ctypes.CDLL(None, use_errno=True).memfd_create


@contextlib.contextmanager
def file_in_memory(contents: bytes | memoryview = b"") -> Iterator[int]:
    """A descriptor, whose file can also be opened as /proc/self/fd/<descriptor>."""
    descriptor = _memfd_create(b"hybrid", _MFD_CLOEXEC)
    if descriptor < 0:
        raise Error(f"Cannot create a file in memory: {os.strerror(ctypes.get_errno())}.")
    with open(descriptor, "wb") as file:
        file.write(contents)
        file.flush()
        yield descriptor
