import ctypes
import itertools
import types

import numpy as np
import pytest

from tests.support.emulation import EmulatedBuild, require_qemu
from tests.support.toy_kernels import build_of, on_tensors
from tvm_ext import cpus
from tvm_ext.codegen.legacy import write_library
from tvm_ext.codegen.linker import link
from tvm_ext.codegen.objects import compile_ir
from tvm_ext.errors import Error
from tvm_ext.formats.graph_json import Entry
from tvm_ext.native import core, trial
from tvm_ext.native.legacy import open_library
from tvm_ext.native.steps import StepTable
from tvm_ext.plan import Call, Status

HERE = cpus.named("generic")
BOARD = next(cpu for cpu in cpus.CPUS if cpu.machine != HERE.machine and cpu.name == "generic")
ILLEGAL = {"x86_64": "ud2", "aarch64": "udf #0"}
WORDS = Entry((20_000,), "int64", 0)

FIRST_WORD = "%tensor = load ptr, ptr %values  %data = load ptr, ptr %tensor  %word = load i64, ptr %data"
LINKED_PARAM = """
@weights = constant [2 x i32] [i32 5, i32 6]
define i32 @_lookup_linked_param(ptr %values, ptr %codes, i32 %count, ptr %result, ptr %result_code) {
  %id = load i64, ptr %values
  %is_ours = icmp eq i64 %id, 7
  %found = select i1 %is_ours, ptr @weights, ptr null
  store ptr %found, ptr %result
  store i32 3, ptr %result_code
  ret i32 0
}"""


@pytest.fixture(params=[HERE, BOARD], ids=["in process", "under QEMU"])
def cpu(request):
    require_qemu(request.param.machine)
    return request.param


def library_of(body, cpu=HERE, prelude=""):
    return link([compile_ir(f"{prelude}\ndefine i32 @f(ptr %values) {{ {body} }}", cpu)])


def adder(cpu, *calls):
    return write_library(
        build_of(cpu, *calls or [on_tensors("add", 3, WORDS.shape[0])]), [("f", [WORDS] * 2, [WORDS])], cpu
    )


def failure_of(image, arrays):
    table = StepTable([open_library(image, []).step("f", arrays)])
    return table.failure(table.run())


def test_a_plan_runs_as_a_legacy_function_on_the_runtimes_threads(cpu):
    x, y, total = np.arange(20_000), np.zeros(20_000, np.int64), np.zeros(20_000, np.int64)
    table = StepTable([open_library(adder(cpu), [("f", [WORDS] * 3)]).step("f", [x, y, total], threads=3)])
    for value in range(6):
        y[:] = value
        assert table.run() == 0
        np.testing.assert_array_equal(total, x + value)


@pytest.mark.parametrize("wrong", [[], [np.zeros(19_999, "int64")], [np.zeros(20_000)], [np.zeros((1, 0), "int64")]])
def test_a_legacy_function_of_ours_checks_its_arguments(cpu, wrong):
    failure = failure_of(adder(cpu), [np.zeros(20_000, "int64")] * 2 + wrong)
    assert failure.status == Status.FAILED and "number, type or shape" in failure.message


def test_a_plan_with_a_reference_call_fails_clearly_elsewhere():
    with pytest.raises(Error, match=r"only hybrid's NumPy interpreter can run: use hybrid\.load"):
        open_library(adder(HERE, Call("", "reference", (), (), reference=b"graph")), [("f", [WORDS] * 3)])


def test_the_overflow_flag_is_read_on_the_other_architecture_too():
    floats = Entry((2,), "float64", 0)
    build = build_of(BOARD, on_tensors("multiply", 3, 2), rounds_to_half=True)
    emulated = EmulatedBuild(build, [types.SimpleNamespace(inputs=[floats] * 2, outputs=[floats])], BOARD)
    for value, square, status in (1e300, np.inf, Status.HALF_OVERFLOW), (3, 9, 0), (1e-160, 0, 0):
        (result,) = emulated.run(0, [np.array([1.0, value])] * 2, threads=2)
        assert (result.tolist(), emulated.status) == ([1, square], status)


