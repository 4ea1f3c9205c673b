"""The translator is judged by Python itself, which runs the same source."""

import ctypes
import platform

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import toy_functions
from tests.support.toy_functions import Narrow, arithmetic, fields, logic, loops
from tvm_ext.codegen.core.translator import translate
from tvm_ext.formats.library import read_library
from tvm_ext.native import core


def _native(function):
    library = core.load_native(toy_functions)
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(library.address(function.__name__))


NUMBERS = st.integers(-4, 4) | st.integers(-(2**20), 2**20)


@pytest.mark.parametrize("function", [arithmetic, logic, loops])
@given(a=NUMBERS, b=NUMBERS)
def test_results_are_equal(function, a, b):
    assert _native(function)(a, b) == function(a, b)


@given(value=st.integers(-(2**40), 2**40))
def test_narrow_fields_wrap_as_in_ctypes(value):
    ours, theirs = (Narrow * 2)(), (Narrow * 2)()
    assert _native(fields)(ctypes.addressof(ours), value) == fields(ctypes.addressof(theirs), value)
    assert bytes(ours) == bytes(theirs)


def test_what_the_language_lacks_is_refused():
    def squares(count: int) -> int:
        return [index * index for index in range(count)]

    with pytest.raises(SyntaxError, match=r"index \* index .*squares"):
        translate([squares], platform.machine())


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_core_builds_for_both_architectures(machine):
    found = read_library(bytes(core.native_image(core.MODULES, machine)))
    assert found.machine == machine
    assert {"walk", "run_plan", "share", "run_direct", "call_kernel"} <= found.symbols
