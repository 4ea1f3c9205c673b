"""Machine code for a foreign node, from TVM's definition of its operator."""

from hybrid.graph import Node, ops
from tvm_ext.codegen.relax_regions.onnx_models import relax_module
from tvm_ext.codegen.relax_regions.region import Region, compile_region
from tvm_ext.cpus import Cpu
from tvm_ext.errors import Error


class Refused(Error):
    """TVM has no code for a node."""

    def __init__(self, node: Node, cause: str) -> None:
        super().__init__(f"TVM cannot compile the node {node.name}: {cause}")
        self.cause = cause


def compile_foreign(node: Node, cpu: Cpu, symbol: str) -> Region:
    """A kernel of one item, whose operands are the node's inputs, then its outputs, all compact.

    The code is not checked here: that is `hybrid.compiler.foreign_check`'s job.
    """
    assert isinstance(node.op, ops.Foreign)
    try:
        return compile_region(relax_module(node.op.model), [(t.shape, t.dtype) for t in node.outputs], cpu, symbol)
    except Exception as error:  # TVM's converters and passes raise whatever they meet
        raise Refused(node, " ".join(str(error).split())[:200] or type(error).__name__) from error
