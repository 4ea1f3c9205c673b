"""Machine code for a foreign node, from TVM's definition of its operator."""

from hybrid.graph import Node, ops
from tvm_ext.codegen.relax_regions import Refused, Region, compile_model
from tvm_ext.cpus import Cpu
from tvm_ext.errors import Error


def compile_foreign(node: Node, cpu: Cpu, symbol: str) -> Region:
    """A kernel of one item, whose operands are the node's inputs, then its outputs, all compact.

    The code is not checked here: that is `hybrid.compiler.foreign_check`'s job.
    """
    assert isinstance(node.op, ops.Foreign)
    try:
        return compile_model(node.op.model, [(t.shape, t.dtype) for t in node.outputs], cpu, symbol)
    except Refused as refusal:
        raise Error(f"{node.name}: {refusal}.") from refusal
