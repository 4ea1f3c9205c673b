"""A legacy library in a child process: to try it at no risk, or to run it under QEMU."""

import ctypes
import os
import pathlib
import platform
import shutil
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Sequence

import numpy as np

from tvm_ext.codegen.core import backend, server, sorting
from tvm_ext.codegen.core.steps import Step
from tvm_ext.errors import Error
from tvm_ext.native import packed_call
from tvm_ext.native.core import native_image
from tvm_ext.native.library import file_in_memory
from tvm_ext.native.memory import ALIGNMENT

_FOREIGN = {
    "aarch64": ("lib/ld-linux-aarch64.so.1", "libc6-arm64-cross"),
    "x86_64": ("lib64/ld-linux-x86-64.so.2", "libc6-amd64-cross"),
}
"""For each machine, its dynamic loader and the Debian package that holds it."""


class ChildDied(Error):
    def __init__(self, returncode: int) -> None:
        self.signal = -returncode
        cause = signal.strsignal(self.signal) if self.signal > 0 else f"exit status {returncode}"
        super().__init__(f"The code of mod.so crashed in a child process: {cause}.")


def launcher(machine: str) -> list[str]:
    """The command that runs a program for `machine` here."""
    if machine == platform.machine():
        from elftools.elf.elffile import ELFFile

        with open("/proc/self/exe", "rb") as python:
            return [os.fsdecode(next(ELFFile(python).iter_segments("PT_INTERP")).data().rstrip(b"\0"))]
    refusal = f"mod.so is built for {machine} and this host is {platform.machine()}. It can still be inspected."
    if machine not in _FOREIGN:
        raise Error(refusal)
    loader, package = _FOREIGN[machine]
    qemu = shutil.which(f"qemu-{machine}") or shutil.which(f"qemu-{machine}-static")
    roots = [os.environ.get("QEMU_LD_PREFIX"), f"/usr/{machine}-linux-gnu", "/"]
    root = next((root for root in roots if root and pathlib.Path(root, loader).exists()), None)
    if not qemu or not root:
        raise Error(
            f"{refusal} To run it, install QEMU's qemu-{machine} and a C library for it: on Debian and Ubuntu, "
            f"qemu-user and {package}; elsewhere, set QEMU_LD_PREFIX to the folder that holds {loader}."
        )
    return [qemu, "-L", root, str(pathlib.Path(root, loader))]


