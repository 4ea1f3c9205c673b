"""Moves a reshape behind the elementwise operators that follow it, so that they can be fused with what precedes it.

This is for sequences, [batch, steps, channels]: exporters run their convolutions on images of one row, and their
dense layers on matrices.
"""

import dataclasses

from hybrid.compiler.simplify.matching import ELEMENTWISE, is_per_channel, same_encoding
from hybrid.compiler.simplify.rewriting import Rewriter, graph_pass
from hybrid.graph import Node, Tensor, ops


@graph_pass
def sink_reshapes(edit: Rewriter, node: Node) -> Tensor | None:
    result = node.output
    if not isinstance(node.op, (*ELEMENTWISE, ops.Binary)) or len(result.shape) != 3:
        return None
    reshapes = {tensor: _reshape_of(edit, tensor, result) for tensor in node.inputs if not is_per_channel(tensor)}
    origins = {tensor: reshape.inputs[0] for tensor, reshape in reshapes.items() if reshape}
    shapes = {origin.shape for origin in origins.values()}
    if len(origins) < len(reshapes) or len(shapes) != 1:
        return None
    (shape,) = shapes
    if shape[-1:] != result.shape[-1:] and any(t.size > 1 for t in node.inputs if t not in origins):
        return None
    if len(origins) > 1 and len(shape) != 4:  # the accelerator adds images, not matrices
        return None
    inputs = [origins.get(t) or edit.reshape(t, (t.size,) if t.size > 1 else ()) for t in node.inputs]
    early = edit.emit_into(dataclasses.replace(result, name="", shape=shape, source_axes=None), node.op, inputs)
    edit.sources = next(reshape.sources for reshape in reshapes.values() if reshape)
    return edit.emit_into(result, ops.Reshape(), [early])


def _reshape_of(edit: Rewriter, tensor: Tensor, result: Tensor) -> Node | None:
    node = edit.producer(tensor)
    if node and isinstance(node.op, ops.Reshape) and tensor.shape == result.shape:
        return node if same_encoding(node.inputs[0], tensor) else None
    return None
