"""Moves ONNX's quantize ahead of reshapes, transposes and max pools, up to the operator that it can be fused with.

Quantizing keeps the order of values, so it makes no difference whether it comes before or after their maximum.
"""

import dataclasses

from hybrid.compiler.simplify.matching import is_clipped
from hybrid.compiler.simplify.rewriting import Rewriter, graph_pass
from hybrid.graph import Node, Tensor, ops
from hybrid.graph.byte_functions import BYTES

_MAX_DISTANCE = 8


@graph_pass
def hoist_quantize(edit: Rewriter, node: Node) -> Tensor | None:
    if node.op != ops.Quantize("even") or node.output.dtype not in BYTES:
        return None
    x, passed = node.inputs[0], list[Node]()
    while len(passed) < _MAX_DISTANCE and (producer := edit.sole_producer(x)) and _commutes(producer.op):
        x = producer.inputs[0]
        passed.append(producer)
    if not passed:
        return None
    unnamed = dataclasses.replace(node.output, name="", source_axes=None)
    q = edit.emit_into(dataclasses.replace(unnamed, shape=x.shape), node.op, [x])
    for step in reversed(passed):
        result = node.output if step is passed[0] else dataclasses.replace(unnamed, shape=step.output.shape)
        (q,) = edit.add(Node(step.op, (q,), (result,), step.sources))
    return q


def _commutes(op: ops.Operator) -> bool:
    return isinstance(op, ops.Reshape | ops.Transpose | ops.MaxPool) and not is_clipped(op)
