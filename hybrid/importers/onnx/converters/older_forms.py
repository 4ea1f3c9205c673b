"""Forms for which ONNX has no sound reference, shape inference or function body, as the forms for which it has."""

import numpy as np
import onnx

from hybrid.graph import Tensor, constant
from hybrid.importers.onnx.converters.reduction import softmax_rows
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
    attributes = node.attributes()
    attributes["coordinate_transformation_mode"] = "output_half_pixel"
    return node.scope.apply("RoiAlign", *operands, **attributes)


@converts("OneHot", raw=True)
def one_hot_with_float_indices(node: SourceNode, *operands: Tensor) -> Tensor:
    expect(operands and isinstance(operands[0], Tensor) and operands[0].dtype.startswith("float"))
    indices = node.scope.apply("Cast", operands[0], to=onnx.TensorProto.INT64)
    return node.scope.apply("OneHot", indices, *operands[1:], **node.attributes())


@converts("OneHot", "CumSum", raw=True)
def scalar_given_as_a_list(node: SourceNode, *operands: Tensor) -> Tensor:
    """The depth or the axis."""
    expect(len(operands) > 1 and isinstance(operands[1], Tensor) and operands[1].shape == (1,))
    x, scalar, *rest = operands
    return node.scope.apply(node.op_type, x, node.build.reshape(scalar, ()), *rest, **node.attributes())


@converts("Softmax", any_type=True)
def softmax_over_several_axes(node: SourceNode, x: Tensor) -> Tensor:
    expect(node.version < 13)
    rows, axis = softmax_rows(node, x)
    return node.build.reshape(node.scope.apply("Softmax", rows, axis=axis), x.shape)


@converts("BatchNormalization", ignores=("momentum", "is_test", "spatial"), any_type=True)
def batch_norm_without_a_mode(node: SourceNode, x: Tensor, *statistics: Tensor) -> Tensor:
    """The reference takes a momentum for a sign of training. Without `spatial`, each element is a channel."""
    expect(node.version < 14 and x.size and len(x.shape) > 1)
    rows = x if node.get("spatial", 1) else node.build.reshape(x, (x.shape[0], x.size // x.shape[0]))
    flat = [node.build.reshape(values, (values.size,)) for values in statistics]
    return node.build.reshape(node.scope.apply("BatchNormalization", rows, *flat, epsilon=node.get("epsilon")), x.shape)
