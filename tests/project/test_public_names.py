"""The public names are deliberate, documented and cheap to import."""

import inspect
import pathlib
import re
import subprocess
import sys

import pytest

import hybrid

API_PAGE = pathlib.Path(__file__).resolve().parents[2] / "docs" / "api.md"
FUNCTIONS = {
    "compile": "source shapes precision calibration target rules host tiles cpu threads",
    "load": "source precision cpu threads",
    "inspect": "source",
    "explain": "model",
    "compare": "model samples reference",
    "profile": "model inputs",
    "estimate": "model",
    "tune": "source calibration metric max_drop",
}


def test_the_package_exports_exactly_the_public_names():
    assert sorted(hybrid.__all__) == sorted([*FUNCTIONS, "Error", "GraphModule", "Model", "mldev"])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_keeps_its_parameters(name):
    expected = FUNCTIONS[name].split()
    assert list(inspect.signature(getattr(hybrid, name)).parameters)[: len(expected)] == expected


@pytest.mark.parametrize("name", hybrid.__all__)
def test_a_public_name_has_a_docstring_and_an_entry_in_the_reference(name):
    assert getattr(hybrid, name).__doc__
    assert re.search(rf"`(hybrid\.)?{name}\b", API_PAGE.read_text())


@pytest.mark.parametrize("code", ["import hybrid", "from hybrid.cli import main; main(['-h'], standalone_mode=False)"])
def test_importing_and_asking_for_help_load_nothing_heavy(code):
    script = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "tvm", "onnx", "rich", "jinja2"} & set(loaded.splitlines()[-1].split())
