"""Memory for kernels."""

import contextlib
import mmap

import numpy as np

from tvm_ext.errors import Error
from tvm_ext.sizes import ALIGNMENT

_HUGE_PAGE_BYTES = 2 << 20
_WORTH_A_HUGE_PAGE_BYTES = 128 << 10
"""Besides sparing the TLB, a huge page is contiguous, so data of this size spreads evenly over the L2 cache's sets."""


def address(array: np.ndarray) -> int:
    return array.ctypes.data


def aligned(size_bytes: int) -> np.ndarray:
    """Zeroed bytes at a multiple of `ALIGNMENT`."""
    alignment = ALIGNMENT if size_bytes < _WORTH_A_HUGE_PAGE_BYTES else _HUGE_PAGE_BYTES
    try:
        block = np.zeros(size_bytes + alignment, np.uint8) if alignment == ALIGNMENT else _huge_pages(size_bytes)
    except (MemoryError, OSError, OverflowError) as error:
        raise Error(f"There is not enough memory for {size_bytes:,} more bytes.") from error
    start = -address(block) % alignment
    return block[start : start + size_bytes]


def aligned_copy(data: bytes | memoryview) -> np.ndarray:
    copy = aligned(len(data))
    copy[:] = np.frombuffer(data, np.uint8)
    return copy


def _huge_pages(size_bytes: int) -> np.ndarray:
    """Enough that whole huge pages can cover `size_bytes`. What is never touched costs nothing."""
    pages = mmap.mmap(-1, size_bytes + 2 * _HUGE_PAGE_BYTES, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # a kernel without huge pages
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)
