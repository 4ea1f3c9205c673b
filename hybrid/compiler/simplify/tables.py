"""Replaces elementwise operators that lead from one 8-bit tensor to another by a table of their 256 results.

The interpreter fills the table, so no bit changes. A quantized hard-swish of nine nodes becomes one look-up.
"""

import dataclasses

import numpy as np

from hybrid.compiler.simplify.matching import ELEMENTWISE
from hybrid.compiler.simplify.rewriting import Rewriter, rewrite
from hybrid.graph import Graph, Node, Tensor, constant, interpreter, ops

_MAX_NODES = 32


@dataclasses.dataclass(frozen=True)
class _Function:
    """A tensor's value for each value of the 8-bit tensor `root`."""

    root: Tensor
    values: np.ndarray
    nodes: tuple[Node, ...] = ()


def tabulate(graph: Graph) -> Graph:
    functions: dict[Tensor, _Function] = {}

    def look_up(edit: Rewriter, node: Node) -> Tensor | None:
        if not isinstance(node.op, (*ELEMENTWISE, ops.Binary)) or not (function := _extended(node, functions)):
            return None
        if len(function.nodes) < _MAX_NODES:
            functions[node.output] = function
        work = [step for step in function.nodes if not isinstance(step.op, ops.Quantize | ops.Dequantize | ops.Cast)]
        if not node.output.quantization or node.output.size_bytes > node.output.size or not _is_worth_a_table(work):
            return None
        table = constant(function.values, quantization=node.output.quantization)
        return edit.replace(node, ops.Table(), [function.root, table], work)

    return rewrite(graph, look_up)


def _extended(node: Node, functions: dict[Tensor, _Function]) -> _Function | None:
    """The node's result as a function, if all its variables are functions of one root."""
    operands = {t: functions.get(t) or _of_itself(t) for t in node.inputs if t.data is None}
    found = [function for function in operands.values() if function]
    if len(found) < len(operands) or any(f.root is not found[0].root for f in found):
        return None
    if found[0].root.shape != node.output.shape:
        return None
    if isinstance(node.op, ops.Binary) and any(t.data is not None and t.size != 1 for t in node.inputs):
        return None
    values = {tensor: function.values for tensor, function in zip(operands, found, strict=True)}
    arrays = [values[t] if t.data is None else t.data.reshape(-1) for t in node.inputs]
    inputs = tuple(dataclasses.replace(t, shape=array.shape) for t, array in zip(node.inputs, arrays, strict=True))
    (results,) = interpreter.evaluate(Node(node.op, inputs, (dataclasses.replace(node.output, shape=(256,)),)), arrays)
    return _Function(found[0].root, results, (*dict.fromkeys(step for f in found for step in f.nodes), node))


def _of_itself(tensor: Tensor) -> _Function | None:
    if not tensor.quantization or tensor.dtype not in ("int8", "uint8"):
        return None
    return _Function(tensor, (np.arange(256) + np.iinfo(tensor.dtype).min).astype(tensor.dtype))


def _is_worth_a_table(work: list[Node]) -> bool:
    """The accelerator takes clips and sums, but no table; and one quantized operator has a kernel already."""
    if all(isinstance(node.op, ops.Clip) or getattr(node.op, "kind", None) == "add" for node in work):
        return False
    return len(work) > 1 or work[0].output.is_float
