"""The mod.so of a TVM 0.19 archive, opened from memory, as steps."""

import abc
import ctypes
import os
import platform
import threading
import typing
from collections.abc import Sequence

import numpy as np

from tvm_ext.codegen.core import packed
from tvm_ext.codegen.core.backend import KernelCall
from tvm_ext.errors import Error
from tvm_ext.formats.graph_json import Entry
from tvm_ext.formats.library import read_exports
from tvm_ext.native import cache, core, packed_call
from tvm_ext.native.library import Library
from tvm_ext.native.memory import address, aligned
from tvm_ext.native.steps import Step, call, python_step
from tvm_ext.plan import Status

if typing.TYPE_CHECKING:
    from tvm_ext.native.child import Child

_LINKED_PARAMS = "_lookup_linked_param"


def open_library(image: bytes, calls: Sequence[tuple[str, Sequence[Entry]]]) -> "LegacyLibrary":
    """This runs the library's code. `calls` are the functions that will be called, each with its arguments."""
    machine, exports = read_exports(image)
    if missing := [name for name, _ in calls if name not in exports]:
        raise Error(f"mod.so lacks the function {missing[0]!r}, which mod.json calls.")
    if machine != platform.machine():
        return _Emulated(image, machine, exports)
    distinct = {repr((name, [(e.shape, e.dtype) for e in entries])): (name, entries) for name, entries in calls}

    def try_once() -> list[bytes]:
        from tvm_ext.native.trial import try_library

        try_library(image, machine, list(distinct.values()))
        return []

    cache.cached(["trial", _cpu_flags(), image, *distinct], try_once)
    return _InProcess(image, exports)


def _cpu_flags() -> str:
    with open("/proc/cpuinfo") as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")


class LegacyLibrary(abc.ABC):
    def __init__(self, exports: typing.Container[str]) -> None:
        self._exports = exports

    def step(self, name: str, arrays: Sequence[np.ndarray], threads: int = 1) -> Step:
        """A call on compact arrays that are aligned to 64 bytes: inputs, then outputs."""
        return self._step(name, arrays, 1 if packed_call.BARRIER_SLOT in self._exports else threads)

    def linked_param(self, entry: Entry) -> np.ndarray | None:
        """The value that an older library holds for an entry, if any."""
        if _LINKED_PARAMS not in self._exports:
            return None
        found = self._call(_LINKED_PARAMS, [entry.storage_id])
        if isinstance(found, str) or found.result_code != packed.HANDLE or not found.result:
            return None
        return np.ndarray(entry.shape, entry.dtype, self._read(found.result, entry.size_bytes))

    @abc.abstractmethod
    def _step(self, name: str, arrays: Sequence[np.ndarray], threads: int) -> Step: ...

    @abc.abstractmethod
    def _call(self, name: str, arguments: Sequence[int]) -> KernelCall | str:
        """The finished call, or why it failed."""

    @abc.abstractmethod
    def _read(self, start: int, size_bytes: int) -> bytes | bytearray: ...


class _InProcess(LegacyLibrary):
    def __init__(self, image: bytes, exports: typing.Container[str]) -> None:
        super().__init__(exports)
        # Its own helpers for fp16 must win over libgcc's, which have the same names and may pass values differently.
        self._library = Library(image, os.RTLD_DEEPBIND)
        for slot, function in packed_call.SLOTS.items():
            if slot in exports and (place := self._library.address(slot)):
                ctypes.c_int64.from_address(place).value = core.function(function)

    def _step(self, name: str, arrays: Sequence[np.ndarray], threads: int) -> Step:
        tensors = [packed_call.TensorAt(address(array), array.shape, array.dtype.name) for array in arrays]
        record = self._prepare(name, tensors, threads)
        keep = (self, record, arrays)
        return Step(
            core.function("call_kernel"), (ctypes.addressof(record),), keep, lambda: packed_call.message(record)
        )

    def _call(self, name: str, arguments: Sequence[int]) -> KernelCall | str:
        record = self._prepare(name, arguments, 1)
        return packed_call.message(record) if call(core.function("call_kernel"), ctypes.addressof(record)) else record

    def _read(self, start: int, size_bytes: int) -> bytes:
        return ctypes.string_at(start, size_bytes)

    def _prepare(self, name: str, arguments: Sequence[packed_call.TensorAt | int], threads: int) -> KernelCall:
        function = self._library.address(name)
        if not function:
            raise Error(f"mod.so lacks the function {name!r}.")
        block = aligned(len(packed_call.lay_out(0, function, arguments, 1, threads)))
        block.data[:] = packed_call.lay_out(address(block), function, arguments, 1, threads)
        return KernelCall.from_buffer(block.data)


class _Emulated(LegacyLibrary):
    """Under QEMU. The process is started again after a crash, an interruption or a fork."""

    def __init__(self, image: bytes, machine: str, exports: typing.Container[str]) -> None:
        super().__init__(exports)
        self._image, self._machine = image, machine
        self._locks: dict[int, threading.Lock] = {}
        """By process, because a fork may copy a lock that is held."""
        self._child: Child | None = None
        self._running_child()

    def _step(self, name: str, arrays: Sequence[np.ndarray], threads: int) -> Step:
        outcomes: list[KernelCall | str] = [""]

        def run() -> Status:
            outcomes[0] = self._call(name, arrays, threads)
            return Status.FAILED if isinstance(outcomes[0], str) else Status(0)

        return python_step(run)._replace(explain=lambda: str(outcomes[0]))

    def _call(self, name: str, arguments: Sequence[np.ndarray | int], threads: int = 1) -> KernelCall | str:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            child = self._running_child()
            try:
                return child.run(name, arguments, threads)
            except BaseException:
                child.close()
                raise

    def _read(self, start: int, size_bytes: int) -> bytearray:
        return self._running_child().read(start, size_bytes)

    def _running_child(self) -> "Child":
        from tvm_ext.native.child import Child

        if self._child is None or not self._child.is_usable:
            self._child = Child(self._image, self._machine)
        return self._child
