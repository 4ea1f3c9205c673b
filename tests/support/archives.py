"""Taking archives apart, and packing them again."""

import io
import json
import subprocess
import sys
import tarfile
import tempfile

import numpy as np


def members_of(path):
    with tarfile.open(path) as tar:
        return {info.name: tar.extractfile(info).read() for info in tar}


def saved_members(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/model.tar")
        return members_of(f"{folder}/model.tar")


def tar_of(members, compression=""):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=f"w:{compression}") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return file.getvalue()


def with_json(members, name, edit):
    """A tar in which `edit` has changed one JSON member in place."""
    value = json.loads(members[name])
    edit(value)
    return tar_of({**members, name: json.dumps(value).encode()})


def expected_run(path):
    """The inputs by name, and the outputs in order, of a NAME.io.npz file."""
    with np.load(path) as case:
        inputs = {key.removeprefix("in:"): case[key] for key in case if key.startswith("in:")}
        return inputs, [case[f"out:{i}"] for i in range(len(case) - len(inputs))]


def assert_match(results, expected, **tolerance):
    assert len(results) == len(expected)
    for result, wanted in zip(results, expected, strict=True):
        if wanted.dtype.kind == "f":
            default = 1e-3 if wanted.dtype == np.float16 else 1e-5
            np.testing.assert_allclose(result, wanted, **{"rtol": default, "atol": default} | tolerance, strict=True)
        else:
            np.testing.assert_array_equal(result, wanted, strict=True)


def in_new_process(script, *arguments):
    """What a script prints."""
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
