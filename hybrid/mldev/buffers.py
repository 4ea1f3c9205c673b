"""The memory that ops read and write."""

from typing import Any

import numpy as np

from hybrid.archive.records import spell
from hybrid.mldev.checks import invalid

ALIGNMENT = 128
"""Enough for either driver."""


def aligned_buffer(size_bytes: int) -> np.ndarray:
    """Zeroed bytes at an address that a device accepts."""
    block = np.zeros(size_bytes + ALIGNMENT, np.uint8)
    return block[-block.ctypes.data % ALIGNMENT :][:size_bytes]


def as_array(value: Any) -> np.ndarray:
    """A NumPy array that shares the memory of an array, a DLPack tensor or a bytes-like object."""
    try:
        if isinstance(value, (np.ndarray, np.generic)):
            array = np.asarray(value)
        else:
            array = np.from_dlpack(value) if hasattr(value, "__dlpack__") else np.asarray(memoryview(value))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise invalid(f"Expected an array, a DLPack tensor or bytes, got {type(value).__name__}: {error}") from error
    if array.dtype.hasobject:
        raise invalid("Expected an array of numbers, got one of objects.")
    return array


class BuffSeg:
    """A buffer segment over a compact NumPy array, DLPack tensor or bytes-like object, whose memory it shares."""

    __slots__ = ("_addr", "_array", "_length", "_writable")
    next = None
    """Segments are never chained, since `max_segments` is 1."""

    def __init__(self, buffer: object) -> None:
        array = as_array(buffer)
        if not array.flags.c_contiguous:
            raise invalid(f"A segment must be compact; this {spell(array)} has the strides {array.strides}.")
        self._array = array
        self._addr: int = array.ctypes.data
        self._length: int = array.nbytes
        self._writable: bool = array.flags.writeable

    # Native code trusts these, so they cannot be set.
    @property
    def array(self) -> np.ndarray:
        return self._array

    @property
    def addr(self) -> int:
        return self._addr

    iova_addr = addr

    @property
    def length(self) -> int:
        """In bytes."""
        return self._length

    def __repr__(self) -> str:
        return f"BuffSeg({spell(self._array)} at {self._addr:#x})"


def segments(buffers: object) -> tuple[BuffSeg, ...]:
    """A list or tuple of buffers, or a single buffer, as segments."""
    if type(buffers) is tuple and len(buffers) == 1 and type(buffers[0]) is BuffSeg:
        return buffers
    listed = buffers if isinstance(buffers, (list, tuple)) else [buffers]
    return tuple([buffer if isinstance(buffer, BuffSeg) else BuffSeg(buffer) for buffer in listed])
