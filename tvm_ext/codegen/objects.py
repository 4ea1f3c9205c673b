"""ELF objects from TVM's LLVM. Its files stay in memory, since it aborts the process if a disk is full."""

import tvm

from tvm_ext.cpus import Cpu
from tvm_ext.memory_file import file_in_memory


def object_bytes(module: tvm.runtime.Module) -> bytes:
    """The position-independent object of a module that TVM built for an LLVM target."""
    with file_in_memory() as descriptor:
        module.write_to_file(f"/proc/self/fd/{descriptor}", "o")
        with open(descriptor, "rb", closefd=False) as file:
            return file.read()


def compile_ir(text: str, cpu: Cpu) -> bytes:
    """The object of LLVM IR, for the baseline of the CPU's architecture. Nothing is inlined or optimised."""
    with file_in_memory(f'target triple = "{cpu.triple}"\n{text}'.encode()) as descriptor:
        return object_bytes(tvm.get_global_func("ffi.Module.load_from_file.ll")(f"/proc/self/fd/{descriptor}", "ll"))
