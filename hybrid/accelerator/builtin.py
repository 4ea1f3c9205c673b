"""The three native callbacks, and their arguments."""

import ctypes
import functools
import itertools
from collections.abc import Sequence

import numpy as np

from hybrid.accelerator import native_callbacks
from hybrid.accelerator.native_callbacks import PackedTensor, Side
from hybrid.archive.layer_binary import Port, offsets
from tvm_ext.codegen.core.dlpack import DLTensor
from tvm_ext.formats.dtypes import CODE_AND_BITS
from tvm_ext.native import core, memory
from tvm_ext.native.plans import Runner

_CPU = 1


@functools.cache
def address(callback: str) -> int:
    """Of `quantize(side, tensors, qbuffer)`, `dequantize(side, qbuffer, tensors)` or `inference(runner, in, out)`."""
    if callback == "inference":
        return core.function("run_packed")
    return core.load_native(native_callbacks).address(callback)


class Converter:
    """The arguments of a conversion, but for its qbuffer. Like its runners, it serves one thread at a time."""

    def __init__(self, ports: Sequence[Port], runners: Sequence[Runner | None]) -> None:
        packed = (PackedTensor * len(ports))()
        for index, ((start, end), runner) in enumerate(zip(itertools.pairwise(offsets(ports)), runners, strict=True)):
            packed[index] = PackedTensor(start, end - start, runner.address if runner else 0)
        side = Side(ctypes.addressof(packed), len(ports), core.function("run_packed"))
        shapes = [(ctypes.c_int64 * len(port.shape))(*port.shape) for port in ports]
        self._tensors = [
            DLTensor(0, _CPU, 0, len(shape), *CODE_AND_BITS[port.dtype], 1, ctypes.addressof(shape))
            for port, shape in zip(ports, shapes, strict=True)
        ]
        pointers = (ctypes.c_void_p * len(ports))(*map(ctypes.addressof, self._tensors))
        self.side, self.tensors = ctypes.addressof(side), ctypes.addressof(pointers)
        self._keep = runners, packed, side, shapes, pointers

    def point_at(self, arrays: Sequence[np.ndarray]) -> None:
        """The caller keeps the arrays alive."""
        for tensor, array in zip(self._tensors, arrays, strict=True):
            tensor.data = memory.address(array)
