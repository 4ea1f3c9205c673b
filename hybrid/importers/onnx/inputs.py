"""A model's inputs, with fixed shapes."""

from collections.abc import Container

import onnx

from hybrid.graph import Tensor, limits
from hybrid.importers import Shapes
from hybrid.importers.onnx.files import dtype_of
from hybrid.importers.open_sizes import Declared, fixed_shapes
from tvm_ext.errors import Error


def input_tensors(graph: onnx.GraphProto, stored: Container[str], shapes: Shapes) -> dict[str, Tensor]:
    """Old exporters list the weights among the inputs; those that are `stored` are left out."""
    infos = {info.name: info for info in graph.input if info.name not in stored}
    tensors = {}
    for name, shape in fixed_shapes({name: _declared_shape(info) for name, info in infos.items()}, shapes).items():
        dtype = dtype_of(infos[name].type.tensor_type.elem_type, name)
        limits.check_shape(name, shape, dtype.itemsize)
        tensors[name] = Tensor(name, shape, dtype.name)
    return tensors


def _declared_shape(info: onnx.ValueInfoProto) -> Declared | None:
    if not info.type.HasField("tensor_type"):
        raise Error(f"Input {info.name!r} is not a tensor; sequences, maps and optional values cannot be inputs.")
    if not info.type.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else str(dim.dim_param or "?")
        for dim in info.type.tensor_type.shape.dim
    ]
