"""Native functions as Python builtins, which are several times cheaper to call than ctypes functions."""

import ctypes
from collections.abc import Callable
from typing import Any

NO_ARGUMENTS, ANY_ARGUMENTS = 0x4, 0x82
"""CPython's METH_NOARGS, and METH_FASTCALL with METH_KEYWORDS."""


class _Method(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.POINTER(_Method), ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_allocate = ctypes.PYFUNCTYPE(ctypes.POINTER(_Method), ctypes.c_size_t, ctypes.c_size_t)(
    ("PyMem_RawCalloc", ctypes.pythonapi)
)
_NAME = b"native"
_methods: dict[int, Any] = {}
"""CPython reads a builtin's method record until the very end of the interpreter, so these are never freed."""


def builtin(function: int, address: int, keep: object = None, convention: int = NO_ARGUMENTS) -> Callable[..., Any]:
    """A builtin whose code finds `address` through `cpython.bound_address`. `keep` lives as long as it does."""
    if function not in _methods:
        method = _allocate(1, ctypes.sizeof(_Method))
        method[0] = _Method(_NAME, function, convention)
        _methods[function] = method
    return _new_builtin(_methods[function], (address, keep), None)
