"""What every instruction set must do, written so that LLVM can compile it for any of them."""

from collections.abc import Sequence

import numpy as np

from tvm_ext.codegen.values import Pointer, Value, join, shuffle


class InstructionSet:
    """A subclass states its sizes and overrides the primitives for which it has something faster."""

    lanes = 4
    """The 32-bit lanes of a vector."""
    registers = 16
    fuses_multiply_add = True
    """Whether `multiply_add` rounds only once."""
    dot_bytes_type: str | None = None
    """The type of the activations that `dot_bytes` takes, if there is such an instruction."""

    @property
    def vector_bytes(self) -> int:
        return 4 * self.lanes

    def multiply_add(self, a: Value, b: Value, addend: Value) -> Value:
        return a.call("fma", b, addend)

    def dot_bytes(self, activations: Value, weights: Value, total: Value) -> Value:
        """Adds to each int32 lane the four products of its activation bytes and signed weight bytes."""
        raise NotImplementedError

    def dot_words(self, activations: Value, weights: Value, total: Value) -> Value:
        """Adds to each int32 lane the two products of its int16 halves."""
        products = activations.view("int16").cast("int32") * weights.view("int16").cast("int32")
        return total + products[::2] + products[1::2]

    def high_product(self, a: Value, b: Value) -> Value:
        """(a * b + 2**30) >> 31 in each int32 lane."""
        return ((a.cast("int64") * b.cast("int64") + 2**30) >> 31).cast("int32")

    def saturate(self, vectors: Sequence[Value], dtype: str) -> Value:
        """Four int32 vectors as one of int8 or uint8."""
        limits = np.iinfo(dtype)
        return join(vectors).clamp(limits.min, limits.max).cast(dtype)

    def saturate_low_halves(self, vectors: Sequence[Value], dtype: str, high_half: int) -> Value:
        """`saturate` of each lane minus `high_half << 16`, where that difference is known to fit int16."""
        return self.saturate([vector - (high_half << 16) for vector in vectors], dtype)

    def widen_half(self, bits: Value) -> Value:
        """float32 from the uint16 bits of float16."""
        return bits.view("float16").cast("float32")

    def narrow_half(self, value: Value) -> Value:
        """The uint16 bits of the nearest float16. An overflow sets the CPU's sticky flag."""
        return value.cast("float16").view("uint16")

    def permute(self, vector: Value, order: Sequence[int]) -> Value:
        """Reorders lanes of 32 bits or more."""
        return shuffle([vector], order)

    def look_up(self, table: Pointer, codes: Value) -> Value:
        """The byte of a 256-byte table for each uint8 lane."""
        return join([(table + codes[lane].cast("int64")).load("uint8") for lane in range(codes.lanes)])

    def load_part(self, source: Pointer, dtype: str, lanes: int, count: int) -> Value:
        """A vector whose first `count` lanes are read. No other memory is touched."""
        part = source.load(dtype, count)
        return part if count == lanes else shuffle([part], (lane % count for lane in range(lanes)))

    def store_part(self, target: Pointer, value: Value, count: int) -> None:
        """Writes the first `count` lanes."""
        target.store(value if count == value.lanes else value[:count])
