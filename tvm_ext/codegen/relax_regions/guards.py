"""Makes TVM's loops safe for any values: it trusts indices, divisors and the range of converted floats."""

from collections.abc import Sequence

import tvm
import tvm_ffi
from tvm import tirx
from tvm.ir import Expr

from tvm_ext.codegen.relax_regions.loops import is_float, is_unsigned
from tvm_ext.plan import Status

_UNCHECKED_CALLS = ("packed", "call_extern", "address_of", "_ptr")
_CHECKED_INDEX = f"""
define i64 @checked_index(i64 %given, i64 %extent, ptr %status) alwaysinline {{
  %index = freeze i64 %given
  %inside = icmp ult i64 %index, %extent
  br i1 %inside, label %good, label %bad
good:
  ret i64 %index
bad:
  store i32 {Status.BAD_INDEX.value}, ptr %status
  ret i64 0
}}
"""


def guarded(body: tirx.Stmt, status: tirx.Var) -> tirx.Stmt:
    """`body` with serial loops and no pragmas. An index outside its axis becomes 0, and is reported in `status`."""
    guards = _Guards(status)
    body = tvm_ffi.structural_mutate(
        body,
        [
            (tirx.AttrStmt, lambda hint, mutator: mutator.mutate(hint.body)),
            (tirx.For, guards.loop),
            (tirx.IfThenElse, guards.branch),
            (tirx.Select, guards.select),
            (tvm.ir.Call, guards.call),
            (tvm.ir.TensorLoad, guards.load),
            (tirx.BufferStore, guards.store),
            (tirx.Cast, _cast),
            ((tirx.Max, tirx.Min), _extreme),
            ((tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod), _division),
        ],
    )
    return tirx.AttrStmt(0, "pragma_import_llvm", tvm.ir.StringImm(_CHECKED_INDEX), body) if guards.count else body


class _Guards:
    """Indices that can be proved to lie inside stay as they are, so that LLVM can vectorize their loops."""

    def __init__(self, status: tirx.Var) -> None:
        self._status = status
        self._analyzer = tvm.sym.Analyzer()
        self.count = 0

    def loop(self, loop: tirx.For, mutator: tvm_ffi.StructuralMutator) -> tirx.Stmt:
        start, extent = mutator.mutate(loop.min), mutator.mutate(loop.extent)
        if isinstance(start, tirx.IntImm) and isinstance(extent, tirx.IntImm):
            if extent.value <= 0:
                return tirx.Evaluate(0)
            self._analyzer.bind(loop.loop_var, tvm.ir.Range.from_min_extent(start, extent), True)
        return tirx.For(loop.loop_var, start, extent, tirx.ForKind.SERIAL, mutator.mutate(loop.body), step=loop.step)

    def branch(self, branch: tirx.IfThenElse, mutator: tvm_ffi.StructuralMutator) -> tirx.Stmt:
        return tirx.IfThenElse(*self._cases(branch.condition, branch.then_case, branch.else_case, mutator))

    def select(self, select: tirx.Select, mutator: tvm_ffi.StructuralMutator) -> Expr:
        # A select evaluates both cases, and the unused one may read outside.
        return tirx.if_then_else(*self._cases(select.condition, select.true_value, select.false_value, mutator))

    def call(self, call: tvm.ir.Call, mutator: tvm_ffi.StructuralMutator) -> Expr:
        name = getattr(call.op, "name", "")
        if any(part in name for part in _UNCHECKED_CALLS):
            raise NotImplementedError("its code calls TVM's runtime or another library")
        if name.endswith(".if_then_else"):
            condition, then, otherwise = call.args
            return tirx.if_then_else(*self._cases(condition, then, otherwise, mutator))
        return mutator.default_mutate(call)

    def load(self, load: tvm.ir.TensorLoad, mutator: tvm_ffi.StructuralMutator) -> Expr:
        return tirx.BufferLoad(load.source, self._indices(load.source, load.indices, mutator))

    def store(self, store: tirx.BufferStore, mutator: tvm_ffi.StructuralMutator) -> tirx.Stmt:
        indices = self._indices(store.buffer, store.indices, mutator)
        return tirx.BufferStore(store.buffer, mutator.mutate(store.value), indices)

    def _cases(self, condition: Expr, then: object, otherwise: object, mutator: tvm_ffi.StructuralMutator) -> list:
        parts = [mutator.mutate(condition)]
        for case, known in ((then, condition), (otherwise, tirx.Not(condition))):
            with self._analyzer.constraint_scope(tirx.const(True) if _reads_memory(condition) else known):
                parts.append(None if case is None else mutator.mutate(case))
        return parts

    def _indices(self, buffer: tirx.Var, indices: Sequence[Expr], mutator: tvm_ffi.StructuralMutator) -> list[Expr]:
        safe = []
        for index, extent in zip(indices, buffer.shape, strict=True):
            proved = not _reads_memory(index) and self._analyzer.can_prove(tirx.all(index >= 0, index < extent))
            index = mutator.mutate(index).astype("int64")
            if not proved:
                if extent.value == 0:
                    raise NotImplementedError("its code reads an empty tensor")
                index = tirx.call_extern("int64", "checked_index", index, extent.astype("int64"), self._status)
                self.count += 1
            safe.append(index)
        return safe


def _reads_memory(expression: Expr) -> bool:
    loads: list[Expr] = []
    tvm_ffi.structural_walk(expression, (tvm.ir.TensorLoad, loads.append))
    return bool(loads)


def _cast(cast: tirx.Cast, mutator: tvm_ffi.StructuralMutator) -> Expr:
    """LLVM leaves a float outside the integer's range undefined, unless it is told to saturate."""
    value, dtype = mutator.mutate(cast.value), str(cast.ty.dtype)
    if is_float(value) and "int" in dtype:
        return tirx.call_llvm_pure_intrin(dtype, "llvm.fptoui.sat" if dtype[0] == "u" else "llvm.fptosi.sat", value)
    return tirx.Cast(dtype, value)


def _extreme(extreme: Expr, mutator: tvm_ffi.StructuralMutator) -> Expr:
    """TVM's maximum and minimum drop a NaN on one side."""
    kind, a, b = type(extreme), mutator.mutate(extreme.a), mutator.mutate(extreme.b)
    if is_float(a):
        return tirx.call_llvm_pure_intrin(a.ty.dtype, "llvm.maximum" if kind is tirx.Max else "llvm.minimum", a, b)
    return kind(a, b)


def _division(division: Expr, mutator: tvm_ffi.StructuralMutator) -> Expr:
    """The CPU traps on dividing an integer by 0, or the least one by -1. As in NumPy, dividing by 0 gives 0."""
    kind, a, b = type(division), mutator.mutate(division.a), mutator.mutate(division.b)
    if is_float(a) or (isinstance(b, tirx.IntImm) and b.value not in (0, -1)):
        return kind(a, b)
    zero, one = tirx.const(0, b.ty.dtype), tirx.const(1, b.ty.dtype)
    traps = b.equal(zero) if is_unsigned(b) else tirx.any(b.equal(zero), b.equal(zero - one))
    instead = a * b if kind in (tirx.Div, tirx.FloorDiv) else zero
    return tirx.Select(traps, instead, kind(a, tirx.Select(traps, one, b)))
