"""The terms of elementwise operators whose result is quantized."""

import itertools
from collections.abc import Sequence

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
        a_factor, b_factor, addend, bits = plane
        total = operands[0] * a_factor + operands[1] * b_factor
        return Codes(lambda moved: (total + (addend + (moved << bits))) >> bits, *code_range(node))
    of_a, of_b, of_sum = fixed_point.add_multipliers(left, right, node.output)
    a, b = rescale(a << fixed_point.ADD_LEFT_SHIFT, *of_a), rescale(b << fixed_point.ADD_LEFT_SHIFT, *of_b)
    return requantizer(isa, node, of_sum)(a + b if kind == "add" else a - b)


def _fit_plane(node: Node) -> tuple[int, int, int, int] | None:
    """(A, B, C, s) such that (A * a + B * b + C) >> s, clamped, is the sum or difference of every pair of codes."""
    assert isinstance(node.op, ops.Binary)
    a, b = (np.arange(256) + np.iinfo(tensor.dtype).min for tensor in node.inputs)
    a, grid = a[:, None], Tensor("", (256, 256), node.output.dtype, node.output.quantization)
    results = interpreter.evaluate(Node(node.op, node.inputs, (grid,)), [a, b])[0].astype(np.int64)
    (low, high), scale = code_range(node), fixed_point.quantization_of(node.output).scale
    a_slope, b_slope = (fixed_point.quantization_of(tensor).scale / scale for tensor in node.inputs)
    bits = 31 - int(256 * (a_slope + b_slope) + 384).bit_length()
    above, below = results > low, results < high
    if bits < 8 or not above.any() or not below.any():
        return None
    for a_nudge, b_nudge in _NUDGES:
        a_factor = round(a_slope * 2**bits) + a_nudge
        b_factor = round(b_slope * 2**bits) * (1 if node.op.kind == "add" else -1) + b_nudge
        needed = (results << bits) - a_factor * a - b_factor * b
        if (addend := int(needed[above].max())) < needed[below].min() + (1 << bits):
            return a_factor, b_factor, addend, bits
    return None
