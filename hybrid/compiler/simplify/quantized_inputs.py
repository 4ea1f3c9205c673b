"""Gives an 8-bit input the scale and zero point with which all its readers dequantize it."""

import dataclasses

from hybrid.compiler.simplify.rewriting import Rewriter, rewrite
from hybrid.graph import Graph, Node, Tensor, ops


def label_quantized_inputs(graph: Graph) -> Graph:
    readers = graph.consumers()
    labelled = {
        x: dataclasses.replace(x, quantization=readers[x][0].output.quantization)
        for x in graph.inputs
        if x not in graph.outputs and len(readers.get(x, ())) == 1 and _only_labels(readers[x][0])
    }

    def use_label(edit: Rewriter, node: Node) -> Tensor | None:
        return labelled.get(node.inputs[0])

    return dataclasses.replace(rewrite(graph, use_label), inputs=tuple(labelled.get(x, x) for x in graph.inputs))


def _only_labels(node: Node) -> bool:
    x, result = node.inputs[0], node.output
    return isinstance(node.op, ops.Cast) and x.dtype == result.dtype and not x.quantization and result.size > 0
