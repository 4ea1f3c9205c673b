"""Archives that the first release saved. They are never written again: every later release must still run them.

The expected results are ONNX Runtime's for `digits_fp16` and `foreign`, LiteRT's over a sequence of calls for
`stateful`, and the NumPy interpreter's for `digits_int8`. Their first axis counts calls.
"""

import json
import pathlib

import pytest

import hybrid
from tests.support.archives import assert_match, expected_run, members_of

FOLDER = pathlib.Path(__file__).parent / "format_1"
TOLERANCES = {"digits_fp16": 1e-3, "digits_int8": 1e-6, "foreign": 1e-5, "stateful": 1e-5}


@pytest.mark.parametrize(("name", "tolerance"), TOLERANCES.items())
def test_an_archive_of_format_version_1_gives_its_results(name, tolerance):
    inputs, (expected,) = expected_run(FOLDER / f"{name}.io.npz")
    ((input_name, calls),) = inputs.items()
    assert json.loads(members_of(FOLDER / f"{name}.tar.xz")["hybrid.json"])["format_version"] == 1
    stream = hybrid.load(FOLDER / f"{name}.tar.xz").stream()
    assert_match([stream(**{input_name: array}) for array in calls], expected, rtol=0, atol=tolerance)
