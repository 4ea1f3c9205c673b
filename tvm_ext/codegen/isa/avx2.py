"""x86-64 with AVX2, FMA and F16C. Its byte multiply saturates, so 8-bit products are made from int16."""

from tvm_ext.codegen.isa.portable import InstructionSet
from tvm_ext.codegen.isa.sse2 import Sse2
from tvm_ext.codegen.values import Pointer, Value, join


class Avx2(Sse2):
    lanes = 8
    fuses_multiply_add = True
    intrinsic = pack_intrinsic = "x86.avx2.{}"

    widen_half = InstructionSet.widen_half
    narrow_half = InstructionSet.narrow_half

    def look_up(self, table: Pointer, codes: Value) -> Value:
        """A byte shuffle reads 16 entries, and gives zero where the top bit of its index is set."""
        result = codes.like(0)
        for start in range(0, 256, 16):
            entries = (table + start).load("uint8", 16)
            index = (codes ^ start).call("uadd.sat", codes.like(0x70))
            result |= join([entries, entries]).call("x86.avx2.pshuf.b", index)
        return result
