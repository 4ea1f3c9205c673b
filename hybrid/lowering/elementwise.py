"""The term of each elementwise operator."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from hybrid.graph import Node, ops
from hybrid.lowering import conversions, quantized_elementwise
from hybrid.lowering.terms import Codes, Term
from tvm_ext.codegen.isa import InstructionSet


def term_of(isa: InstructionSet, node: Node, operands: Sequence[Term]) -> Term | Codes:
    """Quantized `Unary` and `Table` have none: they are looked up as the result is stored."""
    match node.op:
        case ops.Binary() if node.output.quantization:
            return quantized_elementwise.binary(isa, node, operands)
        case ops.Clip() if node.output.quantization:
            return quantized_elementwise.clip(isa, node, operands)
        case ops.Binary(kind=kind):
            return clamped(node, _in_range(node, _BINARY[kind](*operands)))
        case ops.Unary() as op:
            return _in_range(node, _unary(op, operands[0]))
        case ops.Clip():
            return clamped(node, operands[0])
        case ops.Quantize():
            return conversions.quantize(node, operands[0])
        case ops.Dequantize():
            return conversions.dequantize(node, operands[0])
        case ops.Cast():
            return conversions.cast(operands[0], node.output.dtype)
    return operands[0].select(operands[1], operands[2])


def clamped(node: Node, term: Term) -> Term:
    """A result that is not quantized, within its operator's bounds."""
    if not isinstance(node.op, ops.Clipping) or node.output.dtype == "bool":
        return term
    if term.is_float:
        return term.clamp(node.op.low, node.op.high)
    limits, bounds = np.iinfo(node.output.dtype), (node.op.low, node.op.high)
    return term.clamp(*(None if bound is None else int(min(max(bound, limits.min), limits.max)) for bound in bounds))


def quotient(a: Term, b: Term) -> Term:
    """Integers truncate. The two divisions that would trap are avoided."""
    if a.is_float:
        return a / b
    is_zero, negates = b.equals(0), b.equals(-1 if b.dtype.startswith("int") else 0)
    return is_zero.select(a.like(0), negates.select(-a, a / (is_zero | negates).select(b.like(1), b)))


def _floor_quotient(a: Term, b: Term) -> Term:
    truncated = quotient(a, b)
    if a.is_float:
        return truncated.apply("floor")
    rounded_up = ~(truncated * b).equals(a) & ~b.equals(0) & (a.apply("xor", b) < 0)
    return rounded_up.select(truncated - 1, truncated)


def _power(x: Term, exponent: Term) -> Term:
    if exponent.operation == "number" and exponent.literal in (1, 2, 3, 4):
        return math.prod([x] * (int(exponent.literal) - 1), start=x)
    return x.apply("pow", exponent)


def _ordered(compare: Callable[[Term, Term], Term]) -> Callable[[Term, Term], Term]:
    """LLVM would take a true bool for -1."""

    def apply(a: Term, b: Term) -> Term:
        if a.dtype != "bool":
            return compare(a, b)
        return conversions.cast(compare(a.cast("int32"), b.cast("int32")), "bool")

    return apply


_BINARY: dict[ops.BinaryKind, Callable[[Term, Term], Term]] = {
    "add": _ordered(Term.__add__),
    "sub": Term.__sub__,
    "mul": _ordered(Term.__mul__),
    "div": quotient,
    "floor_div": _floor_quotient,
    "pow": _power,
    "max": _ordered(lambda a, b: a.apply("maximum", b)),
    "min": _ordered(lambda a, b: a.apply("minimum", b)),
    "prelu": lambda x, slope: (x < 0).select(x.at_most(0) * slope, x),
    "equal": _ordered(Term.equals),
    "less": _ordered(Term.__lt__),
    "less_equal": _ordered(Term.__le__),
    "and": lambda a, b: conversions.cast(a, "bool") & conversions.cast(b, "bool"),
    "or": lambda a, b: conversions.cast(a, "bool") | conversions.cast(b, "bool"),
}


def _unary(op: ops.Unary, x: Term) -> Term:
    match op.kind:
        case "not":
            return ~conversions.cast(x, "bool")
        case "abs" if x.dtype.startswith("uint"):
            return x
        case "round":
            return x.apply("rint")
        case "rsqrt":
            return 1 / x.apply("sqrt")
        case "reciprocal":
            return 1 / x
        case "hard_sigmoid":
            return x.apply("multiply_add", op.alpha, op.beta).clamp(0, 1)
        case "hard_swish":
            return x * x.apply("multiply_add", 1 / 6, 0.5).clamp(0, 1)
        case "leaky_relu":
            return (x < 0).select(x * op.alpha, x)
    return x.apply(op.kind)


def _in_range(node: Node, term: Term) -> Term:
    if term.is_float or term.dtype == "bool":
        return term
    return conversions.wrapped(term.apply("after_overflow"), node.output.dtype)
