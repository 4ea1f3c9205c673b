"""Graphs to machine code, constants and plans."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from hybrid.graph import Graph, Node, Tensor, interpreter, ops
from hybrid.graph.serialization import encode
from hybrid.lowering import (
    linear,
    matmul,
    movement,
    pruning,
    quantized_lstm,
    recurrent,
    reductions,
    resize,
    rows,
    tables,
)
from hybrid.lowering.constants import Constants
from hybrid.lowering.fusion import Group, fuse, is_known, stored_table
from hybrid.lowering.schedule import Schedule
from hybrid.lowering.views import View
from tvm_ext.codegen.kernels import Module
from tvm_ext.cpus import Cpu
from tvm_ext.plan import Build, Call, Plan

Rule = Callable[[Schedule, Group], None]

_FUSING_RULES: dict[type[ops.Operator], Rule] = {
    ops.Conv: linear.conv,
    ops.ConvTranspose: linear.conv_transpose,
    ops.Dense: linear.dense,
    ops.MatMul: matmul.matmul,
    ops.MaxPool: reductions.pool,
    ops.AveragePool: reductions.pool,
    ops.Reduce: reductions.reduce,
    ops.ArgReduce: reductions.arg_reduce,
    ops.Softmax: rows.softmax,
    ops.LayerNorm: rows.layer_norm,
    ops.Resize: resize.resize,
}
"""Their kernels end in a formula, so they take the elementwise nodes that follow."""

_RULES: dict[type[ops.Operator], Rule] = {
    **_FUSING_RULES,
    ops.Reshape: movement.restate,
    ops.Expand: movement.restate,
    ops.Transpose: movement.restate,
    ops.Slice: movement.restate,
    ops.Concat: movement.assemble,
    ops.Pad: movement.assemble,
    ops.Gather: movement.gather,
    ops.QuantizedLstm: quantized_lstm.quantized_lstm,
}


def lower(graphs: Sequence[Graph], cpu: Cpu) -> Build:
    """One plan for each graph. This imports TVM, and `cpu` need not be this machine's."""
    lowering = _Lowering(cpu)
    plans = tuple(map(lowering.plan, graphs))
    return Build((*lowering.module.compile(), *lowering.objects), lowering.constants.to_bytes(), plans)


class _Lowering:
    def __init__(self, cpu: Cpu) -> None:
        self.cpu, self.module, self.constants = cpu, Module(cpu), Constants()
        self.objects: list[bytes] = []
        self._foreign_kernels: dict[bytes, tuple[str, int]] = {}

    def plan(self, graph: Graph) -> Plan:
        graph = recurrent.unroll(pruning.prune(tables.tabulate(graph), self.module.isa.lanes))
        schedule = Schedule(graph, self.module, self.constants)
        movement.wish_for_places(schedule, graph)
        for group in fuse(graph, lambda node: type(node.op) in _FUSING_RULES):
            schedule.sources = tuple(dict.fromkeys(name for node in group.nodes for name in node.sources))
            node = group.nodes[-1]
            if not any(tensor.size for tensor in node.outputs):
                schedule.views.update({tensor: View.new(tensor.shape, tensor.dtype) for tensor in node.outputs})
            elif is_known(node):
                operands = [np.zeros(t.shape, t.dtype) if t.data is None else t.data for t in node.inputs]
                results = map(View.of_constant, interpreter.evaluate(node, operands))
                schedule.views.update(zip(node.outputs, results, strict=True))
            elif group.head is None:
                _elementwise(schedule, group)
            elif isinstance(node.op, ops.Foreign):
                self._foreign(schedule, node, node.op)
            else:
                _RULES[type(group.head.op)](schedule, group)
        return schedule.plan()

    def _foreign(self, schedule: Schedule, node: Node, op: ops.Foreign) -> None:
        operands = [schedule.compact(schedule.view(tensor), tensor.dtype) for tensor in node.inputs]
        operands += [schedule.target(tensor, tensor.dtype, compact=True) for tensor in node.outputs]
        if op.fallback_reason:
            inputs = tuple(Tensor(tensor.name, tensor.shape, tensor.dtype) for tensor in node.inputs)
            alone = Graph(inputs, node.outputs, (dataclasses.replace(node, inputs=inputs),))
            schedule.append(Call("", f"{op.op_type} in NumPy", node.sources, (), reference=encode(alone)), operands)
            return
        if op.model not in self._foreign_kernels:
            from hybrid.lowering.foreign import compile_foreign  # Relax takes long to import

            symbol = f"hybrid_foreign_{len(self._foreign_kernels)}"
            region = compile_foreign(node, self.cpu, symbol)
            self.objects += region.objects
            self._foreign_kernels[op.model] = symbol, region.workspace_bytes
        symbol, workspace_bytes = self._foreign_kernels[op.model]
        schedule.append(Call(symbol, op.op_type, node.sources, ()), operands, workspace_bytes)


def _elementwise(schedule: Schedule, group: Group) -> None:
    node = group.node
    if isinstance(node.op, ops.Table):
        source, target = schedule.view(node.inputs[0]), schedule.target(node.output)
        schedule.copy(source, target, stored_table(node, source.dtype, target.dtype))
    else:
        kinds = (getattr(node.op, "kind", type(node.op).__name__.lower()) for node in group.tail)
        schedule.evaluate(group.epilogue(schedule), ", ".join(dict.fromkeys(kinds)))
