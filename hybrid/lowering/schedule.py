"""The calls of one graph as they are decided, and where each of its tensors lies."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from hybrid.graph import Graph, Tensor
from hybrid.graph.allocation import plan_offsets
from hybrid.lowering.constants import Constants
from hybrid.lowering.terms import Epilogue, Term
from hybrid.lowering.views import Buffer, View, collapse
from tvm_ext.codegen.kernels import Kernel, Module
from tvm_ext.codegen.kernels.copy import Copy, Transposition
from tvm_ext.codegen.kernels.elementwise import Elementwise
from tvm_ext.codegen.values import itemsize
from tvm_ext.plan import FIRST_TENSOR, SCRATCH, Call, Operand, Plan
from tvm_ext.sizes import ALIGNMENT

PARALLEL_WORK = 24_000
"""In vector instructions. Below this, moving the data between cores costs more than sharing the work saves."""


def code_shift(logical: str, stored: str) -> int:
    """What is added to the codes of one 8-bit type to hold them in another."""
    return 0 if logical == stored else int(np.iinfo(stored).min) - int(np.iinfo(logical).min)


@dataclasses.dataclass(frozen=True)
class _Pending:
    """A call whose scratch buffers have no offsets yet."""

    call: Call
    operands: list[tuple[Buffer | None, Operand]]
    """With the buffer, for those that lie in scratch."""

    @property
    def scratch(self) -> list[Buffer]:
        return [buffer for buffer, _ in self.operands if buffer]

    def placed(self, offsets: Mapping[Buffer, int]) -> Call:
        operands = (
            Operand(SCRATCH, offsets[buffer] + at.offset_bytes) if buffer else at for buffer, at in self.operands
        )
        return msgspec.structs.replace(self.call, operands=tuple(operands))


class Schedule:
    def __init__(self, graph: Graph, module: Module, constants: Constants) -> None:
        self.isa, self.module, self.constants = module.isa, module, constants
        tensors = (*graph.inputs, *graph.outputs)
        ends = [View.new(tensor.shape, tensor.dtype, FIRST_TENSOR + i) for i, tensor in enumerate(tensors)]
        self.results = list(zip(graph.outputs, ends[len(graph.inputs) :], strict=True))
        self.views = dict(zip(graph.inputs, ends, strict=False))
        self.wishes = dict(reversed(self.results))
        """Where it would save a copy to produce a tensor."""
        self.sources: tuple[str, ...] = ()
        """The source nodes that calls are now made for."""
        self._calls: list[_Pending] = []
        self._workspace_bytes = 0
        self._rounds_to_half = False

    def view(self, tensor: Tensor) -> View:
        return self.views[tensor] if tensor.data is None else View.of_constant(tensor.data)

    def adjacent(self, tensor: Tensor) -> View:
        """A view whose last axis is adjacent. A copy that this needs serves later readers too."""
        view = self.view(tensor)
        if not view.is_adjacent:
            view = self.views[tensor] = self.compact(view)
        return view

    def compact(self, view: View, dtype: str | None = None) -> View:
        if view.is_compact and dtype in (None, view.dtype):
            return view
        copy = View.new(view.shape, dtype or view.dtype)
        self.copy(view, copy)
        return copy

    def target(self, tensor: Tensor, dtype: str | None = None, *, compact: bool = False) -> View:
        """Decides where a tensor is produced: with an adjacent last axis, and in `dtype` if that is given."""
        view = self.wishes.get(tensor)
        if not (view and dtype in (None, view.dtype) and (view.is_compact if compact else view.is_adjacent)):
            # Holding codes in the type that the dot product takes saves converting them at each use.
            preferred = self.isa.dot_bytes_type if tensor.quantization and itemsize(tensor.dtype) == 1 else None
            view = View.new(tensor.shape, dtype or preferred or tensor.dtype)
        self.views[tensor] = view
        return view

    def copy(self, source: View, target: View, table: View | None = None) -> None:
        """Between views of one shape, whose types may be two widths of float or the two 8-bit types."""
        if not source.size or source.is_at(target):
            return
        if itemsize(source.dtype) != itemsize(target.dtype):
            self.evaluate(Epilogue.storing(Term.load(source if source.is_adjacent else self.compact(source)), target))
            return
        order = sorted(range(len(target.shape)), key=lambda axis: -target.strides[axis])
        source, target = collapse([source.transpose(order), target.transpose(order)])
        flips_sign, rank = source.dtype != target.dtype and not table, len(source.shape)
        across = [axis for axis in range(rank - 1) if source.access.strides[axis] == 1]
        if across and target.is_adjacent and source.strides[-1] > 1:
            if flips_sign or table:
                self.copy(self.compact(source), target, table)
            else:
                self._transpose(source, target, across[0])
            return
        operands = [source, target, table] if table else [source, target]
        copy = Copy(source.shape, source.access, target.access, table is not None, flips_sign)
        self.call(copy, "table" if table else "copy", operands, 2 * source.size // self.isa.lanes)

    def _transpose(self, source: View, target: View, across: int) -> None:
        """A copy whose source is adjacent along the axis `across`, and whose target is along the last."""
        last = len(source.shape) - 1
        order = [*(axis for axis in range(last) if axis != across), across, last]
        source, target = source.transpose(order), target.transpose(order)
        kernel = Transposition(source.shape, source.access, target.access, self.isa.lanes)
        self.call(kernel, "transpose", [source, target], 8 * source.size // self.isa.lanes)

    def evaluate(self, epilogue: Epilogue, label: str = "convert") -> None:
        """Calls a formula that has no root."""
        epilogue = epilogue.with_views(collapse(epilogue.views))
        if not epilogue.views[0].is_adjacent:
            epilogue = epilogue.map(lambda view: view.reshape((*view.shape, 1)))
        if epilogue.shape[-1] < 4 * self.isa.lanes:
            epilogue = epilogue.merge_pixels(self.isa.lanes // math.gcd(self.isa.lanes, epilogue.shape[-1])) or epilogue
        self.finish(Elementwise(epilogue.shape, epilogue.formula), label, [], epilogue, 0)

    def finish(self, kernel: Kernel, label: str, operands: Sequence[View], epilogue: Epilogue, work: int) -> None:
        """Calls a kernel that ends in a formula. `work` is its own instructions for each vector of results."""
        target = epilogue.views[0]
        self._rounds_to_half |= target.dtype == "float16" or any(step.operation == "half" for step in epilogue.steps)
        vectors = target.size / min(self.isa.lanes, target.shape[-1])
        self.call(kernel, label, [*operands, *epilogue.operands], int(vectors * (work + len(epilogue.steps) + 1)))

    def call(self, kernel: Kernel, label: str, operands: Sequence[View], work: int) -> None:
        """`work` is roughly the number of vector instructions."""
        symbol, workspace_bytes = self.module.add(kernel)
        parallel = kernel.items > 1 and work >= PARALLEL_WORK
        self.append(Call(symbol, label, self.sources, (), kernel.items, parallel), operands, workspace_bytes)

    def append(self, call: Call, operands: Sequence[View], workspace_bytes: int = 0) -> None:
        self._workspace_bytes = max(self._workspace_bytes, workspace_bytes)
        placed = []
        for view in operands:
            buffer, offset = view.buffer, view.offset * itemsize(view.dtype)
            offset += 0 if buffer.data is None else self.constants.place(buffer.data)
            placed.append((buffer if buffer.space == SCRATCH else None, Operand(buffer.space, offset)))
        self._calls.append(_Pending(call, placed))

    def plan(self) -> Plan:
        self.sources = ()
        for tensor, result in self.results:
            if tensor.size:
                self.copy(self.view(tensor), result)
        offsets, scratch_bytes = plan_offsets([pending.scratch for pending in self._calls], ALIGNMENT)
        calls = tuple(pending.placed(offsets) for pending in self._calls)
        return Plan(calls, scratch_bytes, self._workspace_bytes, self._rounds_to_half)
