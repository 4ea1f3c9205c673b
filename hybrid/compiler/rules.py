"""What the accelerator takes, as data. The same records decide a placement, word its reason and fill the docs."""

import dataclasses
import functools
import typing
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from hybrid.compiler.links import TO_NCHW, TO_NHWC, Links
from hybrid.graph import Node, Tensor, ops

MAX_BATCH = 8
_FLOATS = ("float16", "float32")
WEIGHTED = (ops.Conv, ops.ConvTranspose, ops.Dense)
"""The operators whose operands are x, weights and bias."""
HEAVY = (*WEIGHTED, ops.MatMul, ops.Lstm)
"""The operators that make a region worth its boundaries."""


@dataclasses.dataclass(frozen=True)
class Limit:
    text: str
    violation: Callable[[Node, Links], object]
    """What was found in place of what `text` demands, or None."""


@dataclasses.dataclass(frozen=True)
class Rule:
    operators: tuple[str, ...]
    """As `operator_name` gives them."""
    limits: tuple[Limit, ...] = ()
    fuses_relu: bool = False


@dataclasses.dataclass(frozen=True)
class RuleSet:
    name: str
    rules: tuple[Rule, ...]
    fuses_any_clip: bool
    cuts_as_tvm: bool
    """Whether a region goes back to the host when a concat in it takes an operand from outside, and ends where TVM
    returns to NCHW."""

    @functools.cached_property
    def by_operator(self) -> Mapping[str, Rule]:
        return {name: rule for rule in self.rules for name in rule.operators}

    def refusal(self, node: Node, links: Links, *, int8: bool) -> str | None:
        """Why the accelerator cannot take a node, whatever clip is fused into it, or None if it can."""
        name = operator_name(node.op)
        if isinstance(node.op, ops.Clip) and int8:
            return None
        if isinstance(node.op, ops.Foreign) and _snake_case(name) in self.by_operator:
            return f'the "{self.name}" rules lack this form of {name}: its rank, types, attributes or variable weights'
        if name not in self.by_operator:
            return f'the "{self.name}" rules have no {name}'
        for limit in self.by_operator[name].limits:
            if (found := limit.violation(node, links)) is not None:
                return f"{limit.text}, found {found}"
        return None

    def takes_fused_clip(self, op: ops.Clipping, *, int8: bool) -> bool:
        """In int8, any clip is part of requantize."""
        rule = self.by_operator.get(operator_name(op))
        return self.fuses_any_clip or int8 or (_is_relu(op) and rule is not None and rule.fuses_relu)


def operator_name(op: ops.Operator) -> str:
    """What the rules and the docs call an operator."""
    match op:
        case ops.Binary() | ops.Unary():
            return op.kind
        case ops.Reduce():
            return f"reduce_{op.kind}"
        case ops.ArgReduce():
            return f"arg_{op.kind}"
        case ops.Foreign():
            return op.op_type
    return _snake_case(type(op).__name__)


@functools.cache
def _snake_case(name: str) -> str:
    return "".join(f"_{letter}" if letter.isupper() else letter for letter in name).lower().lstrip("_")


def _all_operators() -> tuple[str, ...]:
    names: list[str] = []
    for cls in vars(ops).values():
        if isinstance(cls, type) and issubclass(cls, ops.Operator) and not cls.__subclasses__():
            kinds = typing.get_args(cls.__annotations__.get("kind"))
            prefix = {"Reduce": "reduce_", "ArgReduce": "arg_"}.get(cls.__name__, "")
            names += [prefix + kind for kind in kinds] or [_snake_case(cls.__name__)]
    return tuple(name for name in names if name not in ("foreign", "quantized_lstm"))


OPERATORS = _all_operators()
"""Every operator that the accelerator's kernels implement."""


def _is_relu(op: ops.Clipping) -> bool:
    return op.low == 0 and op.high is None


def _among(text: str, value: Callable[[Node], object], allowed: Sequence[object]) -> Limit:
    return Limit(text, lambda node, _: None if value(node) in allowed else value(node))


def _attribute(name: str) -> Callable[[Node], object]:
    return lambda node: getattr(node.op, name)


def _first_type(tensors: Sequence[Tensor], refused: Callable[[Tensor], bool]) -> str | None:
    return next((tensor.dtype for tensor in tensors if tensor.data is None and refused(tensor)), None)


def _not_real(node: Node, _: Links) -> object:
    return _first_type((*node.inputs, *node.outputs), lambda t: t.dtype not in _FLOATS and not t.quantization)


def _wide_type(node: Node, _: Links) -> object:
    return _first_type((*node.inputs, *node.outputs), lambda t: t.dtype not in (*_FLOATS, "int8", "uint8", "bool"))


def _bad_groups(node: Node, _: Links) -> object:
    assert isinstance(node.op, ops.Conv)
    groups, channels = node.op.groups, (node.inputs[0].shape[3], node.output.shape[3])
    if groups == 1 or channels == (groups, groups):
        return None
    return f"{groups} groups for {channels[0]} and {channels[1]} channels"


