"""A whole call of a model, from arrays to new arrays, with no Python in between."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tvm_ext.codegen.core.entries import Direct, Slot
from tvm_ext.native import core
from tvm_ext.native.builtin import ANY_ARGUMENTS, builtin
from tvm_ext.native.steps import StepTable

_NEW_FROM_DESCR, _EQUIV_TYPES = 94, 182
"""Positions in NumPy's C interface, which never change."""


def direct_call(
    table: StepTable,
    inputs: Sequence[np.ndarray],
    outputs: Sequence[np.ndarray],
    otherwise: Callable[..., Any],
    failed: Callable[[int], Any],
) -> Callable[..., Any]:
    """A builtin that copies its arguments to `inputs`, walks the table, and returns a copy of `outputs`.

    It returns one array, or a tuple of several. Arguments that are not compact arrays just like `inputs` go to
    `otherwise`, as does a call that comes while another is under way. A walk's result other than 0 goes to `failed`.
    """
    arrays = (*inputs, *outputs)
    if not all(type(array) is np.ndarray and array.flags.c_contiguous for array in arrays):
        raise ValueError("A table's inputs and outputs must be compact arrays.")
    slots = (Slot * len(arrays))(*(Slot(id(array), array.nbytes) for array in arrays))
    direct = Direct(
        table=table.address,
        slots=ctypes.addressof(slots),
        inputs=len(inputs),
        outputs=len(outputs),
        otherwise=id(otherwise),
        failed=id(failed),
        new_array=_numpy_functions()[_NEW_FROM_DESCR],
        equal_dtypes=_numpy_functions()[_EQUIV_TYPES],
    )
    keep = (direct, slots, arrays, table, otherwise, failed)
    return builtin(core.function("run_direct"), ctypes.addressof(direct), keep, ANY_ARGUMENTS)


@functools.cache
def _numpy_functions() -> Any:
    prototype = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    return prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
