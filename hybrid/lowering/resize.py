"""The rule for Resize."""

import numpy as np

from hybrid.graph import fixed_point, ops
from hybrid.lowering.fusion import Group
from hybrid.lowering.schedule import Schedule, code_shift
from hybrid.lowering.terms import Term
from hybrid.lowering.views import View
from tvm_ext.codegen.kernels.formula import working_type
from tvm_ext.codegen.kernels.resize import Resize

_UNIT = 2**fixed_point.RESIZE_FRACTION_BITS


def resize(schedule: Schedule, group: Group) -> None:
    node, op = group.node, group.node.op
    assert isinstance(op, ops.Resize)
    source, is_float = schedule.adjacent(node.inputs[0]), node.output.is_float
    interpolates = any(coordinate % 1 for coordinate in (*op.rows, *op.columns))
    result, shift = Term.root(working_type(source.dtype)), code_shift(node.inputs[0].dtype, source.dtype)
    if interpolates and not is_float:
        sums = result - shift * _UNIT**2
        result = (sums + _UNIT**2 // 2 + (sums >> 31)) >> (2 * fixed_point.RESIZE_FRACTION_BITS)
    elif shift:
        result -= shift
    epilogue = group.epilogue(schedule, result)
    tables = [_table(np.array(coordinates), is_float) for coordinates in (op.rows, op.columns)]
    kernel = Resize(epilogue.shape, source.access, interpolates, epilogue.formula)
    schedule.finish(kernel, "resize", [source, *tables], epilogue, 10 if interpolates else 2)


def _table(coordinates: np.ndarray, is_float: bool) -> View:
    if is_float:
        fractions = (coordinates % 1).astype(np.float32)
        weights = np.stack([1 - fractions, fractions], 1).view(np.int32)
    else:
        coordinates = fixed_point.round_away(coordinates * _UNIT) / _UNIT
        weights = np.stack([1 - coordinates % 1, coordinates % 1], 1) * _UNIT
    return View.of_constant(np.column_stack([np.floor(coordinates), np.ceil(coordinates), weights]).astype(np.int32))
