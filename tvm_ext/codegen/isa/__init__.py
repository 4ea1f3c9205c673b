"""The vector primitives of each instruction set. Kernels are written once, in terms of these."""

from tvm_ext.codegen.isa.avx2 import Avx2
from tvm_ext.codegen.isa.avx512 import Avx512Vnni
from tvm_ext.codegen.isa.neon import Aarch64, Neon
from tvm_ext.codegen.isa.portable import InstructionSet
from tvm_ext.codegen.isa.sse2 import Sse2
from tvm_ext.cpus import Cpu

__all__ = ["InstructionSet", "for_cpu"]

_BY_CPU = {
    ("x86_64", "avx512vnni"): Avx512Vnni(),
    ("x86_64", "avx2"): Avx2(),
    ("x86_64", "generic"): Sse2(),
    ("aarch64", "neon"): Neon(),
    ("aarch64", "generic"): Aarch64(),
}


def for_cpu(cpu: Cpu) -> InstructionSet:
    return _BY_CPU[cpu.machine, cpu.name]
