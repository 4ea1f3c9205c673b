"""From int32 accumulators to codes, in the cheapest form that is exact."""

import dataclasses
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from hybrid.graph import Node, fixed_point, ops
from hybrid.lowering.staircase import Line, fit_line
from hybrid.lowering.terms import Codes, Term
from tvm_ext.codegen.isa import InstructionSet
from tvm_ext.codegen.kernels.functions import ROUNDER

_ROUNDER_HIGH_HALF = int(np.float32(ROUNDER).view(np.int32)) >> 16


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
    mantissa, shift, *ends = np.broadcast_arrays(
        *(np.atleast_1d(v).astype(np.int64) for v in (*multiplier, *(span or ())))
    )

    def codes(term: Callable[[Term, int], Term], high_half: int | None) -> Callable[[Term], Codes]:
        return lambda x: Codes(lambda moved: term(x, zero_point + moved), low, high, high_half)

    if ends and isa.fuses_multiply_add and (np.abs(ends) << np.maximum(shift, 0)).max() < 2**31:
        (least, most), levels = ends, (low - zero_point, high - zero_point)
        if low >= zero_point or least.min() >= 0:
            if line := fit_line(mantissa, shift, least, most, *levels):
                return Requantizer(line.offset, codes(lambda x, zero: _follow(line, x, zero), _ROUNDER_HIGH_HALF))
        elif (above := fit_line(mantissa, shift, 0 * most, np.maximum(most, 0), *levels)) and (
            below := fit_line(mantissa, shift, np.minimum(least, -1), 0 * least - 1, *levels)
        ):
            if (np.stack(ends) + above.offset).max() < 2**31:
                return Requantizer(
                    above.offset, codes(lambda x, z: _follow_both(above, below, x, z), _ROUNDER_HIGH_HALF)
                )

    def literal(x: Term, zero: int) -> Term:
        rescaled = rescale(x, mantissa, shift, keeps_negatives=low < zero_point)
        return (rescaled if shift.max() < 0 else rescaled.at_most(2**30).at_least(-(2**30))) + zero

    return Requantizer(0 * shift, codes(literal, None))


def rescale(x: Term, mantissa: ArrayLike, shift: ArrayLike, *, keeps_negatives: bool = True) -> Term:
    """`fixed_point.rescale`, step by step."""
    left, right = np.maximum(shift, 0), np.maximum(np.negative(shift), 0).astype(np.int64)
    product = (x << left if left.any() else x).apply("high_product", mantissa)
    if not right.any():
        return product
    size = product.apply("abs") if keeps_negatives else product.at_least(0)
    rounded = ((size.view("uint32") + ((1 << right) >> 1)) >> right).view("int32")
    return (product < 0).select(-rounded, rounded) if keeps_negatives else rounded


def _follow(line: Line, x: Term, zero_point: int) -> Term:
    return x.view("float32").apply("multiply_add", line.slope, line.base + zero_point).view("int32")


def _follow_both(above: Line, below: Line, x: Term, zero_point: int) -> Term:
    """Ties go away from zero, so negative values follow a line of their own."""
    negative = _follow(below, x + (below.offset - above.offset), zero_point)
    return (x < above.offset).select(negative, _follow(above, x, zero_point))
