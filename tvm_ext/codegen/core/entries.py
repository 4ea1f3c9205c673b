"""The ways from Python into a walk, and from a step back into Python."""

import ctypes

from tvm_ext.codegen.core import cpython
from tvm_ext.codegen.core.language import Int32, Record, Words, address_of, call, call_wide, local, record, words
from tvm_ext.codegen.core.libc import memcmp, memcpy
from tvm_ext.codegen.core.steps import Step, walk
from tvm_ext.plan import Status

PYTHON_STEP_ARGUMENTS = 5
_C_CONTIGUOUS = 1


@record
class _Array(Record):
    """NumPy's `PyArrayObject`."""

    references: int
    type: int
    data: int
    ndim: Int32
    shape: int
    strides: int
    base: int
    dtype: int
    flags: Int32


@record
class Slot(Record):
    """The array through which a table takes an input or gives an output."""

    array: _Array
    size_bytes: int


@record
class Direct(Record):
    table: int
    slots: int
    inputs: int
    outputs: int
    otherwise: int
    failed: int
    new_array: int
    """NumPy's `PyArray_NewFromDescr`."""
    equal_dtypes: int
    """NumPy's `PyArray_EquivTypes`."""
    busy: int
    """The GIL guards this."""


def call_python(function: int, a: int, b: int, c: int, d: int, e: int) -> int:
    """A step that calls Python, from five integers to a status. An exception stays set for the entry to raise."""
    state = cpython.PyGILState_Ensure()
    arguments = local(Words, PYTHON_STEP_ARGUMENTS)
    arguments[0], arguments[1], arguments[2], arguments[3], arguments[4] = a, b, c, d, e
    result = _call_with_integers(function, arguments, PYTHON_STEP_ARGUMENTS)
    status = cpython.PyLong_AsLongLong(result) if result else Status.FAILED
    cpython.Py_DecRef(result)
    cpython.PyGILState_Release(state)
    return status


def run_table(owner: int) -> int:
    """A builtin without parameters, bound to a table."""
    table = cpython.bound_address(owner)
    thread = cpython.PyEval_SaveThread()
    return _resume(thread, walk(table))


def run_call(owner: int, arguments: Words, count: int) -> int:
    """A builtin that takes a step's words as its arguments. The step's function may return 64 bits."""
    step = local(Step)
    for index in range(ctypes.sizeof(Step) // 8):
        words(address_of(step))[index] = cpython.PyLong_AsLongLong(arguments[index]) if index < count else 0
    if cpython.PyErr_Occurred():
        return 0
    thread = cpython.PyEval_SaveThread()
    return _resume(thread, call_wide(step.function, step.a, step.b, step.c, step.d, step.e, step.f))


def run_direct(owner: int, arguments: Words, count: int, keywords: int) -> int:
    """A builtin from arrays to new arrays, bound to a `Direct`."""
    direct = Direct.at(cpython.bound_address(owner))
    if direct.busy or keywords or count != direct.inputs or not _all_fit(direct, arguments):
        return cpython.PyObject_Vectorcall(direct.otherwise, arguments, count, keywords)
    direct.busy = 1
    for index in range(count):
        slot = Slot.at(direct.slots, index)
        memcpy(slot.array.data, _Array.at(arguments[index]).data, slot.size_bytes)
    thread = cpython.PyEval_SaveThread()
    result = walk(direct.table)
    cpython.PyEval_RestoreThread(thread)
    answer = _report(direct, result) if result else _outputs(direct)
    direct.busy = 0
    return answer


def _resume(thread: int, result: int) -> int:
    cpython.PyEval_RestoreThread(thread)
    return 0 if result and cpython.PyErr_Occurred() else cpython.PyLong_FromLongLong(result)


def _all_fit(direct: Direct, arguments: Words) -> bool:
    for index in range(direct.inputs):
        given, wanted = _Array.at(arguments[index]), Slot.at(direct.slots, index).array
        if given.type != wanted.type or given.ndim != wanted.ndim or not given.flags & _C_CONTIGUOUS:
            return False
        if given.dtype != wanted.dtype and not call(direct.equal_dtypes, given.dtype, wanted.dtype) & 0xFF:
            return False
        if memcmp(given.shape, wanted.shape, 8 * wanted.ndim):
            return False
    return True


def _report(direct: Direct, result: int) -> int:
    if cpython.PyErr_Occurred():
        return 0
    arguments = local(Words)
    arguments[0] = result
    return _call_with_integers(direct.failed, arguments, 1)


def _outputs(direct: Direct) -> int:
    if direct.outputs == 1:
        return _copy_of_output(direct, 0)
    outputs = cpython.PyTuple_New(direct.outputs)
    for index in range(direct.outputs if outputs else 0):
        if not (output := _copy_of_output(direct, index)):
            cpython.Py_DecRef(outputs)
            return 0
        cpython.PyTuple_SetItem(outputs, index, output)
    return outputs


def _copy_of_output(direct: Direct, index: int) -> int:
    slot = Slot.at(direct.slots, direct.inputs + index)
    like = slot.array
    cpython.Py_IncRef(like.dtype)
    new = call_wide(direct.new_array, like.type, like.dtype, like.ndim, like.shape, 0, 0, 0, 0)
    if new:
        memcpy(_Array.at(new).data, like.data, slot.size_bytes)
    return new


def _call_with_integers(function: int, arguments: Words, count: int) -> int:
    """The function's result, or null. The words are overwritten."""
    all_made = True
    for index in range(count):
        arguments[index] = cpython.PyLong_FromLongLong(arguments[index])
        all_made = all_made and arguments[index] != 0
    result = cpython.PyObject_Vectorcall(function, arguments, count, 0) if all_made else 0
    for index in range(count):
        cpython.Py_DecRef(arguments[index])
    return result
