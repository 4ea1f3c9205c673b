"""Forms that ONNX's own tools no longer handle, as the forms that they do."""

from hybrid.graph import Tensor
from hybrid.importers.onnx.source_node import SourceNode, converts, expect


@converts("Scatter", raw=True)
def scatter(node: SourceNode, *operands: Tensor) -> Tensor:
    return node.scope.apply("ScatterElements", *operands, **node.attributes())


@converts("Pad", raw=True)
def pad_with_narrow_axes(node: SourceNode, *operands: Tensor) -> Tensor:
    expect(len(operands) == 4 and isinstance(operands[3], Tensor) and operands[3].dtype == "int32")
    return node.scope.apply("Pad", *operands[:3], node.build.cast(operands[3], "int64"), **node.attributes())
