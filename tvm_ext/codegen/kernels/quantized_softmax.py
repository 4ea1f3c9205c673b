"""TFLite Micro's integer softmax."""

import dataclasses

from tvm_ext.codegen.builder import Builder
from tvm_ext.codegen.kernels.formula import Writer
from tvm_ext.codegen.kernels.rows import RowKernel, mapped
from tvm_ext.codegen.values import Index, Pointer, Value


@dataclasses.dataclass(frozen=True)
class QuantizedSoftmax(RowKernel):
    """Gives each share in units of 1/256.

    Operands: the rows, int32 exponentials of the 256 distances below a row's greatest value, then the formula's.
    """

    def emit(self, k: Builder) -> None:
        source, table, writer = k.operand(), k.operand(), Writer(k, self.formula)
        buffer = k.allocate(4 * (self.shape[-1] + k.isa.lanes))
        for row, start in self.rows(k, source):
            greatest = self.fold(k, "max", "int32", self.reader(k, start))[0].cast("int64")
            total = k.variable(k.constant(0))
            for i in k.loop(self.shape[-1]):
                exponential = (table + 4 * (greatest - (start + i).load(self.source.dtype).cast("int64"))).load("int32")
                (buffer + 4 * i).store(exponential)
                total.set(total.get() + ((exponential.cast("int64") + 2**11) >> 12))
            self._share_out(k, writer, row, buffer, total.get())

    def _share_out(self, k: Builder, writer: Writer, row: list[Index], exponentials: Pointer, total: Value) -> None:
        zeros = total.call("ctlz", k.constant(False, "bool"))
        normalized = ((total << zeros).view("uint64") >> 32).view("int64")
        factor = _reciprocal(normalized).cast("int32").broadcast(k.isa.lanes)
        # A share has 31 bits, so any longer shift gives 0, as a shift by 32 does.
        shift = (66 - zeros).at_most(31).cast("int32").broadcast(k.isa.lanes)
        shares = mapped(
            lambda x: ((k.isa.high_product(factor, x) >> shift) + 1) >> 1, self.reader(k, exponentials, "int32")
        )
        self.write_row(k, writer, row, shares)


def _reciprocal(value: Value) -> Value:
    """2**62 / value for 2**31 <= value < 2**32, by three steps of Newton's method."""

    def high_product(a: Value, b: Value | int) -> Value:
        return (a * b + 2**30) >> 31

    half = value >> 1
    estimate = high_product(half, -1010580540) + 1515870810
    for _ in range(3):
        estimate += 4 * high_product(estimate, 2**29 - high_product(half, estimate))
    return (2 * estimate).at_most(2**31 - 1)
