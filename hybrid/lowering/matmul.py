"""The rule for a product of two variable matrices."""

import dataclasses

import numpy as np

from hybrid.graph import fixed_point
from hybrid.lowering import convolution
from hybrid.lowering.filters import Source
from hybrid.lowering.fusion import Group
from hybrid.lowering.linear import source_of
from hybrid.lowering.requantize import requantizer
from hybrid.lowering.schedule import Schedule
from hybrid.lowering.terms import Epilogue, Term
from hybrid.lowering.views import View
from tvm_ext.codegen.kernels.formula import Access
from tvm_ext.codegen.kernels.products import Arithmetic
from tvm_ext.codegen.kernels.staging import Window
from tvm_ext.sizes import ceil_div, round_up


def matmul(schedule: Schedule, group: Group) -> None:
    """The left matrix is an image of one row, and the right one is read in place as its weights."""
    isa, node = schedule.isa, group.node
    left, right = (source_of(schedule, tensor) for tensor in node.inputs)
    if node.output.quantization:
        arithmetic, weights = Arithmetic.WORDS, _pair_rows(schedule, right)
        multiplier = fixed_point.mul_multiplier(node.inputs[0], node.inputs[1], node.output)
        epilogue = group.epilogue(schedule, requantizer(isa, node, multiplier)(Term.root("int32")))
    else:
        arithmetic, weights, epilogue = Arithmetic.FLOATS, right.view, group.epilogue(schedule, Term.root("float32"))
    outer = node.output.shape[:-2]

    def as_image(view: View) -> View:
        return view.broadcast((*outer, *view.shape[-2:])).reshape((*outer, 1, *view.shape[-2:]))

    source = left.map(as_image)
    epilogue, widens = epilogue.map(as_image), weights.dtype == "float16"
    layout = convolution.choose_layout(isa, source, Window(), arithmetic, epilogue, may_fold=False, widens=widens)
    kernel = convolution.specify(isa, source, Window(), layout, 0)
    access = Access(weights.dtype, (*as_image(weights).access.strides[:-3], kernel.tile[2], weights.strides[-2]))
    kernel = dataclasses.replace(kernel, weights=access, is_packed=False, bias_strides=(0,) * len(outer))
    zeros = View.of_constant(np.zeros(round_up(weights.shape[-1], isa.lanes), arithmetic.sum_type))
    label = f"matmul {node.precision}"
    schedule.finish(kernel, label, [source.view, weights, zeros], layout.epilogue, kernel.reduction.steps)


def _pair_rows(schedule: Schedule, matrix: Source) -> View:
    """Each two rows as one of int32, whose halves are the values without their zero point."""
    *outer, rows, columns = matrix.view.shape
    pairs = View.new((*outer, ceil_div(rows, 2), columns), "int32")

    def row_values(start: int, count: int) -> Term:
        return Term.load(matrix.view.slice(-2, start, count, 2)) - matrix.zero_point

    if whole := rows // 2:
        both = (row_values(0, whole) & 0xFFFF) | (row_values(1, whole) << 16)
        schedule.evaluate(Epilogue.storing(both, pairs.slice(-2, 0, whole)))
    if rows % 2:
        schedule.evaluate(Epilogue.storing(row_values(rows - 1, 1) & 0xFFFF, pairs.slice(-2, whole, 1)))
    return pairs
