"""Forms for which ONNX has no reference, shape inference or function body, as the forms for which it has."""

import numpy as np

from hybrid.graph import Tensor, constant
from hybrid.importers.onnx.source_node import SourceNode, converts, expect


@converts("Scatter", raw=True)
def scatter(node: SourceNode, *operands: Tensor) -> Tensor:
    return node.scope.apply("ScatterElements", *operands, **node.attributes())


@converts("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare")
def reduction_without_a_body(node: SourceNode, x: Tensor, *_: Tensor) -> Tensor:
    expect(node.version < 18)
    axes = constant(np.array(node.get("axes", ()), np.int64))
    return node.scope.apply(node.op_type, x, axes, keepdims=node.get("keepdims"))


@converts("Pad", raw=True)
def pad_with_narrow_axes(node: SourceNode, *operands: Tensor) -> Tensor:
    expect(len(operands) == 4 and isinstance(operands[3], Tensor) and operands[3].dtype == "int32")
    return node.scope.apply("Pad", *operands[:3], node.build.cast(operands[3], "int64"), **node.attributes())


@converts("RoiAlign", raw=True)
def roi_align_without_a_shift(node: SourceNode, *operands: Tensor) -> Tensor:
    """Opset 16 changed the default, and the reference knows only the new one."""
    expect(node.version < 16)
    attributes = node.attributes() | {"coordinate_transformation_mode": "output_half_pixel"}
    return node.scope.apply("RoiAlign", *operands, **attributes)


@converts("OneHot", raw=True)
def one_hot_with_a_listed_depth(node: SourceNode, *operands: Tensor) -> Tensor:
    expect(len(operands) == 3 and isinstance(operands[1], Tensor) and operands[1].shape == (1,))
    indices, depth, values = operands
    return node.scope.apply("OneHot", indices, node.build.reshape(depth, ()), values, **node.attributes())
