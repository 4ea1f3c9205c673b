"""The nodes_json that Marvell's code generator stores beside a layer's binary, as typed records."""

import dataclasses
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from hybrid.graph.operators import Shape
from tvm_ext.errors import Error

# The generator writes every attribute as a list of strings; msgspec's lax mode turns them into numbers.
_Size = Annotated[int, Meta(ge=1, lt=2**31)]
_Shape = Annotated[tuple[_Size, ...], Meta(max_length=8)]
_Padding = Annotated[int, Meta(ge=0, lt=2**31)]
_Reference = tuple[int, int, int]


class ConstantRecord(msgspec.Struct, frozen=True):
    """What the generator noted of a constant. All is unset for a role that the node lacks."""

    shape: _Shape | None = None
    min: str | None = None
    max: str | None = None


class Attributes(msgspec.Struct, frozen=True, kw_only=True):
    layer_name: tuple[str]
    shape: tuple[_Shape]
    dtype: tuple[Literal["float32"]]
    num_inputs: int | None = None
    """Operands, constants included."""
    data_layout_shape: tuple[int, ...] | None = None
    """The first operand's shape."""
    data_layout_shape_1: tuple[int, ...] | None = None
    """The second operand's shape."""
    activation_type: tuple[Literal["relu"]] | None = None
    strides: tuple[_Size, _Size] = (1, 1)
    dilation: tuple[_Size, _Size] = (1, 1)
    padding: tuple[_Padding, _Padding, _Padding, _Padding] = (0, 0, 0, 0)
    groups: tuple[_Size] = (1,)
    kernel_layout: tuple[str] = ("OHWI",)
    pool_size: tuple[_Size, _Size] | None = None
    ceil_mode: tuple[bool] = (False,)
    count_include_pad: tuple[bool] = (False,)
    axis: tuple[int] = (-1,)
    axes: tuple[str, ...] = ()
    src_layout: tuple[str] = ("",)
    dst_layout: tuple[str] = ("",)
    epsilon: tuple[float] = (1e-5,)
    center: tuple[bool] = (True,)
    scale: tuple[bool] = (True,)
    weights_need_transform: tuple[Literal["yes"]] | None = None
    kernel_const: ConstantRecord = ConstantRecord()
    bias_const: ConstantRecord = ConstantRecord()
    gamma_const: ConstantRecord = ConstantRecord()
    beta_const: ConstantRecord = ConstantRecord()
    mean_const: ConstantRecord = ConstantRecord()
    var_const: ConstantRecord = ConstantRecord()
    input_const: ConstantRecord = ConstantRecord()


class _Node(msgspec.Struct):
    op: Literal["input", "tvm_op"]
    attrs: Attributes
    inputs: tuple[_Reference, ...] = ()
    input_id: tuple[int] | None = None


class _Layer(msgspec.Struct):
    nodes: list[_Node]
    heads: list[_Reference]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Step:
    """An input of the layer, or one of its operators."""

    index: int
    attributes: Attributes
    operands: tuple["Step", ...] = ()
    """Without the constants."""

    @property
    def kind(self) -> str:
        return self.attributes.layer_name[0]

    @property
    def shape(self) -> Shape:
        return self.attributes.shape[0]

    def __str__(self) -> str:
        return f"node {self.index} ({self.kind})"


@dataclasses.dataclass(frozen=True)
class Description:
    inputs: tuple[Step, ...]
    operators: tuple[Step, ...]
    outputs: tuple[Step, ...]


def read_description(nodes_json: str | bytes) -> Description:
    try:
        layer = msgspec.json.decode(nodes_json, type=_Layer, strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Error(f"it is missing or malformed ({error}).") from error
    inputs: dict[int, Step] = {}
    operators: dict[int, Step] = {}
    for index, node in enumerate(layer.nodes):
        if node.op == "tvm_op":
            shapes = dict(enumerate((node.attrs.data_layout_shape, node.attrs.data_layout_shape_1)))
            operands = tuple(
                _operand(index, [steps[number] for steps in (inputs, operators) if number in steps], shapes.get(i))
                for i, (number, _, _) in enumerate(node.inputs)
            )
            operators[index] = Step(index, node.attrs, operands)
        elif (number := node.input_id[0] if node.input_id else index) in inputs:
            raise Error(f"two inputs have the number {number}.")
        else:
            inputs[number] = Step(index, node.attrs)
    if not operators or not layer.heads:
        raise Error("it describes no operators.")
    if any(index not in operators for index, _, _ in layer.heads):
        raise Error("an output is not the result of an operator.")
    outputs = tuple(operators[index] for index, _, _ in layer.heads)
    return Description(tuple(inputs.values()), tuple(operators.values()), outputs)


def _operand(reader: int, candidates: list[Step], shape: Shape | None) -> Step:
    """Inputs go by a number that may skip, and operators by position, so one number can name one of each."""
    if len(candidates) > 1 and shape is not None:
        candidates = [
            step for step in candidates if _without_trailing_ones(step.shape) == _without_trailing_ones(shape)
        ]
    if len(candidates) != 1:
        raise Error(f"an operand of node {reader} is {'ambiguous' if candidates else 'undefined'}.")
    return candidates[0]


def _without_trailing_ones(shape: Shape) -> Shape:
    """The generator extends the shapes of a sum's operands to four axes."""
    while shape[-1:] == (1,):
        shape = shape[:-1]
    return shape
