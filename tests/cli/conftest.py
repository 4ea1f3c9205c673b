import shlex

import pytest
from click.testing import CliRunner

import hybrid
import hybrid.demo
from hybrid.cli import main


@pytest.fixture(scope="session")
def digits():
    return hybrid.compile(hybrid.demo.MODEL)


@pytest.fixture(scope="session")
def digits_archive(digits, tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "digits.tar"
    digits.save(path)
    return path


@pytest.fixture
def cli(tmp_path, monkeypatch, digits_archive):
    """Runs a command line in a new folder that holds digits.onnx and digits.tar, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    for path in hybrid.demo.MODEL, digits_archive:
        (tmp_path / path.name).write_bytes(path.read_bytes())

    def run(line, status=0):
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
