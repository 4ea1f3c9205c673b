"""How large a graph may be. Each limit is well above real models, and is checked before anything is allocated."""

import math
from collections.abc import Sequence

from tvm_ext.errors import Error

MAX_NODES = 200_000
MAX_RANK = 12
MAX_TENSOR_BYTES = 2**31 - 1
"""Kernels index a tensor with 32 bits."""
MAX_WINDOW = 2**22
"""For the extent, stride and padding of a convolution or pool along one axis."""


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise Error(f"The model has {count:,} nodes; the limit is {MAX_NODES:,}.")


def check_shape(name: str, shape: Sequence[int], item_bytes: int) -> None:
    """Refuse a tensor that is too large, given the bytes of one element."""
    if len(shape) > MAX_RANK:
        raise Error(f"Tensor {name!r} has rank {len(shape)}; the limit is {MAX_RANK}.")
    if any(size < 0 for size in shape):
        raise Error(f"Tensor {name!r} has a negative size: {list(shape)}.")
    # An empty axis must not excuse absurd sizes along the others.
    size_bytes = math.prod(max(int(size), 1) for size in shape) * item_bytes
    if size_bytes > MAX_TENSOR_BYTES:
        raise Error(
            f"Tensor {name!r} of shape {list(shape)} takes {size_bytes:,} bytes; the limit is {MAX_TENSOR_BYTES:,}."
        )
