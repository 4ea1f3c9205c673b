"""Replaces elementwise operators that lead from one 8-bit tensor to another by a table of their 256 results.

The interpreter fills the table, so no bit changes. A quantized hard-swish of nine nodes becomes one look-up.
"""

from hybrid.compiler.simplify.rewriting import Rewriter, rewrite
from hybrid.graph import Graph, Node, Tensor, constant, ops
from hybrid.graph.byte_functions import BYTES, ByteFunction, function_of


def tabulate(graph: Graph) -> Graph:
    functions: dict[Tensor, ByteFunction] = {}

    def look_up(edit: Rewriter, node: Node) -> Tensor | None:
        if not (function := function_of(node, functions)):
            return None
        functions[node.output] = function
        work = [step for step in function.nodes if not isinstance(step.op, ops.Quantize | ops.Dequantize | ops.Cast)]
        if not node.output.quantization or node.output.dtype not in BYTES or not _is_worth_a_table(work):
            return None
        table = constant(function.values, quantization=node.output.quantization)
        return edit.replace(node, ops.Table(), [function.root, table], work)

    return rewrite(graph, look_up)


def _is_worth_a_table(work: list[Node]) -> bool:
    """The accelerator takes clips and sums, but no table; and one quantized operator has a kernel already."""
    if all(isinstance(node.op, ops.Clip) or getattr(node.op, "kind", None) == "add" for node in work):
        return False
    return len(work) > 1 or work[0].output.is_float
