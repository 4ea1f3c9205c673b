"""mod.so: a build's plans as functions that TVM 0.19's graph executor can call."""

import array
from collections.abc import Sequence
from typing import Protocol

from tvm_ext.codegen.core import legacy_entry
from tvm_ext.codegen.core.plan_tables import number_kernels, plan_table
from tvm_ext.codegen.core.symbols import quoted
from tvm_ext.codegen.core.translator import translate
from tvm_ext.codegen.linker import link
from tvm_ext.codegen.objects import compile_ir
from tvm_ext.cpus import Cpu
from tvm_ext.formats import blob as blob_format
from tvm_ext.formats.dtypes import CODE_AND_BITS
from tvm_ext.plan import Build


class TensorType(Protocol):
    @property
    def shape(self) -> Sequence[int]: ...
    @property
    def dtype(self) -> object: ...


Signature = tuple[str, Sequence[TensorType], Sequence[TensorType]]
"""A function's name, inputs and outputs."""

_ENTRY = """
@hybrid.function.{index} = private constant [4 x ptr]
    [ptr {plan}, ptr @hybrid.parameters.{index}, ptr @hybrid.kernels, ptr @hybrid.constants]
define i32 @{name}(ptr %values, ptr %codes, i32 %count, ptr %result, ptr %result_code) nounwind {{
  %failed = call i32 @hybrid_run_function(
      ptr @hybrid.function.{index}, ptr %values, ptr %codes, i32 %count, ptr %result, ptr %result_code)
  ret i32 %failed
}}"""
"""The constant is a `legacy_entry.Function`."""


def write_library(build: Build, functions: Sequence[Signature], cpu: Cpu, blob: bytes = b"") -> bytes:
    """A library with a function for each plan. One whose plan has a reference call fails, and says why."""
    kernels = number_kernels(build.plans)
    data = {"hybrid.constants": build.constants}
    names = [f"@{quoted(symbol.encode())}" for symbol in kernels]
    lines = [f"declare i32 {name}()" for name in names]
    lines.append(f"@hybrid.kernels = private constant [{len(names)} x ptr] [{', '.join(f'ptr {n}' for n in names)}]")
    for index, (plan, (name, inputs, outputs)) in enumerate(zip(build.plans, functions, strict=True)):
        data[f"hybrid.parameters.{index}"] = b"".join(map(_parameter, [*inputs, *outputs]))
        table = "null"
        if all(call.symbol for call in plan.calls):
            table = f"@hybrid.plan.{index}"
            data[table[1:]] = plan_table(plan, kernels, len(inputs), len(outputs))
        lines.append(_ENTRY.format(index=index, plan=table, name=quoted(name.encode())))
    lines += [f"@{symbol} = external constant i8" for symbol in data]
    lines.append(translate([legacy_entry.hybrid_run_function], cpu.machine))
    if blob:
        data[blob_format.SYMBOL] = blob
    return link([compile_ir("\n".join(lines), cpu), *build.objects], data)


def _parameter(tensor: TensorType) -> bytes:
    header = legacy_entry.Parameter(*CODE_AND_BITS[str(tensor.dtype)], len(tensor.shape))
    return bytes(header) + array.array("q", tensor.shape).tobytes()
