import json
import pathlib
import platform
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from hybrid.cli import main
from tests.support.chains import chain


def test_the_demo_shows_layers_accuracy_and_time(cli):
    output = cli("demo").stdout
    assert "2 MRVL, 2 LLVM" in output
    assert 353 <= int(re.search(r"(\d+) of 360", output)[1]) <= 357  # ONNX Runtime gets 355.
    assert re.search(r"One call +[\d.]+ [µm]s", output)


def test_inspect_gives_json(cli, digits):
    contents = json.loads(cli("inspect digits.tar --json").stdout)
    assert contents["machine"] == platform.machine()
    assert [(t["name"], t["shape"], t["dtype"]) for t in contents["inputs"]] == [("image", [1, 1, 8, 8], "float32")]
    assert [layer["name"] for layer in contents["layers"]] == [layer.name for layer in digits.layers]
    assert contents["layers"][0]["metadata"]["architecture"] == 256
    assert {"mod.so", "mod.json", "mod.params"} <= contents["member_sizes"].keys()


def test_inspect_explains_on_request(cli):
    assert "rules have no tanh" in cli("inspect digits.tar --explain").stdout


def test_inspect_shows_archives_that_cannot_run_here(cli, shared):
    assert "aarch64" in cli(f"inspect {shared}/archives/aarch64_cnn.tar").stdout
    assert "It cannot run" in cli(f"inspect {shared}/archives/mrvl_opaque.tar").stdout
    cli(f"inspect {shared}/archives/mrvl_opaque.tar --html")
    assert "closed code" in pathlib.Path("report.html").read_text()


def test_inspect_loads_no_native_code(digits_archive, tmp_path):
    script = (
        "import sys; from hybrid.cli import main; main(sys.argv[1:], standalone_mode=False)\n"
        "assert 'tvm' not in sys.modules and 'memfd:' not in open('/proc/self/maps').read()"
    )
    subprocess.run([sys.executable, "-c", script, "inspect", digits_archive, "--html", tmp_path / "a"], check=True)


@pytest.mark.parametrize("file", ["digits.tar", "digits.onnx"])
def test_bench_times_calls_and_throughput(cli, file):
    timing = json.loads(cli(f"bench {file} --seconds 0.02 --threads 1 --json").stdout)
    assert 0 < timing["least_us"] <= timing["median_us"]
    assert timing["samples_per_second"] > 0
    assert timing["threads"] == 1


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"picture": np.zeros((1, 1, 8, 8), np.float32)}, "holds 'picture', but the model's inputs are ['image']"),
        ({"image": np.zeros((1, 1, 8, 8), np.uint8)}, "expects float32[1, 1, 8, 8], got uint8[1, 1, 8, 8]"),
        ({"image": np.zeros((8, 7), np.float32)}, "expects float32[1, 1, 8, 8], got float32[8, 7]"),
        ({"image": np.array([{}])}, "not a whole .npz or .npy file of numbers"),
    ],
)
def test_a_wrong_input_is_one_line(cli, arrays, cause):
    np.savez("in.npz", **arrays)
    (line,) = cli("run digits.tar -i in.npz", status=4).stderr.splitlines()
    assert cause in line


@pytest.mark.parametrize("command", ["compile", "run", "inspect", "bench"])
@pytest.mark.parametrize("file", ["text.onnx", "text.tflite", "text.tar", "absent.onnx", "absent.tar"])
def test_a_file_that_is_no_model_is_one_line(cli, command, file):
    if file.startswith("text"):
        pathlib.Path(file).write_text("This is no model.")
    (line,) = cli(f"{command} {file}", status=4).stderr.splitlines()
    assert line.startswith("Error: ")


def test_an_unknown_operator_is_named_without_a_traceback(tmp_path):
    onnx.save(chain(["Conv", "Teleport"]), tmp_path / "net.onnx")
    command = [sys.executable, "-m", "hybrid", "compile", "net.onnx"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 4
    assert result.stderr.startswith("Error: ")
    assert "Teleport" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_terminal_without_unicode_shows_a_names_codes(tmp_path):
    onnx.save(chain(["Relu"], ["層"]), tmp_path / "net.onnx")
    result = CliRunner(charset="ascii").invoke(main, ["inspect", str(tmp_path / "net.onnx")], catch_exceptions=False)
    assert r"\u5c64" in result.stdout


def test_compile_options_are_refused_for_an_archive(cli):
    assert "--rules applies to an .onnx or .tflite file" in cli("run digits.tar --rules extended", status=2).stderr
