"""Shared libraries, loaded from memory."""

import _ctypes
import ctypes
import itertools
import os
import weakref

from tvm_ext.errors import Error
from tvm_ext.memory_file import file_in_memory

_serial_numbers = itertools.count()


class Library:
    """A library in this process. It is unloaded when this object is dropped."""

    def __init__(self, image: bytes | memoryview, mode: int = os.RTLD_LOCAL) -> None:
        # The loader takes a path that it has seen for the library that it found there, and descriptors are reused.
        # So each path is spelled differently: a serial number in binary, in components that lead nowhere.
        detour = f"{next(_serial_numbers):b}".replace("0", "/").replace("1", "./")
        with file_in_memory(image) as descriptor:
            path = f"/proc/self/fd/{detour}{descriptor}"
            try:
                self._library = ctypes.CDLL(path, mode)
            except OSError as error:
                raise Error(f"The library cannot be loaded: {str(error).replace(f'{path}: ', '')}.") from error
        weakref.finalize(self, _ctypes.dlclose, self._library._handle).atexit = False

    def address(self, symbol: str) -> int:
        """Where a function or variable lies, or 0 if the library has none of that name."""
        try:
            return ctypes.addressof(ctypes.c_char.in_dll(self._library, symbol))
        except ValueError:
            return 0
