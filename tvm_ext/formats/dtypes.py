"""The element types of legacy archives, under NumPy's names."""

import math
from collections.abc import Sequence

import numpy as np

from tvm_ext.errors import Error

INT, UINT, FLOAT = range(3)
CODE_AND_BITS = {
    **{f"int{bits}": (INT, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (UINT, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (FLOAT, bits) for bits in (16, 32, 64)},
    "bool": (UINT, 1),
}
"""As DLPack had them before it had a code for bool, which takes one byte all the same."""

MOST_AXES = 32
MOST_TENSOR_BYTES = 1 << 36


def checked_size_bytes(what: str, shape: Sequence[int], dtype: str) -> int:
    """The size of a tensor that a file describes, if such a tensor can exist."""
    if dtype not in CODE_AND_BITS:
        raise Error(f"{what} has the type {dtype[:40]!r}; the supported types are {', '.join(CODE_AND_BITS)}.")
    if len(shape) > MOST_AXES:
        raise Error(f"{what} has rank {len(shape)}; the limit is {MOST_AXES}.")
    if any(size < 0 for size in shape):
        raise Error(f"{what} has a negative size: {list(shape)}.")
    item_bytes = np.dtype(dtype).itemsize
    if math.prod(size or 1 for size in shape) * item_bytes > MOST_TENSOR_BYTES:
        raise Error(f"{what} has the shape {list(shape)}, beyond the limit of {MOST_TENSOR_BYTES >> 30} GiB.")
    return math.prod(shape) * item_bytes
