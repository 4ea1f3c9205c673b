"""Loads the native core, and other modules that are written in its language."""

import ctypes
import functools
import os
import types

from tvm_ext import cpus
from tvm_ext.codegen.core import backend, entries, plans, pool, sorting, steps, workspaces
from tvm_ext.native import cache
from tvm_ext.native.library import Library

MODULES = (backend, entries, plans, pool, sorting, steps, workspaces)


def native_image(modules: tuple[types.ModuleType, ...], machine: str, entry: str | None = None) -> memoryview:
    """A shared library that exports the modules' public functions."""

    def make() -> list[bytes]:
        from tvm_ext.codegen.core.translator import public_functions, translate
        from tvm_ext.codegen.linker import link
        from tvm_ext.codegen.objects import compile_ir

        cpu = next(cpu for cpu in cpus.CPUS if cpu.machine == machine)
        return [link([compile_ir(translate(public_functions(*modules), machine), cpu)], entry=entry)]

    names = [module.__name__ for module in modules]
    return cache.cached(["native", machine, entry or "", *names, cache.source_digest(*names)], make)[0].data


_loaded: dict[tuple[types.ModuleType, ...], Library] = {}


def load_native(*modules: types.ModuleType) -> Library:
    """The modules as a library in this process, where it stays. Threads that race get the same one."""
    if modules not in _loaded:
        _loaded.setdefault(modules, Library(native_image(modules, cpus.for_this_machine().machine)))
    return _loaded[modules]


@functools.cache
def function(name: str) -> int:
    """The address of one of the core's functions."""
    address = load_native(*MODULES).address(name)
    if not address:
        raise LookupError(f"The core has no function {name!r}.")
    return address


def _after_fork() -> None:
    if MODULES in _loaded:
        ctypes.CFUNCTYPE(None)(function("forget_workers"))()


os.register_at_fork(after_in_child=_after_fork)
