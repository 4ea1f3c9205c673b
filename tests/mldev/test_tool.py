"""`hybrid test-mldev`."""

import pathlib
import re

import numpy as np
import pytest
from click.testing import CliRunner

from hybrid import mldev
from hybrid.cli import main
from tests.support.marvell_binaries import marvell_binary
from tests.support.mldev import archive, expected, model, random_inputs, reshapes

KINDS = ("bare", "pair", "int8", "mixed", "host")
RULE = "-" * 80


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for kind in KINDS:
        compiled = model("dense" if kind == "bare" else kind)
        inputs = random_inputs(compiled)
        write(kind, mldev.export_layer(compiled) if kind == "bare" else archive(kind))
        write(f"{kind}.in", *inputs)
        write(f"{kind}.ref", *expected(compiled, inputs))


def write(name, *parts):
    pathlib.Path(name).write_bytes(b"".join(parts))


def read(name):
    return pathlib.Path(name).read_bytes()


def tool(arguments):
    return CliRunner().invoke(main, ["test-mldev", *arguments.split()], catch_exceptions=False)


def filelist(*kinds):
    return " ".join(f"--filelist {kind},{kind}.in,{kind}.out,{kind}.ref" for kind in kinds)


def ordered(kind, more=""):
    return tool(f"--test inference_ordered {filelist(kind)} {more}")


def outcome(result):
    return result.exit_code, result.stdout.splitlines()[-1]


PASSED, FAILED = (0, "Result: Success"), (1, "Result: Failed")


@pytest.mark.parametrize(
    "arguments", ["", "--stats --queue_pairs 4 --queue_size 9", "-c 0xf --vdev ml_mvtvm,max_qps=2 --"]
)
def test_device_ops(arguments):
    result = tool(arguments)
    assert (result.exit_code, result.output) == (0, "Model Device Reconfigure Test: Passed\nResult: Success\n")


def test_device_ops_fails_when_a_call_does():
    result = tool("--queue_size 2000")
    assert (result.exit_code, result.stdout) == (1, "Model Device Reconfigure Test: Failed\nResult: Failed\n")
    assert result.stderr.startswith("error: device_ops() nb_desc")


def test_model_ops():
    result = tool(f"--test model_ops --models {','.join(KINDS)} --queue_pairs 2 --stats")
    counters = [f" {'nb_models_' + verb:<64} = 20" for verb in ("loaded", "unloaded", "started", "stopped")]
    lines = [f"Model Ops Sub-test {letter}: Passed" for letter in "ABCD"]
    assert result.stdout.splitlines() == [*lines, "", RULE, " Device Statistics", RULE, *counters, RULE, PASSED[1]]


def test_model_ops_stops_where_the_models_do_not_fit_together():
    write("large", marvell_binary(8, 40, 4))
    result = tool("--test model_ops --models large,large")
    assert (result.exit_code, result.stdout.splitlines()[1:]) == (1, ["Model Ops Sub-test B: Failed", FAILED[1]])


@pytest.mark.parametrize("test", ["inference_ordered", "inference_interleave"])
@pytest.mark.parametrize(
    "traffic",
    [
        "",
        "--repetitions 301 --queue_pairs 3 --burst_size 8 --queue_size 16",
        "--repetitions 40 --queue_pairs 2 --burst_size 32 --queue_size 3",
        "--repetitions 3 --queue_pairs 4 --burst_size 256",
    ],
)
def test_inference_on_every_kind_of_model(test, traffic, monkeypatch):
    counts, close = [], mldev.Device.close
    monkeypatch.setattr(mldev.Device, "close", lambda device: (counts.append(device.stats_get()), close(device)))
    assert outcome(tool(f"--test {test} {filelist(*KINDS)} {traffic}")) == PASSED
    assert all(read(f"{kind}.out") == read(f"{kind}.ref") for kind in KINDS)
    total = len(KINDS) * int((traffic.split() or [0, 1])[1])
    assert counts == [mldev.Stats(total, total, 0, 0)]


def test_the_raw_output_keeps_its_type_and_padding():
    ordered("bare")
    assert read("bare.out.q") == np.frombuffer(read("bare.ref"), np.float32).astype(np.float16).tobytes()
    for arguments, alignment in ("", 128), ("--vdev ml_mvtvm", 64), ("-a 0000:00:10.0 --vdev ml_mvtvm --dev_id 1", 64):
        assert outcome(ordered("host", arguments)) == PASSED
        assert read("host.out.q") == b"".join(
            part.ljust(alignment, b"\0") for part in (read("host.ref")[:64], read("host.ref")[64:])
        )


def test_without_a_reference_everything_passes():
    assert outcome(tool("--test inference_ordered --filelist mixed,mixed.in,result")) == PASSED
    assert read("result") == read("mixed.ref")


@pytest.mark.parametrize("kind", ["bare", "mixed", "host"])
def test_a_wrong_reference_fails_unless_it_is_within_tolerance(kind):
    reference = np.frombuffer(read(f"{kind}.ref"), np.float32).copy()
    right = reference[3]
    reference[3] *= 1.04
    write(f"{kind}.ref", reference)
    result = ordered(kind, "--tolerance 3")
    line = f"id = 0, element = 3, output = {right:f}, reference = {reference[3]:f}, deviation = 3.8461"
    assert outcome(result) == outcome(ordered(kind)) == FAILED and result.stderr.startswith(line)
    assert not list(pathlib.Path().glob("*.out*"))
    assert outcome(ordered(kind, "--tolerance -4")) == PASSED


