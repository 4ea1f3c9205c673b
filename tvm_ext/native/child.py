"""A legacy library in a child process: to try it at no risk, or to run it under QEMU."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Sequence

import numpy as np

from tvm_ext.codegen.core.backend import KernelCall
from tvm_ext.errors import Error
from tvm_ext.memory_file import file_in_memory
from tvm_ext.native import packed_call
from tvm_ext.native.remote import Remote


class Child(Remote):
    def __init__(self, image: bytes, machine: str) -> None:
        with file_in_memory(image) as file:
            super().__init__(machine, file)
        self._library = self._open(f"/proc/self/fd/{file}")
        self._call_kernel = self.find("call_kernel")
        for slot, function in packed_call.SLOTS.items():
            if address := self.find(slot, self._library):
                self.write(address, self.find(function).to_bytes(8, sys.byteorder))

    def run(self, name: str, arguments: Sequence[np.ndarray | int], threads: int = 1) -> KernelCall | str:
        """Call a kernel on copies of the arrays, and copy them back. Returns the finished call, or why it failed."""
        function = self.find(name, self._library)
        with contextlib.ExitStack() as held:

            def send(array: np.ndarray) -> packed_call.TensorAt:
                address = held.enter_context(self.holding(array.tobytes()))
                return packed_call.TensorAt(address, array.shape, array.dtype.name)

            sent = [each if isinstance(each, int) else send(each) for each in arguments]
            record = held.enter_context(self.holding(packed_call.lay_out(0, function, sent, threads, threads)))
            self.write(record, packed_call.lay_out(record, function, sent, threads, threads))
            failed = self.call(self._call_kernel, record)
            finished = KernelCall.from_buffer(self.read(record, ctypes.sizeof(KernelCall)))
            for array, copy in zip(arguments, sent, strict=True):
                if isinstance(array, np.ndarray) and isinstance(copy, packed_call.TensorAt) and array.flags.writeable:
                    array[...] = np.ndarray(array.shape, array.dtype, self.read(copy.address, array.nbytes))
        return packed_call.message(finished) if failed else finished

    def _open(self, path: str) -> int:
        # These are found first, since finding a symbol clears the loader's error.
        dlopen, dlerror, strlen = map(self.find, ("dlopen", "dlerror", "strlen"))
        with self.holding(path.encode() + b"\0") as text:
            library = self.call(dlopen, text, os.RTLD_NOW)
        if not library:
            text = self.call(dlerror)
            reason = self.read(text, self.call(strlen, text)).decode(errors="replace")
            raise Error(f"mod.so cannot be loaded: {reason.replace(f'{path}: ', '')}.")
        return library
