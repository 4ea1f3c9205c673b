"""Turns a float matrix product with constant weights into `Dense`."""

import math

import numpy as np

from hybrid.compiler.simplify.rewriting import Rewriter, graph_pass
from hybrid.graph import Node, Tensor, constant, ops


@graph_pass
def matmul_to_dense(edit: Rewriter, node: Node) -> Tensor | None:
    if not isinstance(node.op, ops.MatMul) or not node.output.is_float:
        return None
    x, matrix = node.inputs
    if matrix.data is None or math.prod(matrix.shape[:-2]) != 1 or not matrix.size:
        return None
    weights = edit.transpose(edit.reshape(matrix, matrix.shape[-2:]), (1, 0))
    return edit.replace(node, ops.Dense(), [x, weights, constant(np.zeros(weights.shape[0], np.float32))])
