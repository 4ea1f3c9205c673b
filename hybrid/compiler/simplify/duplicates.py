"""Computes once what several nodes compute alike."""

from collections.abc import Hashable

from hybrid.compiler.simplify.rewriting import Rewriter, rewrite
from hybrid.graph import Graph, Node, Tensor, ops

_LARGEST_COMPARED_CONSTANT = 8


def merge_duplicates(graph: Graph) -> Graph:
    results: dict[Hashable, Tensor] = {}

    def merge(edit: Rewriter, node: Node) -> Tensor | None:
        if isinstance(node.op, ops.Foreign):  # it may draw random numbers
            return None
        result = node.output
        key = node.op, tuple(map(_identity, node.inputs)), result.shape, result.dtype, result.quantization
        earlier = results.setdefault(key, result)
        return None if earlier is result else earlier

    return rewrite(graph, merge)


def _identity(tensor: Tensor) -> Hashable:
    if tensor.data is None or tensor.size > _LARGEST_COMPARED_CONSTANT:
        return tensor
    return tensor.shape, tensor.dtype, tensor.quantization, tensor.data.tobytes()
