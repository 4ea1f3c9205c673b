"""Has ONNX check one node against its schema, and tell the shapes and types of its results."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from hybrid.graph import Tensor, limits
from hybrid.graph.operators import Shape
from hybrid.importers.foreign import Unsupported
from hybrid.importers.onnx.files import dtype_of

_LONGEST_SHAPE_OPERAND = {"i": 4096, "f": 2 * limits.MAX_RANK}
"""By kind of type. Constants that may decide a shape are short, and copying the others would be slow."""


@functools.lru_cache(maxsize=1024)
def type_proto(dtype: str, shape: Shape) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def infer_results(
    schema: onnx.defs.OpSchema, node: onnx.NodeProto, operands: Sequence[Tensor | None], opsets: Mapping[str, int]
) -> list[Tensor | None]:
    """None stands for a result that is omitted, or whose shape ONNX cannot tell."""
    if schema.inputs and schema.inputs[-1].option == schema.FormalParameterOption.Variadic and None in operands:
        raise Unsupported(f"{node.op_type} has an operand without a name")
    given = {name: tensor for name, tensor in zip(node.input, operands, strict=True) if tensor is not None}
    types = {name: type_proto(tensor.dtype, tensor.shape) for name, tensor in given.items()}
    values = {
        name: numpy_helper.from_array(tensor.data)
        for name, tensor in given.items()
        if tensor.data is not None and tensor.size <= _LONGEST_SHAPE_OPERAND.get(tensor.data.dtype.kind, 0)
    }
    imports = [helper.make_opsetid(*item) for item in opsets.items()]
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, values, opset_imports=imports)
    except Exception as error:  # the C++ behind it raises whatever it meets
        shapes = ", ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in given.values())
        raise Unsupported(f"{node.op_type} is not valid on {shapes}: {' '.join(str(error).split())[:300]}") from error
    return [_static_tensor(name, found[name].tensor_type) if name in found else None for name in node.output]


def _static_tensor(name: str, kind: onnx.TypeProto.Tensor) -> Tensor | None:
    if not kind.elem_type or not kind.HasField("shape") or not all(d.HasField("dim_value") for d in kind.shape.dim):
        return None
    shape, dtype = tuple(dim.dim_value for dim in kind.shape.dim), dtype_of(kind.elem_type, name)
    limits.check_shape(name, shape, dtype.itemsize)
    return Tensor("", shape, dtype.name)
