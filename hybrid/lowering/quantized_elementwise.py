"""The terms of elementwise operators whose result is quantized."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybrid.graph import Node, Tensor, fixed_point, interpreter, ops
from hybrid.lowering.requantize import code_range, requantizer, rescale
from hybrid.lowering.terms import Codes, Term
from tvm_ext.codegen.isa import InstructionSet

_NUDGES = sorted(itertools.product(range(-3, 4), repeat=2), key=lambda pair: abs(pair[0]) + abs(pair[1]))


def centred(tensor: Tensor, term: Term) -> Term:
    return term - fixed_point.quantization_of(tensor).zero_point


def clip(isa: InstructionSet, node: Node, operands: Sequence[Term]) -> Codes:
    x, multiplier = node.inputs[0], fixed_point.requantize_multiplier(node.inputs[0], node.output)
    if multiplier == fixed_point.multiplier(1.0):
        zero_point = fixed_point.quantization_of(node.output).zero_point
        return Codes.of(centred(x, operands[0]) + zero_point, *code_range(node))
    return requantizer(isa, node, multiplier, (-255, 255))(centred(x, operands[0]))


def binary(isa: InstructionSet, node: Node, operands: Sequence[Term]) -> Codes:
    assert isinstance(node.op, ops.Binary)
    kind, (left, right) = node.op.kind, node.inputs
    if kind in ("max", "min"):
        return Codes.of(operands[0].apply(f"{kind}imum", operands[1]), *code_range(node))
    a, b = map(centred, node.inputs, operands)
    if kind == "mul":
        multiplier = fixed_point.mul_multiplier(left, right, node.output)
        return requantizer(isa, node, multiplier, (-(255**2), 255**2))(a * b)
    if plane := _fit_plane(node):
        return Codes(functools.partial(plane.term, operands[0], operands[1]), *code_range(node))
    of_a, of_b, of_sum = fixed_point.add_multipliers(left, right, node.output)
    a, b = rescale(a << fixed_point.ADD_LEFT_SHIFT, *of_a), rescale(b << fixed_point.ADD_LEFT_SHIFT, *of_b)
    return requantizer(isa, node, of_sum)(a + b if kind == "add" else a - b)


class _Plane(NamedTuple):
    """(a_factor * a + b_factor * b + addend) >> bits, which lies within `reach` of `middle`."""

    a_factor: int
    b_factor: int
    addend: int
    bits: int
    middle: int
    reach: int

    def term(self, a: Term, b: Term, moved: int) -> Term:
        """The result is moved before the shift if int32 has room for that."""
        early = moved if (abs(self.middle + moved) + self.reach) << self.bits < 2**31 else -self.middle
        total = a * self.a_factor + b * self.b_factor + (self.addend + (early << self.bits))
        return (total >> self.bits) + (moved - early)


def _fit_plane(node: Node) -> _Plane | None:
    """A plane that, clamped, gives the sum or the difference of every pair of codes."""
    assert isinstance(node.op, ops.Binary)
    a, b = (np.arange(256) + np.iinfo(tensor.dtype).min for tensor in node.inputs)
    a, grid = a[:, None], Tensor("", (256, 256), node.output.dtype, node.output.quantization)
    results = interpreter.evaluate(Node(node.op, node.inputs, (grid,)), [a, b])[0].astype(np.int64)
    (low, high), scale = code_range(node), fixed_point.quantization_of(node.output).scale
    a_slope, b_slope = (fixed_point.quantization_of(tensor).scale / scale for tensor in node.inputs)
    reach = int(128 * (a_slope + b_slope)) + 3
    bits, above, below = 31 - reach.bit_length(), results > low, results < high
    if bits < 8 or not (above & below).any():
        return None
    for a_nudge, b_nudge in _NUDGES:
        a_factor = round(a_slope * 2**bits) + a_nudge
        b_factor = round(b_slope * 2**bits) * (1 if node.op.kind == "add" else -1) + b_nudge
        sums = a_factor * a + b_factor * b
        needed = (results << bits) - sums
        if (addend := int(needed[above].max())) < needed[below].min() + (1 << bits):
            middle = (int(sums.min() + sums.max()) // 2 + addend) >> bits
            fits = max(abs(int(end) + addend - (middle << bits)) for end in (sums.min(), sums.max())) < reach << bits
            return _Plane(a_factor, b_factor, addend, bits, middle, reach) if fits else None
    return None
