"""The baseline of x86-64, which has neither a fused multiply-add nor float16."""

from collections.abc import Sequence

from tvm_ext.codegen.isa.portable import InstructionSet
from tvm_ext.codegen.values import Value, shuffle

_REBIAS = (127 - 15) << 23
"""The difference between the exponent fields of equal float32 and float16 numbers."""


class Sse2(InstructionSet):
    fuses_multiply_add = False
    intrinsic = "x86.sse2.{}"
    pack_intrinsic = "x86.sse2.{}.128"

    def multiply_add(self, a: Value, b: Value, addend: Value) -> Value:
        return super().multiply_add(a, b, addend) if self.fuses_multiply_add else a * b + addend

    def dot_words(self, activations: Value, weights: Value, total: Value) -> Value:
        name = self.intrinsic.format("pmadd.wd")
        return total + activations.view("int16").call(name, weights.view("int16"), dtype="int32")

    def high_product(self, a: Value, b: Value) -> Value:
        """The multiplier takes the low halves of 64-bit lanes, so even and odd lanes go separately."""
        if a.lanes == 1:
            return super().high_product(a, b)
        even_lanes = [(x.view("int64") << 32) >> 32 for x in (a, b)]
        odd_lanes = [x.view("int64") >> 32 for x in (a, b)]
        products = [((x * y + 2**30) << 1).view("int32") for x, y in (even_lanes, odd_lanes)]
        return shuffle(products, (lane + a.lanes if lane % 2 else lane + 1 for lane in range(a.lanes)))

    def saturate(self, vectors: Sequence[Value], dtype: str) -> Value:
        name = self.pack_intrinsic.format("packssdw")
        words = [vectors[i].call(name, vectors[i + 1], dtype="int16") for i in (0, 2)]
        # A pack works within each 128 bits, which leaves groups of four bytes transposed.
        order = (4 * group + vector for vector in range(4) for group in range(self.lanes // 4))
        return shuffle([self.pack_words(words, dtype).view("int32")], order).view(dtype)

    def pack_words(self, words: Sequence[Value], dtype: str) -> Value:
        name = self.pack_intrinsic.format("packuswb" if dtype == "uint8" else "packsswb")
        return words[0].call(name, words[1], dtype=dtype)

    def widen_half(self, bits: Value) -> Value:
        wide = bits.cast("int32")
        magnitude = wide & 0x7FFF
        normal = (magnitude << 13) + (magnitude >= 0x7C00).select(wide.like(2 * _REBIAS), _REBIAS)
        subnormal = (magnitude.cast("float32") * 2.0**-24).view("int32")
        return ((magnitude < 0x400).select(subnormal, normal) | ((wide ^ magnitude) << 16)).view("float32")

    def narrow_half(self, value: Value) -> Value:
        size = abs(value)
        bits = size.view("int32")
        normal = (bits - _REBIAS + 0xFFF + ((bits >> 13) & 1)) >> 13
        subnormal = (size + 0.5).view("int32") - 0x3F000000
        # This product overflows float32, and so sets the sticky flag, just where the value overflows float16.
        beyond = ((size + 16.0) * 2.0**112).view("int32") >> 13
        finite = (size < 2.0**-14).select(subnormal, normal)
        result = (beyond >= 0x3FC00).select(beyond & 0x7E00, finite)
        return (result | ((value.view("int32") >> 16) & 0x8000)).cast("uint16")
