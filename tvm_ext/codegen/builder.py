"""Writes one kernel as TIR that needs no passes: straight-line code, loops and branches."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import tvm
from tvm import tirx

from tvm_ext.codegen.values import Expr, Index, Pointer, Value, least, literal, vector_type
from tvm_ext.plan import Status
from tvm_ext.sizes import ALIGNMENT, ceil_div, round_up

if TYPE_CHECKING:
    from tvm_ext.codegen.isa import InstructionSet

Statement = Any
_Block = list[Value | Callable[[], Statement]]

# TVM simplifies each expression that is bound to a variable, with earlier ones substituted. That takes exponential
# time on a deep formula and fails on some constants. So only loads and short indices are bound; other values go
# through a register cell, which takes longer to write but which LLVM removes.
_LARGEST_BINDING = 8


class Builder:
    """The body of `int32 kernel(void **operands, int64 first, int64 last, void *workspace)`."""

    def __init__(self, isa: InstructionSet) -> None:
        self.isa = isa
        self.workspace_bytes = 0
        self.failure = Status(0)
        self.epoch = 0
        """Counts side effects. A value is folded into its only user if none lies between them."""
        self._block: _Block = []
        self._declarations: list[Statement] = []
        self._operand_count = 0
        self._parameters = [_pointer("int64"), tirx.Var("first", "int64"), tirx.Var("last", "int64"), _pointer("uint8")]
        self._addresses = self._buffer(self._parameters[0], "int64")
        self._workspace = Pointer(self._buffer(self._parameters[3], "uint8"), self.constant(0))
        self.first, self.last = (self._known(variable, "int64", 1) for variable in self._parameters[1:3])

    def operand(self) -> Pointer:
        """The next of the kernel's operands."""
        address, pointer = tirx.BufferLoad(self._addresses, [self._operand_count]), _pointer("uint8")
        self._operand_count += 1
        self._declarations.append(tirx.Bind(pointer, tirx.reinterpret(pointer.ty, address)))
        return Pointer(self._buffer(pointer, "uint8"), self.constant(0))

    def allocate(self, size_bytes: int) -> Pointer:
        """An aligned part of the thread's workspace."""
        start = self._workspace + self.workspace_bytes
        self.workspace_bytes += round_up(size_bytes, ALIGNMENT)
        return start

    def constant(self, number: float, dtype: str = "int64", lanes: int = 1) -> Value:
        return self._known(literal(number, dtype, lanes), dtype, lanes)

    def index(self, index: Index) -> Value:
        return index if isinstance(index, Value) else self.constant(index)

    def hidden_zero(self, dtype: str = "int64", lanes: int = 1, variant: int = 0) -> Value:
        """A zero that LLVM cannot know to be one, or to equal that of another variant, and so cannot reason past."""
        return (self.first >> (63 - variant % 16)).cast(dtype).broadcast(lanes)

    def lane_numbers(self, lanes: int) -> Value:
        return self._known(tirx.Ramp(literal(0, "int32"), literal(1, "int32"), lanes), "int32", lanes)

    def first_lanes(self, count: int, lanes: int) -> Value:
        """A mask that is true in the first `count` lanes."""
        return self.lane_numbers(lanes) < count

    def variable(self, initial: Value) -> Variable:
        return Variable(self._cell(initial.dtype, initial.lanes), initial)

    def define(self, dtype: str, lanes: int, make: Callable[..., Expr], *operands: Value) -> Value:
        """The value that `make` gives for the operands' expressions."""
        self._use(operands)
        value = Value(self, dtype, lanes, make, operands)
        self._block.append(value)
        return value

    def perform(self, make: Callable[..., Statement], *operands: Value) -> None:
        """The statement that `make` gives for the operands' expressions."""
        self._use(operands)
        self._block.append(lambda: make(*(operand.expr for operand in operands)))
        self.epoch += 1

    def loop(self, count: Index) -> Iterator[Index]:
        """`for i in k.loop(n)` writes its body once, inside a loop. It is skipped if n is known to be zero."""
        if isinstance(count, int) and count <= 1:
            yield from range(count)
            return
        counter = tirx.Var("i", "int64")
        with self._nested(lambda n, body: tirx.For(counter, literal(0), n, tirx.ForKind.SERIAL, body), count):
            yield self._known(counter, "int64", 1)

    def items(self) -> Iterator[Value]:
        """Loops over the work items of this call."""
        for i in self.loop(self.last - self.first):
            yield self.first + i

    def tiles(self, count: int, tile: int) -> Iterator[Index]:
        """Loops over the starts of tiles. The last moves back to overlap its neighbour, so no tile is partial."""
        for i in self.loop(ceil_div(count, tile)):
            yield tile_start(i, tile, count)

    def when(self, condition: Value) -> contextlib.AbstractContextManager[None]:
        return self._nested(lambda test, body: tirx.IfThenElse(test, body, None), condition)

    def fail(self, status: Status) -> None:
        """Leaves the kernel. TIR can return only 0 or -1, so whoever compiles it must turn that into `failure`."""
        self.failure = status
        self.perform(lambda: tirx.Evaluate(tirx.tvm_throw_last_error()))

    def finish(self, symbol: str, target: tvm.target.Target) -> tirx.PrimFunc:
        self.perform(tirx.Return, self.constant(0, "int32"))
        body = self._statements(self._block)
        function = tirx.PrimFunc(
            self._parameters, tirx.SeqStmt([*self._declarations, *body]), ret_type=tvm.ir.PrimType("int32")
        )
        return function.with_attr({"global_symbol": symbol, "target": target})

    @contextlib.contextmanager
    def _nested(self, make: Callable[[Expr, Statement], Statement], operand: Index) -> Iterator[None]:
        inner: _Block = []
        self.perform(lambda expr: make(expr, tirx.stmt_seq(*self._statements(inner))), self.index(operand))
        outer, self._block = self._block, inner
        yield
        self._block = outer
        self.epoch += 1

    def _use(self, operands: Sequence[Value]) -> None:
        for operand in operands:
            operand.uses += 1 if operand.epoch == self.epoch else 2

    def _statements(self, block: _Block) -> list[Statement]:
        statements = []
        for entry in block:
            if not isinstance(entry, Value):
                statements.append(entry())
            elif entry.uses:
                entry.expr = entry.make(*(operand.expr for operand in entry.operands))
                entry.weight += sum(operand.weight for operand in entry.operands)
                if entry.uses > 1:
                    statements.append(self._name(entry))
        return statements or [tirx.Evaluate(0)]

    def _name(self, value: Value) -> Statement:
        expr = value.expr
        if value.is_load or (value.dtype == "int64" and value.lanes == 1 and value.weight <= _LARGEST_BINDING):
            value.expr = tirx.Var("v", expr.ty)
            return tirx.Bind(value.expr, expr)
        cell = self._cell("int32" if value.dtype == "bool" else value.dtype, value.lanes)
        value.expr, value.weight = tirx.BufferLoad(cell, [literal(0)]), 1
        if value.dtype == "bool":  # TVM stores and loads bool vectors in different widths
            value.expr = tirx.NE(value.expr, literal(0, "int32", value.lanes))
            expr = tirx.Cast(vector_type("int32", value.lanes), expr)
        return tirx.BufferStore(cell, expr, [literal(0)])

    def _known(self, expr: Expr, dtype: str, lanes: int) -> Value:
        value = Value(self, dtype, lanes, lambda: expr)
        value.expr = expr
        return value

    def _buffer(self, pointer: Expr, dtype: str) -> Any:
        buffer = tirx.decl_buffer((1 << 40,), dtype, layout=None)
        self._declarations.append(tirx.DeclBuffer(buffer, data=pointer))
        return buffer

    def _cell(self, dtype: str, lanes: int) -> Any:
        cell = tirx.decl_buffer((1,), vector_type(dtype, lanes), "cell", scope="local", layout=None)
        self._declarations.append(tirx.AllocBuffer(cell))
        return cell


class Variable:
    """A register that is carried through loops and branches."""

    def __init__(self, cell: Any, initial: Value) -> None:
        self._cell, self._like = cell, initial
        self._read = tirx.BufferLoad(cell, [literal(0)])
        self.set(initial)

    def get(self) -> Value:
        return self._like.builder.define(self._like.dtype, self._like.lanes, lambda: self._read)

    def set(self, value: Value) -> None:
        value.builder.perform(lambda expr: tirx.BufferStore(self._cell, expr, [literal(0)]), value)


def tile_start(index: Index, tile: int, count: int) -> Index:
    """Where a tile starts if the last one moves back to end at `count`."""
    return least(index * tile, count - tile) if count % tile else index * tile


def _pointer(dtype: str) -> Expr:
    return tirx.Var("p", tvm.ir.PointerType(tvm.ir.PrimType(dtype), "global"))
