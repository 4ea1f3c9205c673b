"""A program that makes any call that its parent asks for, over the socket that is its standard input."""

import ctypes
import resource

from tvm_ext.codegen.core import libc
from tvm_ext.codegen.core.language import Record, Words, address_of, call_wide, instruction, local, record
from tvm_ext.codegen.core.steps import Step

_SOCKET = 0


@record
class Services(Record):
    """The first thing that it sends. With these functions the parent can reach all others."""

    receive: int
    send: int
    allocate: int
    free: int
    dlsym: int


@instruction({"x86_64": 'call void asm sideeffect "andq $$$$-16, %rsp", ""()', "aarch64": ""})
def _align_stack() -> None:
    """A program's entry has no return address on its stack, as a function would."""


def start() -> None:
    _align_stack()
    _serve()


def _serve() -> None:
    no_core_dump, services, step, result = local(Words, 2), local(Services), local(Step), local(Words)
    no_core_dump[0], no_core_dump[1] = 0, 0
    libc.setrlimit(resource.RLIMIT_CORE, no_core_dump)
    services.receive, services.send = address_of(_receive), address_of(_send)
    services.allocate, services.free = address_of(libc.allocate), address_of(libc.free)
    services.dlsym = address_of(libc.dlsym)
    _send(address_of(services), ctypes.sizeof(Services))
    while True:
        _receive(address_of(step), ctypes.sizeof(Step))
        result[0] = call_wide(step.function, step.a, step.b, step.c, step.d, step.e, step.f)
        _send(address_of(result), 8)


def _receive(address: int, size_bytes: int) -> None:
    _transfer(address_of(libc.read), address, size_bytes)


def _send(address: int, size_bytes: int) -> None:
    _transfer(address_of(libc.write), address, size_bytes)


def _transfer(function: int, address: int, size_bytes: int) -> None:
    while size_bytes:
        moved = call_wide(function, _SOCKET, address, size_bytes)
        if moved <= 0:  # the parent has gone
            libc._exit(0)
        address, size_bytes = address + moved, size_bytes - moved