def test_an_illegal_instruction_is_an_error():
    image = library_of(f'call void asm sideeffect "{ILLEGAL[HERE.machine]}", ""()  ret i32 0')
    with pytest.raises(Error, match=r"needs instructions that this .* CPU lacks: f met"):
        open_library(image, [("f", [])])


def test_a_kernel_that_crashes_on_any_data_is_refused():
    with pytest.raises(Error, match="crashed in a child process: Segmentation fault"):
        open_library(library_of("%word = load volatile i32, ptr inttoptr (i64 8 to ptr)  ret i32 %word"), [("f", [])])


def test_a_kernel_that_divides_by_its_input_is_not_refused():
    image = library_of(f"{FIRST_WORD}  %quotient = sdiv i64 84, %word  store i64 %quotient, ptr %data  ret i32 0")
    word = np.array([2])
    assert StepTable([open_library(image, [("f", [WORDS])]).step("f", [word])]).run() == 0
    assert word == 42


def test_a_library_is_tried_once(monkeypatch, tmp_path):
    image, tried = library_of("ret i32 0"), []
    monkeypatch.setenv("HYBRID_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(trial, "try_library", lambda *arguments: tried.append(arguments))
    for calls in [("f", [])], [("f", [])], [("f", [WORDS])]:
        open_library(image, calls)
    assert len(tried) == 2


def test_a_missing_function_is_named_even_if_libc_has_one_of_that_name():
    with pytest.raises(Error, match="lacks the function 'abort'"):
        open_library(library_of("ret i32 0"), [("abort", [])])


def test_a_function_of_the_runtime_that_we_lack_is_named():
    prelude = '@__TVMBackendGetFuncFromEnv = global ptr null\n@name = constant [12 x i8] c"cblas.dense\\00"'
    body = """%find = load ptr, ptr @__TVMBackendGetFuncFromEnv
        %failed = call i32 %find(ptr null, ptr @name, ptr null)
        ret i32 %failed"""
    with pytest.raises(Error, match=r"not available here: cblas\.dense"):
        open_library(library_of(body, prelude=prelude), [("f", [])])


def test_linked_parameters_are_found_by_storage_id(cpu):
    library = open_library(link([compile_ir(LINKED_PARAM, cpu)]), [])
    assert library.linked_param(Entry((2,), "int32", 7)).tolist() == [5, 6]
    assert library.linked_param(Entry((2,), "int32", 8)) is None


def test_workspaces_are_aligned_and_apart_and_large_ones_are_used_again():
    allocate, free = (
        ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(core.function(f"{verb}_workspace")) for verb in ("allocate", "free")
    )
    sizes = [0, 100, 200_000, 40 << 20, *[200_000] * 20]
    starts = [allocate(1, 0, size) for size in sizes]
    spans = sorted(zip(starts, sizes, strict=True))
    assert all(start % 64 == 0 for start in starts)
    assert all(start + size <= following for (start, size), (following, _) in itertools.pairwise(spans))
    ctypes.memset(starts[3], 7, 1)
    assert [free(1, 0, start) for start in starts] == [0] * len(sizes)
    again = allocate(1, 0, sizes[3])
    assert ctypes.string_at(again, 1) == b"\x07"
    assert allocate(1, 0, sizes[2]) == starts[2]
    free(1, 0, again), free(1, 0, starts[2])


def test_a_crash_under_qemu_is_an_error_and_the_next_call_works():
    require_qemu(BOARD.machine)
    body = f"{FIRST_WORD}  %far = getelementptr i8, ptr %data, i64 %word  store volatile i8 9, ptr %far  ret i32 0"
    word = np.array([1 << 46])
    table = StepTable([open_library(library_of(body, BOARD), []).step("f", [word])])
    with pytest.raises(Error, match="crashed in a child process"):
        table.run()
    word[0] = 0
    assert (table.run(), word[0]) == (0, 9)
