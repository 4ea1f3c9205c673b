"""A formula with no work of the kernel's own before it."""

import dataclasses

from tvm_ext.codegen.builder import Builder
from tvm_ext.codegen.kernels import runs
from tvm_ext.codegen.kernels.blocks import Blocks
from tvm_ext.codegen.kernels.formula import Cell, Formula, Writer


@dataclasses.dataclass(frozen=True)
class Elementwise:
    """Operands: the formula's."""

    shape: tuple[int, ...]
    formula: Formula

    @property
    def items(self) -> int:
        return Blocks(self.shape).items

    def emit(self, k: Builder) -> None:
        writer, blocks = Writer(k, self.formula), Blocks(self.shape)
        for *row, left in blocks.positions(k):
            for start, pieces in runs.groups(k, blocks.columns, k.isa.lanes):
                writer.write([*row, left + start], [Cell((*[0] * len(row), at), count) for at, count in pieces])
