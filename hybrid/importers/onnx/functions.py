"""Operators that are defined by other operators: a model's own functions, and ONNX's function bodies."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx

from hybrid.graph import Tensor
from hybrid.importers.onnx.inference import type_proto

# Their bodies draw random numbers, which would be folded, or overflow where the operator does not.
_NOT_BY_BODY = {"Bernoulli", "Softplus", "ReduceLogSumExp", "Range"}


def standard_body(
    schema: Any, node: onnx.NodeProto, operands: Sequence[Tensor | None], opset: int
) -> onnx.FunctionProto | None:
    """`schema` is an `OpSchema`, whose type stub lacks its functions."""
    if schema.name in _NOT_BY_BODY:
        return None
    if schema.has_function:
        raw = schema.get_function_with_opset_version(_nearest(schema.function_opset_versions, opset))
    elif schema.has_context_dependent_function:
        types = [onnx.TypeProto() if t is None else type_proto(t.dtype, t.shape) for t in operands]
        raw = schema.get_context_dependent_function_with_opset_version(
            _nearest(schema.context_dependent_function_opset_versions, opset),
            node.SerializeToString(),
            [kind.SerializeToString() for kind in types],
        )
    else:
        return None
    body = onnx.FunctionProto.FromString(raw)
    body.attribute_proto.extend(a.default_value for a in schema.attributes.values() if a.default_value.type)
    return body if body.node else None


def _nearest(versions: Sequence[int], opset: int) -> int:
    return min(versions, key=lambda version: abs(version - opset))


def bound_nodes(function: onnx.FunctionProto, call: onnx.NodeProto) -> Sequence[onnx.NodeProto]:
    """The function's nodes, with the call's attributes in place of the references to them."""
    copy = onnx.FunctionProto()
    copy.node.extend(function.node)
    _bind(copy.node, {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)})
    return copy.node


def _bind(nodes: Iterable[onnx.NodeProto], arguments: Mapping[str, onnx.AttributeProto]) -> None:
    for node in nodes:
        for attribute in list(node.attribute):
            name, reference = attribute.name, attribute.ref_attr_name
            if not reference:
                _bind(attribute.g.node, arguments)
            elif reference in arguments:
                attribute.CopyFrom(arguments[reference])
                attribute.name = name
            else:
                node.attribute.remove(attribute)