def _loose_clip(node: Node, links: Links) -> object:
    assert isinstance(node.op, ops.Clip)
    if not _is_relu(node.op):
        low, high = (-np.inf if node.op.low is None else node.op.low, np.inf if node.op.high is None else node.op.high)
        return f"a clip to [{low:g}, {high:g}]"
    producer = links.producers.get(node.inputs[0])
    if producer is None:
        return "a ReLU of an input"
    name = operator_name(producer.op)
    if name not in MARVELL.by_operator or not MARVELL.by_operator[name].fuses_relu:
        return f"a ReLU behind {name}"
    if MARVELL.refusal(producer, links, int8=False):
        return "a ReLU behind a host operator"
    return None if links.only_reader(node.inputs[0]) else "a ReLU whose operand has other uses"


def _loose_pad(node: Node, links: Links) -> object:
    assert isinstance(node.op, ops.Pad)
    reader = links.only_reader(node.output)
    if reader is None or not isinstance(reader.op, ops.Conv | ops.MaxPool | ops.AveragePool):
        return "another use"
    return "a host operator behind it" if MARVELL.refusal(reader, links, int8=False) else None


def _loose_transpose(node: Node, links: Links) -> object:
    assert isinstance(node.op, ops.Transpose)
    flatten = links.only_reader(node.output)
    dense = links.only_reader(flatten.output) if flatten and isinstance(flatten.op, ops.Reshape) else None
    if node.op.axes == TO_NHWC or (node.op.axes == TO_NCHW and dense and isinstance(dense.op, ops.Dense)):
        return None
    return "NHWC to NCHW" if node.op.axes == TO_NCHW else f"axes {list(node.op.axes)}"


def _mixed_layouts(node: Node, links: Links) -> object:
    return next((f"{links.label(tensor)} in NCHW" for tensor in node.inputs if tensor in links.left_in_nchw), None)


def _bad_reshape(node: Node, _: Links) -> object:
    before, after = node.inputs[0].shape, node.output.shape
    squeezes = len(after) < len(before) and [n for n in before if n != 1] == [n for n in after if n != 1]
    return None if squeezes or len(after) in (2, 4) else f"rank {len(after)}"


def _rank(*ranks: int) -> Limit:
    text = f"the first operand's rank must be {' or '.join(map(str, ranks))}"
    return _among(text, lambda node: len(node.inputs[0].shape), ranks)


def _batch(most: int) -> Limit:
    text = "the batch must be 1" if most == 1 else f"the batch must be at most {most}"
    return _among(text, lambda node: node.inputs[0].shape[0], range(most + 1))


def _marvell(*operators: str, limits: Sequence[Limit] = (), fuses_relu: bool = False) -> Rule:
    return Rule(operators, (REAL_VALUES, *limits), fuses_relu)


REAL_VALUES = Limit("values must be floats or quantized", _not_real)
NARROW_TYPES = Limit("values must be floats, 8-bit integers or bools", _wide_type)
_GROUPS = Limit("groups must be 1 or equal the input and output channels", _bad_groups)
_GLOBAL = _among("a reduction must be over height and width, axes (1, 2)", _attribute("axes"), [(1, 2)])
_CHANNELS = _among("a concat must be along the channels, axis 3", _attribute("axis"), [3])
_ONE_LAYOUT = Limit("a concat's operands must all be in NHWC already", _mixed_layouts)
_FUSED_RELU = Limit("a float clip must be a ReLU fused behind conv, dense or add", _loose_clip)
_FUSED_PAD = Limit("a pad must lead into one convolution or pool", _loose_pad)
_LAYOUT = Limit("a transpose must be NCHW to NHWC, or the reverse before a flatten and a dense", _loose_transpose)
_RESHAPE = Limit("a reshape must give rank 2 or 4, or be a squeeze", _bad_reshape)

MARVELL = RuleSet(
    "marvell",
    (
        _marvell("conv", limits=[_batch(MAX_BATCH), _GROUPS], fuses_relu=True),
        _marvell("dense", fuses_relu=True),
        _marvell("add", limits=[_rank(3, 4), _batch(MAX_BATCH)], fuses_relu=True),
        _marvell("max_pool", limits=[_batch(MAX_BATCH)]),
        _marvell("average_pool", limits=[_batch(1)]),
        _marvell("reduce_mean", limits=[_rank(4), _GLOBAL, _batch(1)]),
        _marvell("reduce_max", limits=[_rank(4), _GLOBAL]),
        _marvell("concat", limits=[_rank(4), _batch(1), _CHANNELS, _ONE_LAYOUT]),
        _marvell("clip", limits=[_FUSED_RELU]),
        _marvell("pad", limits=[_FUSED_PAD]),
        _marvell("transpose", limits=[_LAYOUT]),
        _marvell("reshape", limits=[_RESHAPE]),
        _marvell("quantize", "dequantize"),
    ),
    fuses_any_clip=False,
    cuts_as_tvm=True,
)
EXTENDED = RuleSet("extended", (Rule(OPERATORS, (NARROW_TYPES,)),), fuses_any_clip=True, cuts_as_tvm=False)
RULE_SETS = {rules.name: rules for rules in (MARVELL, EXTENDED)}
