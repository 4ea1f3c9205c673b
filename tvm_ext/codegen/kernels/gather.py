"""Copies the rows that an index operand names."""

import dataclasses

from tvm_ext.codegen.builder import Builder
from tvm_ext.codegen.kernels import runs
from tvm_ext.codegen.kernels.blocks import Blocks
from tvm_ext.codegen.values import itemsize
from tvm_ext.plan import Status


@dataclasses.dataclass(frozen=True)
class Gather:
    """Operands, all compact: data[outer, choices, row], indices[count] and the result[outer, count, row]."""

    outer: int
    choices: int
    count: int
    row_bytes: int
    index_type: str

    @property
    def _blocks(self) -> Blocks:
        return Blocks((self.outer, self.count, self.row_bytes), splits_rows=False)

    @property
    def items(self) -> int:
        return self._blocks.items

    def emit(self, k: Builder) -> None:
        data, indices, result = k.operand(), k.operand(), k.operand()
        for outer, i, _ in self._blocks.positions(k):
            index = (indices + i * itemsize(self.index_type)).load(self.index_type).cast("int64")
            if self.index_type.startswith("int"):
                index = (index < 0).select(index + self.choices, index)
            with k.when((index < 0) | (index >= self.choices)):
                k.fail(Status.BAD_INDEX)
            source = data + (index + outer * self.choices) * self.row_bytes
            target = result + (i + outer * self.count) * self.row_bytes
            for start, at, count in runs.vectors(k, self.row_bytes, k.isa.vector_bytes):
                value = k.isa.load_part(source + start + at, "uint8", k.isa.vector_bytes, count)
                k.isa.store_part(target + start + at, value, count)
