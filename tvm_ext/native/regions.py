"""TVM's code for one foreign node, as a function of arrays."""

import ctypes
import functools
from collections.abc import Sequence

import numpy as np

from tvm_ext import cpus
from tvm_ext.codegen.linker import link
from tvm_ext.codegen.relax_regions import Signature, compile_model
from tvm_ext.errors import Error
from tvm_ext.native.library import Library
from tvm_ext.native.memory import aligned
from tvm_ext.plan import Status

_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
_UNWRITTEN = 0x7B
"""Memory starts as a pattern that no operator gives, which shows up a result that is never written."""


class LoadedRegion:
    def __init__(self, model: bytes, results: Signature, cpu: cpus.Cpu) -> None:
        region = compile_model(model, results, cpu, "kernel")
        self._results, self._workspace_bytes = results, region.workspace_bytes
        self._library = Library(link(region.objects))

    def __call__(self, inputs: Sequence[np.ndarray]) -> tuple[list[np.ndarray], Status]:
        """The inputs must have the model's shapes and types."""
        compact = [np.asarray(array, order="C") for array in inputs]
        results, workspace = [np.empty(*layout) for layout in self._results], aligned(self._workspace_bytes)
        for array in (*results, workspace):
            ctypes.memset(array.ctypes.data, _UNWRITTEN, array.nbytes)
        operands = np.array([array.ctypes.data for array in (*compact, *results)], np.uintp)
        kernel = _KERNEL(self._library.address("kernel"))
        return results, Status(kernel(operands.ctypes.data, 0, 1, workspace.ctypes.data))


_loaded = functools.lru_cache(maxsize=64)(LoadedRegion)


def run_model(model: bytes, inputs: Sequence[np.ndarray], results: Signature) -> list[np.ndarray]:
    arrays, status = _loaded(model, tuple(results), cpus.for_this_machine())(inputs)
    if status:
        raise Error("An index points outside its tensor.")
    return arrays
