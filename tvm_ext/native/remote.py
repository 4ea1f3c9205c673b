"""A child process, for this machine or under QEMU, whose memory and functions we drive over a socket."""

import contextlib
import ctypes
import os
import pathlib
import platform
import shutil
import signal
import socket
import subprocess
import weakref
from collections.abc import Iterator

from tvm_ext.codegen.core import backend, server, sorting, workspaces
from tvm_ext.codegen.core.steps import Step
from tvm_ext.errors import Error
from tvm_ext.memory_file import file_in_memory
from tvm_ext.native.core import native_image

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


class Remote:
    """It serves one thread at a time, and is of no use after an exception. It ends when closed or dropped."""

    def __init__(self, machine: str, inherited_file: int) -> None:
        command, program = (
            launcher(machine),
            native_image((server, backend, sorting, workspaces), machine, entry="start"),
        )
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(None)
        with theirs, file_in_memory(program) as program_file:
            theirs.settimeout(None)
            try:
                self._process = subprocess.Popen(
                    [*command, f"/proc/self/fd/{program_file}"],
                    stdin=theirs.fileno(),
                    stderr=subprocess.DEVNULL,
                    pass_fds=(program_file, inherited_file),
                    start_new_session=True,  # Ctrl-C is for the parent to handle
                )
            except OSError as error:
                raise Error(f"Cannot start {command[0]}: {error.strerror}.") from error
        self._parent = os.getpid()
        self.close = weakref.finalize(self, _stop, self._process, self._socket, self._parent)
        self._services = server.Services()
        self._receive(self._services)

    @property
    def is_usable(self) -> bool:
        """A fork's child must not speak on its parent's socket."""
        return self.close.alive and self._parent == os.getpid()

    def call(self, function: int, *arguments: int) -> int:
        self._send(bytes(Step(function, *arguments)))
        return self._result()

    def find(self, name: str, library: int = 0) -> int:
        """The address of a symbol, by default of the program or of libc; or 0."""
        with self.holding(name.encode() + b"\0") as text:
            return self.call(self._services.dlsym, library, text)

    @contextlib.contextmanager
    def holding(self, data: bytes) -> Iterator[int]:
        """The address of an aligned copy of `data` in the child."""
        address = self.call(self._services.allocate, len(data))
        if not address:
            raise Error(f"There is not enough memory for {len(data):,} more bytes.")
        self.write(address, data)
        yield address
        self.call(self._services.free, address)

    def write(self, address: int, data: bytes) -> None:
        self._send(bytes(Step(self._services.receive, address, len(data))))
        self._send(data)
        self._result()

    def read(self, address: int, size_bytes: int) -> bytearray:
        data = bytearray(size_bytes)
        self._send(bytes(Step(self._services.send, address, size_bytes)))
        self._receive(data)
        self._result()
        return data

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
