"""Foreign nodes: operators that our graph lacks, each held as a small ONNX model with fixed shapes."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hybrid.graph import Node, Tensor, ops
from tvm_ext.errors import Error

OPSET = 23
"""The version of ONNX's operators in which importers of other formats spell theirs."""

DATA_DEPENDENT = {"NonZero", "Unique", "NonMaxSuppression", "StringNormalizer", "StringSplit", "ImageDecoder"}
# The operands, as ONNX's schemas name them, whose values decide a result's shape.
_SHAPE_OPERANDS = {
    "shape", "axes", "starts", "ends", "steps", "pads", "repeats", "split", "depth", "scales", "sizes", "size",
    "start", "limit", "delta", "image_shape", "block_shape", "output_shape", "dft_length", "frame_step",
    "frame_length", "num_mel_bins", "count",
}  # fmt: skip
_OWN_SHAPE_OPERANDS = {"Compress": "condition", "ConstantOfShape": "input", "DFT": "axis", "TopK": "K"}


class Unsupported(Error):
    """An operator that cannot be imported. The message is a clause that can follow the node's name."""


def refusal(reasons: Mapping[str, str]) -> Error:
    """One error for all the nodes that were refused, given each one's name and its `Unsupported` message."""
    lines = "".join(f"\n  {name}: {reason}" for name, reason in reasons.items())
    return Error(f"{len(reasons)} of the model's nodes cannot be imported:{lines}")


def is_relax_call(node: Node) -> bool:
    """Whether the node holds a call that ONNX cannot spell, so that only TVM can run it."""
    return isinstance(node.op, ops.Foreign) and node.op.op_type.startswith("relax.")


def foreign_node(
    op_type: str,
    inputs: Sequence[Tensor | None],
    attributes: Mapping[str, object] | Iterable[onnx.AttributeProto] = (),
    *,
    outputs: Sequence[str] = ("result",),
    opset: int = OPSET,
    domain: str = "",
    sources: tuple[str, ...] = (),
) -> Node:
    """A node for one ONNX operator, or `Unsupported` if nobody defines it or a result's shape depends on the data.

    `inputs` are in ONNX's layout, with None for an omitted one; quantization is ignored. Constants are embedded, so
    the node's inputs are the others. `outputs` names the results, with "" for an omitted one, which the node lacks.
    `opset` is the version of `domain`.
    """
    domain = "" if domain == "ai.onnx" else domain
    schema = schema_of(op_type, opset, domain)
    _require_static_shapes(schema, inputs)
    # Positional names make equal operators equal bytes, so that they are checked and compiled once.
    operands = {f"x{i}": tensor for i, tensor in enumerate(inputs) if tensor is not None}
    results = {f"y{i}": name for i, name in enumerate(outputs) if name}
    node = helper.make_node(
        op_type,
        _without_trailing_gaps(["" if tensor is None else f"x{i}" for i, tensor in enumerate(inputs)]),
        _without_trailing_gaps([f"y{i}" if name else "" for i, name in enumerate(outputs)]),
        domain=domain,
    )
    if isinstance(attributes, Mapping):
        attributes = [_attribute(schema, name, value) for name, value in attributes.items()]
    node.attribute.extend(sorted(attributes, key=lambda attribute: attribute.name))
    return foreign_region(op_type, [node], operands, results, opsets={"": OPSET, domain: opset}, sources=sources)


def foreign_region(
    op_type: str,
    nodes: Sequence[onnx.NodeProto],
    operands: Mapping[str, Tensor],
    results: Mapping[str, str | Tensor],
    *,
    opsets: Mapping[str, int] | None = None,
    sources: tuple[str, ...] = (),
) -> Node:
    """One node for several ONNX operators, whose shapes the caller knows not to depend on the data.

    `operands` and `results` are keyed by the names that `nodes` use. A result is given as its tensor, or as the name
    for a tensor whose shape and type are to be inferred.
    """
    variables = {name: tensor for name, tensor in operands.items() if tensor.data is None}
    constants = [numpy_helper.from_array(t.data, name) for name, t in operands.items() if t.data is not None]
    declared = [
        _value_info(name, r) if isinstance(r, Tensor) else onnx.ValueInfoProto(name=name) for name, r in results.items()
    ]
    graph = helper.make_graph(nodes, "foreign", [_value_info(*item) for item in variables.items()], declared, constants)
    imports = [helper.make_opsetid(*item) for item in (opsets or {"": OPSET}).items()]
    model = helper.make_model(graph, opset_imports=imports)
    if not all(isinstance(result, Tensor) for result in results.values()):
        _infer_results(op_type, model, variables)
    outputs = tuple(
        result if isinstance(result, Tensor) else _tensor(result, info)
        for result, info in zip(results.values(), model.graph.output, strict=True)
    )
    return Node(ops.Foreign(op_type, model.SerializeToString()), tuple(variables.values()), outputs, sources)


