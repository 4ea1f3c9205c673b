"""From int32 accumulators to codes, in the cheapest form that is exact."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from hybrid.graph import Node, fixed_point, ops
from hybrid.lowering.staircase import Line, fit_line
from hybrid.lowering.terms import Codes, Term
from tvm_ext.codegen.isa import InstructionSet
from tvm_ext.codegen.kernels.functions import ROUNDER

_ROUNDER_HIGH_HALF = int(np.float32(ROUNDER).view(np.int32)) >> 16
_MOST_PROVEN_CHANNELS = 4096
"""A proof takes some 10 kB for each channel, which is too much for a layer as wide as a vocabulary."""


@dataclasses.dataclass(frozen=True)
class Requantizer:
    offset: np.ndarray
    """Must be added to the accumulators first. A convolution has it in its bias."""
    finish: Callable[[Term], Codes]

    def __call__(self, accumulator: Term) -> Codes:
        return self.finish(accumulator + self.offset)


def code_range(node: Node) -> tuple[int, int]:
    bounds = (node.op.low, node.op.high) if isinstance(node.op, ops.Clipping) else ()
    return fixed_point.activation_range(node.output, *bounds)


def requantizer(
    isa: InstructionSet,
    node: Node,
    multiplier: tuple[ArrayLike, ArrayLike],
    span: tuple[ArrayLike, ArrayLike] | None = None,
) -> Requantizer:
    """To the node's result. Arrays run along the last axis.

    `span` is the least and the greatest accumulator. Giving it spends some compile time on a faster form.
    """
    zero_point, (low, high) = fixed_point.quantization_of(node.output).zero_point, code_range(node)
    columns = (np.atleast_1d(values).astype(np.int64) for values in (*multiplier, *(span or ())))
    mantissa, shift, *ends = np.broadcast_arrays(*columns)

    def to_codes(term: Callable[[Term, int], Term], high_half: int | None = None) -> Callable[[Term], Codes]:
        return lambda x: Codes(lambda moved: term(x, zero_point + moved), low, high, high_half)

    levels = low - zero_point, high - zero_point
    if ends and isa.fuses_multiply_add and (lines := _fit(mantissa, shift, ends[0], ends[1], *levels)):
        return Requantizer(lines[0].offset, to_codes(functools.partial(_follow, lines), _ROUNDER_HIGH_HALF))

    if ends and shift.max() < 0 and np.abs(ends).max() < 2**31:
        first, last = (np.clip(fixed_point.rescale(end, mantissa, shift), *levels) for end in ends)
        # A channel whose result never changes may have any multiplier, and takes a tame one instead.
        is_live = first < last
        if (np.abs(ends) * is_live).max() < 2**30:
            steps = mantissa * is_live, np.where(is_live, -shift, 1), first * ~is_live, low < zero_point
            return Requantizer(0 * shift, to_codes(functools.partial(_shift_once, *steps)))

    def literal(x: Term, zero: int) -> Term:
        rescaled = rescale(x, mantissa, shift, keeps_negatives=low < zero_point)
        return (rescaled if shift.max() < 0 else rescaled.clamp(-(2**30), 2**30)) + zero

    return Requantizer(0 * shift, to_codes(literal))


def rescale(x: Term, mantissa: ArrayLike, shift: ArrayLike, *, keeps_negatives: bool = True) -> Term:
    """`fixed_point.rescale`, step by step."""
    left, right = np.maximum(shift, 0), np.maximum(np.negative(shift), 0).astype(np.int64)
    product = (x << left if left.any() else x).apply("high_product", mantissa)
    if not right.any():
        return product
    size = product.apply("abs") if keeps_negatives else product.at_least(0)
    rounded = ((size.view("uint32") + ((1 << right) >> 1)) >> right).view("int32")
    return (product < 0).select(-rounded, rounded) if keeps_negatives else rounded


def _shift_once(
    mantissa: np.ndarray, bits: np.ndarray, constant: np.ndarray, keeps_negatives: bool, x: Term, zero_point: int
) -> Term:
    """The rescale of accumulators below 2**30, which leave room to add the half, and perhaps the zero point, early."""
    product, addend = x.apply("high_product", mantissa), constant + zero_point
    product = product + (product >> 31) if keeps_negatives else product
    early = addend * (bits <= 20).all()
    return ((product + ((2 * early + 1) << (bits - 1))) >> bits) + (addend - early)


def _fit(
    mantissa: np.ndarray, shift: np.ndarray, least: np.ndarray, most: np.ndarray, low: int, high: int
) -> list[Line]:
    """One line, or none. Ties go away from zero, so negative results that are kept need a second line."""
    if len(mantissa) > _MOST_PROVEN_CHANNELS or (np.maximum(-least, most) >= 2**31 >> np.maximum(shift, 0)).any():
        return []
    if low >= 0:
        return [line] if (line := fit_line(mantissa, shift, least, most, low, high)) else []
    above = fit_line(mantissa, shift, np.maximum(least, 0), np.maximum(most, 0), low, high)
    below = above and fit_line(mantissa, shift, np.minimum(least, -1), np.minimum(most, -1), low, high)
    if not above or not below or max(np.abs(end + above.offset).max() for end in (least, most, 0)) >= 2**31:
        return []
    return [above, below]


def _follow(lines: list[Line], x: Term, zero_point: int) -> Term:
    """`x` has the first line's offset added."""

    def along(line: Line) -> Term:
        real = (x + (line.offset - lines[0].offset)).view("float32")
        return real.apply("multiply_add", line.slope, line.base + zero_point).view("int32")

    return along(lines[0]) if len(lines) == 1 else (x < lines[0].offset).select(along(lines[1]), along(lines[0]))
