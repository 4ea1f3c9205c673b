"""The rules for operators that normalize along the last axis."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from hybrid.graph import fixed_point, ops
from hybrid.lowering.fusion import Group, read
from hybrid.lowering.requantize import code_range
from hybrid.lowering.schedule import Schedule
from hybrid.lowering.terms import Codes, Epilogue, Term
from hybrid.lowering.views import View, collapse
from tvm_ext.codegen.kernels import Kernel, rows
from tvm_ext.codegen.kernels.formula import Access, Formula
from tvm_ext.codegen.kernels.quantized_softmax import QuantizedSoftmax


def softmax(schedule: Schedule, group: Group) -> None:
    node, op = group.node, group.node.op
    assert isinstance(op, ops.Softmax)
    source = schedule.adjacent(node.inputs[0])
    if node.output.quantization:
        codes = Codes.of(Term.root("int32") + np.iinfo(node.output.dtype).min, *code_range(node))
        table = View.of_constant(fixed_point.softmax_exponentials(node.inputs[0], op.beta))
        finish_rows(schedule, QuantizedSoftmax, "softmax", source, group.epilogue(schedule, codes), [table])
    else:
        epilogue = group.epilogue(schedule, Term.root("float32"))
        finish_rows(schedule, partial(rows.Softmax, beta=op.beta), "softmax", source, epilogue)


def layer_norm(schedule: Schedule, group: Group) -> None:
    op, (x, gamma, beta) = group.node.op, group.node.inputs
    assert isinstance(op, ops.LayerNorm)
    result = Term.root("float32").apply("multiply_add", read(schedule, gamma), read(schedule, beta))
    source, epilogue = schedule.adjacent(x), group.epilogue(schedule, result)
    finish_rows(schedule, partial(rows.Standardize, epsilon=op.epsilon), "layer norm", source, epilogue)


def finish_rows(
    schedule: Schedule,
    make: Callable[[tuple[int, ...], Access, Formula], Kernel],
    label: str,
    source: View,
    epilogue: Epilogue,
    constants: Sequence[View] = (),
) -> None:
    """Calls a kernel that takes the source a row at a time."""
    source, *views = collapse([source, *epilogue.views], 0, -1, at_least=1)
    epilogue = epilogue.with_views(views)
    work = 16 if epilogue.shape == source.shape else 12 + 2 * source.shape[-1] // schedule.isa.lanes
    schedule.finish(make(source.shape, source.access, epilogue.formula), label, [source, *constants], epilogue, work)