def schema_of(op_type: str, opset: int, domain: str) -> onnx.defs.OpSchema:
    if not onnx.defs.has(op_type, opset, domain):
        where = f"the domain {domain}" if domain else f"ONNX's opset {opset}"
        raise Unsupported(f"the operator {op_type} has no definition in {where}")
    return onnx.defs.get_schema(op_type, opset, domain)


def decides_shape(schema: onnx.defs.OpSchema, operand: onnx.defs.OpSchema.FormalParameter) -> bool:
    """Whether the operand's values decide the shape of the operator's result."""
    return operand.name in _SHAPE_OPERANDS or operand.name == _OWN_SHAPE_OPERANDS.get(schema.name)


def _require_static_shapes(schema: onnx.defs.OpSchema, inputs: Sequence[Tensor | None]) -> None:
    for formal, tensor in zip(schema.inputs, inputs, strict=False):
        if tensor is None or tensor.data is not None:
            continue
        if schema.name in DATA_DEPENDENT:
            raise Unsupported(f"the shape of {schema.name}'s result depends on the data")
        if decides_shape(schema, formal):
            raise Unsupported(f"the shape of {schema.name}'s result depends on the data in its operand '{formal.name}'")


def _attribute(schema: onnx.defs.OpSchema, name: str, value: object) -> onnx.AttributeProto:
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    # An empty list says nothing of its type.
    kind = int(schema.attributes[name].type) if value in ([], ()) else None  # type: ignore[call-overload]
    return helper.make_attribute(name, value, attr_type=kind)


def _without_trailing_gaps(names: list[str]) -> list[str]:
    while names and not names[-1]:
        names.pop()
    return names


def _value_info(name: str, tensor: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype)), tensor.shape)


def _tensor(name: str, info: onnx.ValueInfoProto) -> Tensor:
    kind = info.type.tensor_type
    return Tensor(
        name, tuple(d.dim_value for d in kind.shape.dim), helper.tensor_dtype_to_np_dtype(kind.elem_type).name
    )


def _is_static(info: onnx.ValueInfoProto) -> bool:
    kind = info.type.tensor_type
    return kind.elem_type != 0 and kind.HasField("shape") and all(d.HasField("dim_value") for d in kind.shape.dim)


def _infer_results(op_type: str, model: onnx.ModelProto, variables: Mapping[str, Tensor]) -> None:
    """Fills in the types of the model's outputs. Where ONNX has no rule for a shape, one trial run shows it."""
    try:
        context = onnx.checker.C.CheckerContext()
        context.ir_version = model.ir_version
        context.opset_imports = {entry.domain: entry.version for entry in model.opset_import}
        for node in model.graph.node:
            # Inference trusts the count of operands and the attributes' types. The check cannot see outer scopes.
            if not any(attribute.HasField("g") for attribute in node.attribute):
                onnx.checker.check_node(node, context)
        found = list(onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph.output)
        if not all(map(_is_static, found)):
            found = _results_of_trial(op_type, model, variables)
    except Unsupported:
        raise
    except Exception as error:  # ONNX's checker, inference and reference each raise whatever they meet
        raise Unsupported(f"{op_type} is not valid here: {' '.join(str(error).split())[:300]}") from error
    for output, info in zip(model.graph.output, found, strict=True):
        output.CopyFrom(info)


def _results_of_trial(
    op_type: str, model: onnx.ModelProto, variables: Mapping[str, Tensor]
) -> list[onnx.ValueInfoProto]:
    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(model).run(
            None, {name: np.zeros(t.shape, t.dtype) for name, t in variables.items()}
        )
    arrays = [result for result in results if isinstance(result, np.ndarray | np.generic)]
    if len(arrays) < len(results):
        raise Unsupported(f"{op_type} gives a sequence or an optional value, whose size depends on the data")
    return [
        _value_info(output.name, Tensor("", array.shape, array.dtype.name))
        for output, array in zip(model.graph.output, arrays, strict=True)
    ]
