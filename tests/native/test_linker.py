import ctypes
import io
import math
import os
import pathlib

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from tests.support.emulation import require_qemu
from tvm_ext import cpus
from tvm_ext.codegen.linker import link
from tvm_ext.codegen.objects import compile_ir
from tvm_ext.errors import Error
from tvm_ext.native.child import Child
from tvm_ext.native.library import Library

HERE = cpus.named("generic")

CALLER = """
declare float @expf(float)
declare float @helper()
@table = external constant float
@pointer = global ptr @table
@zeroed = global float 0.0
define internal float @own() { ret float 0.25 }
define i32 @kernel(ptr %values) {
  %address = load ptr, ptr @pointer
  %x = load float, ptr %address
  %power = call float @expf(float %x)
  %shared = call float @helper()
  %private = call float @own()
  %zero = load float, ptr @zeroed
  %a = fadd float %power, %shared
  %b = fadd float %private, %zero
  %sum = fadd float %a, %b
  %tensor = load ptr, ptr %values
  %data = load ptr, ptr %tensor
  store float %sum, ptr %data
  ret i32 0
}"""
STRONG = (
    "define internal float @own() { ret float 100.0 }\ndefine float @helper() { %x = call float @own() ret float %x }"
)


def weak(value):
    return f"define weak float @helper() {{ ret float {value} }}"


def linked(*texts, cpu=HERE):
    return link([compile_ir(text, cpu) for text in texts], {"table": np.float32(1).tobytes()})


def answer(value):
    return Library(linked(f"define i32 @answer() {{ ret i32 {value} }}"))


@pytest.mark.parametrize("cpu", [HERE, cpus.named("neon")], ids=lambda cpu: cpu.machine)
@pytest.mark.parametrize(
    ("helpers", "expected"),
    [((weak(3.0), weak(5.0)), 3), ((weak(3.0), STRONG, weak(5.0)), 100)],
    ids=["the first weak helper", "the strong helper"],
)
def test_code_reaches_libm_data_and_other_objects(cpu, helpers, expected):
    require_qemu(cpu.machine)
    result = np.zeros((), np.float32)
    Child(linked(CALLER, *helpers, cpu=cpu), cpu.machine).run("kernel", [result])
    assert result == pytest.approx(math.e + expected + 0.25)


def test_no_segment_is_both_writable_and_executable():
    segments = list(ELFFile(io.BytesIO(linked(CALLER, STRONG))).iter_segments())
    assert "PT_GNU_STACK" in [segment["p_type"] for segment in segments]
    assert all(segment["p_flags"] & 3 != 3 for segment in segments)


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        ((STRONG, STRONG + "\n@other = global i32 0"), "'helper' is defined twice"),
        (("@mine = thread_local global i32 1",), "thread-local"),
    ],
)
def test_what_cannot_be_linked_is_refused(texts, cause):
    with pytest.raises(Error, match=cause):
        linked(*texts)


def test_an_undefined_symbol_is_named_at_load():
    with pytest.raises(Error, match="undefined symbol: helper"):
        Library(linked(CALLER))


def test_each_library_is_its_own_and_leaves_nothing_behind():
    def usage():
        return len(os.listdir("/proc/self/fd")), pathlib.Path("/proc/self/maps").read_text().count("memfd:hybrid")

    kept = answer(-1)
    before = usage()
    for value in range(4):
        library = answer(value)
        assert ctypes.CFUNCTYPE(ctypes.c_int)(library.address("answer"))() == value
    del library
    assert usage() <= before
    assert ctypes.CFUNCTYPE(ctypes.c_int)(kept.address("answer"))() == -1