class Child:
    """One process with the library loaded. It serves one thread at a time, and is of no use after an exception."""

    def __init__(self, image: bytes, machine: str) -> None:
        command = launcher(machine)
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(None)
        program = native_image((server, backend, sorting), machine, entry="start")
        with theirs, file_in_memory(program) as program_file, file_in_memory(image) as library_file:
            try:
                self._process = subprocess.Popen(
                    [*command, f"/proc/self/fd/{program_file}"],
                    stdin=theirs.fileno(),
                    stderr=subprocess.DEVNULL,
                    pass_fds=(program_file, library_file),
                    start_new_session=True,  # Ctrl-C is for the parent to handle
                )
            except OSError as error:
                raise Error(f"Cannot start {command[0]}: {error.strerror}.") from error
        self.parent = os.getpid()
        self.close = weakref.finalize(self, _stop, self._process, self._socket, self.parent)
        self._services = server.Services()
        self._receive(self._services)
        self._block, self._block_bytes = 0, 0
        self._addresses: dict[tuple[int, str], int] = {}
        self._library = self._open(f"/proc/self/fd/{library_file}")

    def run(self, name: str, arguments: Sequence[np.ndarray | int], threads: int = 1) -> backend.KernelCall | str:
        """Call a kernel on copies of the arrays, and copy them back. Returns the finished call, or why it failed."""
        function, call_kernel = self._find(name, self._library), self._find("call_kernel")
        arrays = [each for each in arguments if isinstance(each, np.ndarray)]
        starts = np.cumsum([0, *(array.nbytes + -array.nbytes % ALIGNMENT for array in arrays)]).tolist()

        def lay_out(base: int) -> bytes:
            places = (
                packed_call.TensorAt(base + start, a.shape, a.dtype.name)
                for start, a in zip(starts, arrays, strict=False)
            )
            described = [each if isinstance(each, int) else next(places) for each in arguments]
            return packed_call.lay_out(base + starts[-1], function, described, threads, threads)

        base = self._reserve(starts[-1] + len(lay_out(0)))
        for start, array in zip(starts, arrays, strict=False):
            self._write(base + start, array.tobytes())
        self._write(base + starts[-1], lay_out(base))
        failed = self._call(call_kernel, base + starts[-1])
        finished = backend.KernelCall.from_buffer(self.read(base + starts[-1], ctypes.sizeof(backend.KernelCall)))
        for start, array in zip(starts, arrays, strict=False):
            if array.flags.writeable:
                array[...] = np.ndarray(array.shape, array.dtype, self.read(base + start, array.nbytes))
        return packed_call.message(finished) if failed else finished

    def read(self, address: int, size_bytes: int) -> bytearray:
        data = bytearray(size_bytes)
        self._send(bytes(Step(self._services.send, address, size_bytes)))
        self._receive(data)
        self._result()
        return data

    def _open(self, path: str) -> int:
        dlopen, dlerror, strlen = map(self._find, ("dlopen", "dlerror", "strlen"))
        library = self._call(dlopen, self._text(path), os.RTLD_NOW)
        if not library:
            text = self._call(dlerror)
            reason = self.read(text, self._call(strlen, text)).decode(errors="replace")
            raise Error(f"mod.so cannot be loaded: {reason.replace(f'{path}: ', '')}.")
        for slot, function in packed_call.SLOTS.items():
            if address := self._find(slot, library):
                self._write(address, self._find(function).to_bytes(8, sys.byteorder))
        return library

    def _find(self, name: str, library: int = 0) -> int:
        if (library, name) not in self._addresses:
            self._addresses[library, name] = self._call(self._services.dlsym, library, self._text(name))
        return self._addresses[library, name]

    def _reserve(self, size_bytes: int) -> int:
        """Room in the child, until the next use of this."""
        if size_bytes > self._block_bytes:
            outgrown, self._block, self._block_bytes = (
                self._block,
                self._call(self._services.allocate, size_bytes),
                size_bytes,
            )
            if not self._block:
                raise Error(f"There is not enough memory for {size_bytes:,} more bytes.")
            if outgrown:
                self._call(self._find("free"), outgrown)
        return self._block

    def _text(self, text: str) -> int:
        raw = text.encode() + b"\0"
        address = self._call(self._services.allocate, len(raw))
        self._write(address, raw)
        return address

    def _write(self, address: int, data: bytes) -> None:
        self._send(bytes(Step(self._services.receive, address, len(data))))
        self._send(data)
        self._result()

    def _call(self, function: int, *arguments: int) -> int:
        self._send(bytes(Step(function, *arguments)))
        return self._result()

    def _result(self) -> int:
        result = ctypes.c_int64()
        self._receive(result)
        return result.value

    def _send(self, data: bytes) -> None:
        try:
            self._socket.sendall(data, socket.MSG_NOSIGNAL)
        except ConnectionError:
            raise ChildDied(self._process.wait()) from None

    def _receive(self, buffer: bytearray | ctypes.Structure | ctypes.c_int64) -> None:
        unfilled = memoryview(buffer).cast("B")
        while unfilled:
            try:
                count = self._socket.recv_into(unfilled)
            except ConnectionError:
                count = 0
            if not count:
                raise ChildDied(self._process.wait())
            unfilled = unfilled[count:]


def _stop(process: subprocess.Popen[bytes], connection: socket.socket, parent: int) -> None:
    connection.close()
    if os.getpid() == parent:
        process.kill()
    process.wait()
