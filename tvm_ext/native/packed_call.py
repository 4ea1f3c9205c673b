"""The memory of one call of a legacy kernel, and the slots through which its library reaches the core."""

import array
import ctypes
from collections.abc import Sequence
from typing import NamedTuple

from tvm_ext.codegen.core import packed
from tvm_ext.codegen.core.backend import KernelCall
from tvm_ext.codegen.core.dlpack import DLTensor
from tvm_ext.formats.dtypes import CODE_AND_BITS

BARRIER_SLOT = "__TVMBackendParallelBarrier"
SLOTS = {
    "__TVMAPISetLastError": "set_last_error",
    "__TVMBackendParallelLaunch": "parallel_launch",
    BARRIER_SLOT: "parallel_barrier",
    "__TVMBackendAllocWorkspace": "allocate_workspace",
    "__TVMBackendFreeWorkspace": "free_workspace",
    "__TVMBackendGetFuncFromEnv": "find_function",
    "__TVMFuncCall": "call_function",
}
"""A library exports a null pointer for each of these that it uses."""
_CPU = 1


class TensorAt(NamedTuple):
    address: int
    shape: Sequence[int]
    dtype: str


def lay_out(base: int, function: int, arguments: Sequence[TensorAt | int], threads: int, most_threads: int) -> bytes:
    """A `KernelCall` and all that it points to, for the address `base`. The size does not depend on any address."""
    tail = bytearray()

    def append(raw: bytes) -> int:
        start = len(tail)
        tail.extend(raw + bytes(-len(raw) % 8))
        return base + ctypes.sizeof(KernelCall) + start

    def describe(tensor: TensorAt) -> int:
        shape = append(array.array("q", tensor.shape).tobytes())
        code, bits = CODE_AND_BITS[tensor.dtype]
        return append(bytes(DLTensor(tensor.address, _CPU, 0, len(tensor.shape), code, bits, lanes=1, shape=shape)))

    values = array.array("q", [each if isinstance(each, int) else describe(each) for each in arguments])
    codes = array.array("i", [packed.INTEGER if isinstance(each, int) else packed.TENSOR for each in arguments])
    head = KernelCall(
        function, append(values.tobytes()), append(codes.tobytes()), len(arguments), threads, most_threads
    )
    return bytes(head) + tail


def message(finished: KernelCall) -> str:
    """What a failed kernel said, without the source of its assertion."""
    text = finished.message.decode(errors="replace")
    if text.startswith("Assert fail:"):
        explanation = [part for part in text.split(", ") if " expected " in part or " should " in part]
        text = explanation[-1] if explanation else text.partition(", Argument ")[2] or text
    return text or "it gave no reason"