@pytest.mark.parametrize(
    ("output", "reference", "exact", "tolerant"),
    [(0.0, -0.0, FAILED, PASSED), (1e-30, 0.0, FAILED, FAILED), (np.nan, np.nan, PASSED, FAILED)],
)
def test_zeros_and_nan_in_validation(output, reference, exact, tolerant):
    write("same", reshapes(shape=[1]))
    write("same.in", np.float32([output]))
    write("same.ref", np.float32([reference]))
    assert (outcome(ordered("same")), outcome(ordered("same", "--tolerance 50"))) == (exact, tolerant)


def test_debug_prints_the_options_and_keeps_the_failed_outputs():
    right = read("bare.ref")
    write("bare.ref", bytes(64))
    result = ordered("bare", "--debug --repetitions 2")
    assert "     repetitions : 2\n" in result.stdout
    assert sorted(map(str, pathlib.Path().glob("*.out*"))) == [
        "bare.out.0",
        "bare.out.1",
        "bare.out.q.0",
        "bare.out.q.1",
    ]
    assert read("bare.out.1") == right


@pytest.mark.parametrize(("suffix", "role"), [("in", "input"), ("ref", "reference")])
def test_a_file_of_another_size_fails(suffix, role):
    write(f"bare.{suffix}", bytes(63))
    result = ordered("bare")
    assert outcome(result) == FAILED and f"Invalid {role} file, size = 63 (expected size = 64)" in result.stderr


def test_quantized_files_are_not_converted_and_are_compared_in_their_own_type():
    ordered("int8")
    with mldev.Device() as device:
        device.configure()
        write("int8.in", device.io_quantize(device.model_load(model("int8")), random_inputs(model("int8")))[0].array)
    quantized = np.frombuffer(read("int8.out.q"), np.int8).copy()
    write("int8.ref", quantized)
    assert outcome(ordered("int8", "--quantized_io")) == PASSED and read("int8.out") == quantized.tobytes()
    at = np.abs(quantized.astype(int)).argmax()
    quantized[at] -= np.sign(quantized[at])
    write("int8.ref", quantized)
    assert [outcome(ordered("int8", f"--quantized_io --tolerance {percent}")) for percent in (0.5, 5)] == [
        FAILED,
        PASSED,
    ]


def test_large_bursts_on_many_split_tensors_of_their_own_type():
    write("wide", reshapes(inputs=32, outputs=32, shape=[3], dtype="int16"))
    write("wide.in", np.arange(96, dtype=np.int16))
    write("wide.ref", np.int16([0, 1, 2] * 32))
    assert outcome(ordered("wide", "--burst_size 256 --repetitions 300 --queue_size 256")) == PASSED


def test_a_failed_op_or_conversion_fails_the_test():
    write("bare.in", bytes(440))
    write("bare.ref", bytes(8))
    write("bare", marvell_binary())
    result = ordered("bare", "--repetitions 2")
    assert outcome(result) == FAILED and result.stderr.count("error_code = 0x71, error_message = FW_NON_FATAL") == 2
    write("bare", marvell_binary(inputs=[("int32", "int8", 1.0, (110, 1, 1, 1))]))
    result = ordered("bare")
    assert outcome(result) == FAILED and "cannot convert" in result.stderr


@pytest.mark.parametrize(("test", "order"), [("inference_ordered", "MLTMLTD"), ("inference_interleave", "MMDLT")])
def test_statistics_come_in_order(test, order):
    text = tool(
        f"--test {test} {filelist('bare', 'mixed')} --stats --repetitions 64 --burst_size 32 --queue_size 32"
    ).stdout
    assert "".join(re.findall(r"^ (?:Average (?:End-to-End )?)?([MDLT])\w+ (?:Statistics|\()", text, re.M)) == order
    assert text.startswith(f"\n{RULE}\n Model Statistics: {model('dense').layers[0].name}\n{RULE}\n")
    pattern = r" Average End-to-End Latency \(ns\) {33} = (\d+)\n"
    pattern += rf" Average Throughput \(inferences / second\) {{24}} = (\d+)\n{RULE}\n"
    assert all(int(figure) > 0 for figure in re.search(pattern, text).groups())


def test_throughput_is_inferences_over_wall_time(capsys):
    from hybrid.mldev.tool import records, report

    report.timing(records.Totals(inferences=10, failures=0, latency_ns=70, wall_ns=2 * 10**9))
    assert re.findall(r"= (\d+)", capsys.readouterr().out) == ["7", "5"]


@pytest.mark.parametrize("arguments", ["--queue_pairs 17", "--queue_size 1025", "-a 0,hw_queue_lock=0 --queue_pairs 2"])
def test_an_inference_test_beyond_the_device_is_unsupported(arguments):
    assert outcome(ordered("bare", arguments)) == (0, "Result: Unsupported")


@pytest.mark.parametrize(
    "arguments",
    [
        *("--test other", "--colour", "--dev_id 1", "--socket_id 3", "--vdev other", "-a 0,ocm_page_size=3"),
        *("--repetitions 0", "--burst_size 257", "--queue_pairs 0", "--queue_size 0", "--tolerance nan"),
        *("--test model_ops", "--test model_ops --models bare,absent", f"--test model_ops --models {'bare,' * 8}bare"),
        *("--test inference_ordered", f"--test inference_ordered {filelist(*['bare'] * 9)}"),
        *("--filelist bare,bare.in", "--filelist bare,absent,out", "--filelist absent,bare.in,out"),
    ],
)
def test_a_mistake_gives_an_error_and_no_result(arguments):
    result = tool(arguments)
    assert (result.exit_code, result.stdout) == (1, "") and result.stderr.startswith("Error: ")


def test_help():
    result = tool("--help")
    assert result.exit_code == 0 and "--quantized_io" in result.stdout
