"""ELF objects from TVM's LLVM."""

import contextlib
import os
from collections.abc import Iterator

import tvm

from tvm_ext.cpus import Cpu


def object_bytes(module: tvm.runtime.Module) -> bytes:
    """The position-independent object of a module that TVM built for an LLVM target."""
    with _file_in_memory() as path:
        module.write_to_file(path, "o")
        with open(path, "rb") as file:
            return file.read()


def compile_ir(text: str, cpu: Cpu) -> bytes:
    """The object of LLVM IR, for the baseline of the CPU's architecture. Nothing is inlined or optimised."""
    with _file_in_memory() as path:
        with open(path, "w", encoding="utf-8") as file:
            file.write(f'target triple = "{cpu.triple}"\n{text}')
        return object_bytes(tvm.get_global_func("ffi.Module.load_from_file.ll")(path, "ll"))


@contextlib.contextmanager
def _file_in_memory() -> Iterator[str]:
    """TVM reads and writes only paths, and aborts the process if the disk is full."""
    with open(os.memfd_create("llvm"), "rb") as file:
        yield f"/proc/self/fd/{file.fileno()}"
