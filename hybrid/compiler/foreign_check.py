"""Decides for each foreign node whether TVM's code may run it. TVM's importer is sometimes silently wrong."""

import dataclasses

import msgspec

from hybrid.compiler import isolation
from hybrid.graph import Graph, Node, ops
from tvm_ext import cpus
from tvm_ext.cpus import Cpu
from tvm_ext.native import cache

_MOST_SECONDS = 180
_JUDGES = ("tvm_ext.codegen.relax_regions", "hybrid.graph.interpreter.foreign", "hybrid.compiler.foreign_trials")
"""The source that decides a verdict."""


def check_foreign_nodes(graph: Graph, cpu: Cpu) -> Graph:
    """The graph, with a `fallback_reason` on each foreign node that TVM refuses or gets wrong."""
    if not any(isinstance(node.op, ops.Foreign) for node in graph.nodes):
        return graph
    from hybrid.importers import foreign  # imports ONNX, which is slow

    cpu = cpu if cpu in cpus.available() else cpus.for_this_machine()
    faults: dict[bytes, str] = {}
    nodes, refusals = list(graph.nodes), {}
    for i, node in enumerate(nodes):
        if isinstance(node.op, ops.Foreign) and not node.op.fallback_reason:
            if node.op.model not in faults:
                faults[node.op.model] = _fault(node, node.op.model, cpu)
            fault = faults[node.op.model]
            if fault and foreign.is_relax_call(node):
                refusals[node.name] = fault
            nodes[i] = dataclasses.replace(node, op=msgspec.structs.replace(node.op, fallback_reason=fault))
    if refusals:
        raise foreign.refusal(refusals)
    return dataclasses.replace(graph, nodes=tuple(nodes))


def _fault(node: Node, model: bytes, cpu: Cpu) -> str:
    import onnx

    def check() -> list[bytes]:
        return [isolation.call("hybrid.compiler.foreign_trials:find_fault", node, cpu, seconds=_MOST_SECONDS).encode()]

    key: list[str | bytes] = ["foreign check", repr(cpu), cache.source_digest(*_JUDGES), onnx.__version__, model]
    try:
        return cache.cached(key, check)[0].tobytes().decode()
    except isolation.Died as death:  # not cached, since a busy machine may be the cause
        return f"the check of TVM's code for it {death}"
