"""x86-64 with AVX-512 and its byte dot product."""

from collections.abc import Sequence

from tvm_ext.codegen.isa.avx2 import Avx2
from tvm_ext.codegen.values import Pointer, Value, shuffle


class Avx512Vnni(Avx2):
    lanes = 16
    registers = 32
    dot_bytes_type = "uint8"
    pack_intrinsic = "x86.avx512.{}.512"

    def dot_bytes(self, activations: Value, weights: Value, total: Value) -> Value:
        return total.call("x86.avx512.vpdpbusd.512", activations.view("uint8"), weights.view("int8"))

    def dot_words(self, activations: Value, weights: Value, total: Value) -> Value:
        return total.call("x86.avx512.vpdpwssd.512", activations.view("int16"), weights.view("int16"))

    def saturate_low_halves(self, vectors: Sequence[Value], dtype: str, high_half: int) -> Value:
        """Two word shuffles gather the low halves, with no subtraction."""
        halves = [vector.view("int16") for vector in vectors]
        words = [shuffle(halves[i : i + 2], range(0, 64, 2)) for i in (0, 2)]
        return shuffle([self.pack_words(words, dtype).view("int64")], (0, 2, 4, 6, 1, 3, 5, 7)).view(dtype)

    def permute(self, vector: Value, order: Sequence[int]) -> Value:
        """LLVM turns some known orders into three instructions, so the order is hidden from it."""
        if vector.dtype != "int32":
            return super().permute(vector, order)
        k = vector.builder
        zeros = k.hidden_zero("int32", self.lanes)
        return vector.call("x86.avx512.permvar.si.512", shuffle([k.lane_numbers(self.lanes)], order) + zeros)

    def look_up(self, table: Pointer, codes: Value) -> Value:
        """A word permute reads 64 pairs of entries. Not every CPU with VNNI has the byte permute."""
        parts = [(table + start).load("uint16", 32) for start in range(0, 256, 64)]

        def entries(code: Value) -> Value:
            low, high = (parts[i].call("x86.avx512.vpermi2var.hi.512", code >> 1, parts[i + 1]) for i in (0, 2))
            pair = (code & 0x80).equals(0).select(low, high)
            return (code & 1).equals(0).select(pair, pair >> 8)

        words = codes.view("uint16")
        return ((entries(words) & 0xFF) | (entries(words >> 8) << 8)).view("uint8")

    def load_part(self, source: Pointer, dtype: str, lanes: int, count: int) -> Value:
        if count.bit_count() == 1:
            return super().load_part(source, dtype, lanes, count)
        return source.load_masked(source.base.builder.first_lanes(count, lanes), dtype)

    def store_part(self, target: Pointer, value: Value, count: int) -> None:
        if count.bit_count() == 1 or count == value.lanes:
            super().store_part(target, value, count)
        else:
            target.store_masked(value.builder.first_lanes(count, value.lanes), value)
