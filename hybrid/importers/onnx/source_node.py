"""What a converter sees of an ONNX node, and the table of converters."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from onnx import helper

from hybrid.graph import Tensor
from hybrid.graph.operators import Shape
from hybrid.importers.builder import Builder
from hybrid.importers.foreign import Unsupported

if TYPE_CHECKING:
    from hybrid.importers.onnx.scope import Scope


class Unusual(Exception):
    """A converter leaves this form of its operator to the operator's function body, or to a foreign node."""


def expect(condition: object) -> None:
    if not condition:
        raise Unusual


def demand(condition: object, complaint: str) -> None:
    """Refuses a node that breaks a rule of ONNX which its shape inference does not check."""
    if not condition:
        raise Unsupported(complaint)


def known(tensor: Tensor) -> np.ndarray:
    """The value of an operand that the converter needs to be constant."""
    if tensor.data is None:
        raise Unusual
    return tensor.data


@dataclasses.dataclass(frozen=True)
class Converter:
    convert: Callable[..., Any]
    """Takes the `SourceNode` and its operands, None for an omitted one, and returns one result or a list."""
    ignores: tuple[str, ...] = ()
    """Attributes that say no more than the result's shape and type. Any other that is left unread is `Unusual`."""
    keeps_quantization: bool = False
    """Whether the first operand may come quantized. Others come as plain integers, and float16 comes as float32."""
    any_type: bool = False
    """Whether it takes the types that our operators lack, such as float64. It then emits through `Scope.apply`."""
    raw: bool = False
    """The operands come as they are, of any type, and ONNX has not checked the node nor inferred its results."""

    def takes(self, operands: Sequence[object]) -> bool:
        """Whether the operands fit the function's signature, which stands in for a vendor's schema."""
        signature = inspect.signature(self.convert)
        try:
            given = signature.bind(None, *operands).arguments
        except TypeError:
            return False
        required = (
            given[name]
            for name, formal in signature.parameters.items()
            if formal.annotation is Tensor and formal.kind is not formal.VAR_POSITIONAL
        )
        return all(required) and all(isinstance(operand, Tensor | None) for operand in operands)


CONVERTERS: dict[tuple[str, str], list[Converter]] = {}
"""By domain and operator type. They are tried in turn, raw ones first."""


def converts(*op_types: str, domain: str = "", **options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers a converter. The options are those of `Converter`."""

    def register(convert: Callable[..., Any]) -> Callable[..., Any]:
        for op_type in op_types:
            CONVERTERS.setdefault((domain, op_type), []).append(Converter(convert, **options))
        return convert

    return register


@dataclasses.dataclass
class SourceNode:
    proto: onnx.NodeProto
    schema: onnx.defs.OpSchema | None
    """None for a vendor's operator."""
    scope: "Scope"
    operands: Sequence[Any]
    inferred: Sequence[Tensor | None] = ()
    """The shape and type of each result, where ONNX can tell them."""

    def __post_init__(self) -> None:
        self.unread = {attribute.name for attribute in self.proto.attribute}

    @property
    def op_type(self) -> str:
        return self.proto.op_type

    @property
    def version(self) -> int:
        """The opset that last changed the operator."""
        return self.schema.since_version if self.schema else 1

    @property
    def build(self) -> Builder:
        return self.scope.builder

    @property
    def shape(self) -> Shape:
        return self.result().shape

    def result(self, position: int = 0) -> Tensor:
        result = self.inferred[position]
        if result is None:
            raise Unusual
        return result

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, or else the schema's default. Many became operands in later opsets; those must be constant."""
        self.unread.discard(name)
        for attribute in self.proto.attribute:
            if attribute.name == name:
                return _value(attribute)
        if self.schema is None:
            return default
        if (declared := self.schema.attributes.get(name)) is not None:
            return _value(declared.default_value) if declared.default_value.type else default
        for formal, operand in zip(self.schema.inputs, self.operands, strict=False):
            if formal.name == name and operand is not None:
                return known(operand).reshape(-1).tolist()
        return default

    def attributes(self) -> dict[str, Any]:
        """All that the node has, to hand on to another operator."""
        return {a.name: value for a in self.proto.attribute if (value := self.get(a.name)) != []}

    def axis(self, axis: int, rank: int) -> int:
        demand(-rank <= axis < rank, f"{self.op_type} has the axis {axis}, but the rank is {rank}")
        return axis % rank

    def axes(self, axes: Sequence[int], rank: int) -> list[int]:
        found = [self.axis(axis, rank) for axis in axes]
        demand(len(set(found)) == len(found), f"{self.op_type} repeats an axis in {list(axes)}")
        return found


def _value(attribute: onnx.AttributeProto) -> Any:
    demand(attribute.type and not attribute.ref_attr_name, f"the attribute {attribute.name!r} has no value")
    value = helper.get_attribute_value(attribute)
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value
