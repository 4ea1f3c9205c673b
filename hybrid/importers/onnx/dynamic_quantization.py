"""Dynamically quantized products, which ONNX spells as an integer product, a cast and a multiplication by scales.

Such a group runs as a float product of the dequantized operands. That is the same number, and unlike the integer sum
it is within the range of fp16.
"""

from collections.abc import Mapping

import onnx
from onnx import helper

from hybrid.graph import Tensor
from hybrid.importers.onnx.source_node import SourceNode, converts

_DOMAIN = "hybrid"
_FLOAT_FORMS = {"MatMulInteger": "MatMul", "ConvInteger": "Conv"}


def join_integer_products(nodes: Mapping[str, onnx.NodeProto]) -> Mapping[str, onnx.NodeProto]:
    """The nodes, with each group's multiplication replaced by the whole product, under that product's name."""
    producers = {value: name for name, node in nodes.items() for value in node.output if not node.domain}

    def made_by(value: str, *op_types: str) -> onnx.NodeProto | None:
        node = nodes[producers[value]] if value in producers else None
        return node if node and node.op_type in op_types and node.input else None

    def joined(scaling: onnx.NodeProto) -> tuple[str, onnx.NodeProto] | None:
        if scaling.op_type != "Mul" or len(scaling.input) != 2:
            return None
        cast, scales = made_by(scaling.input[0], "Cast"), made_by(scaling.input[1], "Mul")
        product = cast and made_by(cast.input[0], *_FLOAT_FORMS)
        quantize = product and made_by(product.input[0], "DynamicQuantizeLinear")
        if not (cast and product and quantize and scales and len(quantize.output) == 3 and len(scales.input) == 2):
            return None
        if quantize.output[1] not in scales.input:
            return None
        node = helper.make_node(product.op_type, [], scaling.output, domain=_DOMAIN)
        node.input.extend([*(*product.input, "", "", "")[:4], *sorted(scales.input, key=quantize.output[1].__ne__)])
        node.attribute.extend(product.attribute)
        return producers[cast.input[0]], node

    groups = {name: group for name, node in nodes.items() if (group := joined(node))}
    # The product trades names with the multiplication, and stays only if something else reads its integers.
    traded = {product: name for name, (product, _) in groups.items()}
    return dict(
        groups[name] if name in groups and traded[groups[name][0]] == name else (traded.get(name, name), node)
        for name, node in nodes.items()
    )


@converts(*_FLOAT_FORMS, domain=_DOMAIN, raw=True)
def scaled_product(
    node: SourceNode,
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None,
    w_zero: Tensor | None,
    x_scale: Tensor,
    w_scale: Tensor,
) -> Tensor:
    apply, op_type = node.scope.apply, _FLOAT_FORMS[node.op_type]
    w_scale = w_scale and node.build.reshape(w_scale, (w_scale.size,))
    weights = apply("DequantizeLinear", w, w_scale, w_zero, axis=0 if op_type == "Conv" else -1)
    return apply(op_type, apply("DequantizeLinear", x, x_scale, x_zero), weights, **node.attributes())
