"""Fixes the shapes of a model's inputs."""

import operator
from collections.abc import Container

import onnx

from hybrid.graph import Tensor, limits
from hybrid.importers import Shapes
from hybrid.importers.onnx.files import dtype_of
from tvm_ext.errors import Error

_Declared = list[int | str]
"""Each size, or the name of an open one."""


def input_tensors(graph: onnx.GraphProto, stored: Container[str], shapes: Shapes) -> dict[str, Tensor]:
    """Old exporters list the weights among the inputs; those that are `stored` are left out."""
    infos = {info.name: info for info in graph.input if info.name not in stored}
    for name in shapes:
        if name not in infos:
            raise Error(f"`shapes` names {name!r}, which is not an input. The inputs are {list(infos)}.")
    declared = {name: _declared_shape(info) for name, info in infos.items()}
    given = {name: _given_shape(name, shape, declared[name]) for name, shape in shapes.items()}
    # A size that is set for one input holds for the others that call it by the same name.
    named = {
        symbol: size
        for name, shape in given.items()
        for symbol, size in zip(declared[name] or (), shape, strict=False)
        if isinstance(symbol, str) and symbol != "?"
    }
    tensors = {}
    for name, info in infos.items():
        shape = given[name] if name in given else _closed_shape(name, declared[name], named)
        dtype = dtype_of(info.type.tensor_type.elem_type, name)
        limits.check_shape(name, shape, dtype.itemsize)
        tensors[name] = Tensor(name, shape, dtype.name)
    return tensors


def _declared_shape(info: onnx.ValueInfoProto) -> _Declared | None:
    if not info.type.HasField("tensor_type"):
        raise Error(f"Input {info.name!r} is not a tensor; sequences, maps and optional values cannot be inputs.")
    if not info.type.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else str(dim.dim_param or "?")
        for dim in info.type.tensor_type.shape.dim
    ]


def _given_shape(name: str, given: object, declared: _Declared | None) -> tuple[int, ...]:
    try:
        shape = tuple(map(operator.index, given))  # type: ignore[call-overload]
    except TypeError:
        raise Error(f"The shape of input {name!r} must be a sequence of integers, got {given!r}.") from None
    if declared is not None and (
        len(shape) != len(declared) or any(isinstance(d, int) and d != n for d, n in zip(declared, shape, strict=True))
    ):
        raise Error(f"Input {name!r} has the shape {_text(declared)}, which {list(shape)} from `shapes` does not fit.")
    return shape


def _closed_shape(name: str, declared: _Declared | None, named: dict[str, int]) -> tuple[int, ...]:
    if declared is not None:
        known = [
            named.get(size, 1 if axis == 0 else None) if isinstance(size, str) else size
            for axis, size in enumerate(declared)
        ]
        if None not in known:
            return tuple(size for size in known if size is not None)
    found = "no declared shape" if declared is None else f"open sizes, {_text(declared)}"
    raise Error(f"Input {name!r} has {found}. Set them with shapes={{{name!r}: [...]}}, or --input-shapes.")


def _text(declared: _Declared) -> str:
    return f"[{', '.join(map(str, declared))}]"
