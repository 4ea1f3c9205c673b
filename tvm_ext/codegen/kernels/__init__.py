"""Kernels, each written from a plain, hashable specification, and their compilation."""

from typing import Protocol

import tvm

from tvm_ext.codegen import isa
from tvm_ext.codegen.builder import Builder
from tvm_ext.codegen.objects import compile_ir, object_bytes
from tvm_ext.cpus import Cpu

_WRAPPER = """
declare i32 @{inner}(ptr, i64, i64, ptr)
define i32 @{symbol}(ptr %operands, i64 %first, i64 %last, ptr %workspace) {{
  %ones = call i32 @{inner}(ptr %operands, i64 %first, i64 %last, ptr %workspace)
  %status = and i32 %ones, {status}
  ret i32 %status
}}
"""


class Kernel(Protocol):
    """Equal specifications share their code. Each one's docstring lists its operands."""

    @property
    def items(self) -> int:
        """The number of independent parts of the work."""

    def emit(self, k: Builder) -> None: ...


class Module:
    """The kernels of one build."""

    def __init__(self, cpu: Cpu) -> None:
        self.isa, self._cpu = isa.for_cpu(cpu), cpu
        # The kernels are already scheduled, so higher levels only take longer.
        self._target = tvm.target.Target({**cpu.target(), "opt-level": 1})
        self._known: dict[Kernel, tuple[str, int]] = {}
        self._functions: dict[str, tvm.tirx.PrimFunc] = {}
        self._wrappers: list[str] = []

    def add(self, kernel: Kernel) -> tuple[str, int]:
        """The kernel's symbol, and the bytes of workspace that it needs."""
        if kernel not in self._known:
            symbol, builder = f"hybrid_{type(kernel).__name__.lower()}_{len(self._known)}", Builder(self.isa)
            kernel.emit(builder)
            inner = f"{symbol}_body" if builder.failure else symbol
            self._functions[inner] = builder.finish(inner, self._target)
            if builder.failure:
                self._wrappers.append(_WRAPPER.format(symbol=symbol, inner=inner, status=builder.failure.value))
            self._known[kernel] = symbol, builder.workspace_bytes
        return self._known[kernel]

    def compile(self) -> tuple[bytes, ...]:
        """ELF objects that hold every kernel that was added."""
        if not self._functions:
            return ()
        kernels = object_bytes(tvm.get_global_func("target.build.llvm")(tvm.IRModule(self._functions), self._target))
        return (kernels, compile_ir("".join(self._wrappers), self._cpu)) if self._wrappers else (kernels,)
