"""Arrays next to pages that cannot be touched, so that a stray access ends the process."""

import ctypes
import math
import mmap

import numpy as np

_GUARD_BYTES = 64 * mmap.PAGESIZE
_FILL = 0xFF  # NaN in every float type, so a read of memory that nobody wrote shows in the result.
_NO_ACCESS = 0
_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def guarded(shape, dtype, *, at_end, values=None):
    """An array that ends, or else starts, at a guard. Given `values`, its pages are read-only."""
    size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    room = size_bytes + -size_bytes % mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, room + 2 * _GUARD_BYTES, mmap.MAP_PRIVATE), np.uint8)
    before, usable, after = np.split(whole, [_GUARD_BYTES, _GUARD_BYTES + room])
    usable[:] = _FILL
    array = (usable[room - size_bytes :] if at_end else usable[:size_bytes]).view(dtype).reshape(shape)
    if values is not None:
        array[...] = values
        _protect(usable, mmap.PROT_READ)
    _protect(before, _NO_ACCESS)
    _protect(after, _NO_ACCESS)
    return array


def _protect(pages, access):
    if pages.size and _mprotect(pages.ctypes.data, pages.size, access):
        raise OSError(ctypes.get_errno(), "mprotect failed")
