"""Reads an image at coordinates from tables."""

import dataclasses

from tvm_ext.codegen.builder import Builder
from tvm_ext.codegen.kernels import functions, runs
from tvm_ext.codegen.kernels.formula import Access, Cell, Formula, Writer, load_elements, working_type
from tvm_ext.codegen.values import Index, Pointer, Value, itemsize, unravel

_ENTRY_BYTES = 16


@dataclasses.dataclass(frozen=True)
class Resize:
    """Operands: image, the table of rows, the table of columns, then the formula's. An item is a row of results.

    A table's entry is four 32-bit words: the indices of two neighbours, and their weights in the working type.
    """

    shape: tuple[int, ...]
    source: Access
    interpolates: bool
    """If not, only the first neighbour is read."""
    formula: Formula

    @property
    def items(self) -> int:
        return self.shape[0] * self.shape[1]

    def emit(self, k: Builder) -> None:
        image, row_table, column_table, writer = k.operand(), k.operand(), k.operand(), Writer(k, self.formula)
        dtype, size = self.source.dtype, itemsize(self.source.dtype)
        for item in k.items():
            batch, row = unravel(item, self.shape[:2])
            rows, row_weights = self._entry(k, row_table, row)
            for column in k.loop(self.shape[2]):
                columns, column_weights = self._entry(k, column_table, column)
                for start, pieces in runs.groups(k, self.shape[3], k.isa.lanes):
                    corners = [[image + self.source.offset_bytes([batch, y, x, start]) for y in rows] for x in columns]
                    cells = []
                    for at, count in pieces:
                        values = [
                            [load_elements(k, cell + at * size, dtype, count) for cell in pair] for pair in corners
                        ]
                        value = _mix([_mix(pair, row_weights) for pair in values], column_weights)
                        cells.append(Cell((0, 0, 0, at), count, value))
                    writer.write([batch, row, column, start], cells)

    def _entry(self, k: Builder, table: Pointer, index: Index) -> tuple[list[Value], list[Value]]:
        entry, dtype = table + index * _ENTRY_BYTES, working_type(self.source.dtype)
        neighbours = [(entry + 4 * i).load("int32").cast("int64") for i in range(1 + self.interpolates)]
        return neighbours, [(entry + 4 * i).load(dtype).broadcast(k.isa.lanes) for i in (2, 3) if self.interpolates]


def _mix(values: list[Value], weights: list[Value]) -> Value:
    if not weights:
        return values[0]
    first = values[0] * weights[0]
    return functions.multiply_add(values[1], weights[1], first) if first.is_float else first + values[1] * weights[1]
