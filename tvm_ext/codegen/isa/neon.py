"""AArch64, without and with the dot product extension."""

from tvm_ext.codegen.isa.portable import InstructionSet
from tvm_ext.codegen.values import Value


class Aarch64(InstructionSet):
    registers = 32

    def high_product(self, a: Value, b: Value) -> Value:
        return a.call("aarch64.neon.sqrdmulh", b)


class Neon(Aarch64):
    dot_bytes_type = "int8"

    def dot_bytes(self, activations: Value, weights: Value, total: Value) -> Value:
        return total.call("aarch64.neon.sdot", activations.view("int8"), weights.view("int8"))
