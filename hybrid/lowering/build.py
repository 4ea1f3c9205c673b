"""Graphs to machine code, constants and plans."""

from collections.abc import Sequence

from hybrid.graph import Graph
from hybrid.graph.serialization import encode
from tvm_ext.cpus import Cpu
from tvm_ext.plan import FIRST_TENSOR, Build, Call, Operand, Plan


def lower(graphs: Sequence[Graph], cpu: Cpu) -> Build:
    """One plan for each graph. This imports TVM, and `cpu` need not be this machine's."""
    plans = []
    for graph in graphs:
        operands = tuple(Operand(FIRST_TENSOR + i, 0) for i in range(len(graph.inputs) + len(graph.outputs)))
        plans.append(Plan((Call("", "reference", (), operands, reference=encode(graph)),)))
    return Build((), b"", tuple(plans))
