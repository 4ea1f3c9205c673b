"""What a converter sees of a call in Relax, and the table of converters."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from tvm import relax

from hybrid.graph import Tensor, constant
from hybrid.graph.operators import Shape
from hybrid.importers.builder import Builder
from hybrid.importers.onnx.scope import Scope
from hybrid.importers.onnx.source_node import demand

Value = Any
"""A `Tensor`, a number, None, or a tuple of values. A shape is a tuple of numbers."""
Converter = Callable[..., Value]
"""Takes the `Call` and its arguments. It raises `Unusual` to leave the call to TVM's own loops."""

CONVERTERS: dict[str, Converter] = {}
"""By operator, without "relax."."""


def converts(*names: str) -> Callable[[Converter], Converter]:
    def register(convert: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(names, convert))
        return convert

    return register


def described(kind: tvm.ir.Type) -> Value:
    """Tensors of the type's shapes and element types."""
    if isinstance(kind, relax.TupleType):
        return tuple(map(described, kind.fields))
    shape = getattr(kind, "shape", None)
    fixed = isinstance(shape, relax.ShapeExpr) and all(isinstance(size, tvm.tirx.IntImm) for size in shape.values)
    demand(fixed and kind.dtype, "the shape of its result depends on the data")
    return Tensor("", tuple(int(size) for size in kind.shape.values), str(kind.dtype))


def integers(values: Any) -> Tensor:
    return constant(np.array(values, np.int64))


@dataclasses.dataclass(frozen=True)
class Call:
    expression: relax.Call
    scope: Scope

    @property
    def name(self) -> str:
        return str(self.expression.op.name).removeprefix("relax.")

    @property
    def build(self) -> Builder:
        return self.scope.builder

    @property
    def result(self) -> Value:
        return described(self.expression.ty)

    @property
    def shape(self) -> Shape:
        return self.result.shape

    def __getitem__(self, attribute: str) -> Any:
        return _plain(getattr(self.expression.attrs, attribute))

    def onnx(self, op_type: str, *operands: Tensor | None, **attributes: Any) -> Tensor:
        return self.scope.apply(op_type, *operands, **attributes)

    def cast(self, x: Tensor) -> Tensor:
        """To the result's type."""
        return self.as_type(x, self.result.dtype)

    def as_type(self, x: Tensor, dtype: str) -> Tensor:
        return x if x.dtype == dtype else self.onnx("CastLike", x, constant(np.zeros((), dtype)))


def _plain(value: Any) -> Any:
    if isinstance(value, tvm.ir.Array):
        return [_plain(item) for item in value]
    return value.value if isinstance(value, tvm.tirx.IntImm | tvm.tirx.FloatImm) else value
