import pathlib

import numpy as np
import pytest

import hybrid
import hybrid.demo
from hybrid.cli.parameters import SHAPES


def test_a_command_line_written_for_tvmc_builds_for_the_board(cli):
    cli(
        'compile --target "mrvl, llvm" --target-llvm-mtriple=aarch64-linux-gnu --target-llvm-mcpu=neoverse-n2'
        ' --target-mrvl-num_tiles=4 --target-mrvl-mattr="hw -quantize=fp16 -wb_pin_ocm=1"'
        " --cross-compiler aarch64-linux-gnu-gcc -O 3 -f so --output board.tar digits.onnx"
    )
    contents = hybrid.inspect("board.tar")
    assert (contents.machine, contents.tiles) == ("aarch64", 4)
    assert [layer.kind for layer in contents.layers] == ["mrvl", "llvm"] * 2


def test_settings_may_stand_inside_the_target(cli):
    cli('compile digits.onnx --target "mrvl -num_tiles=2 -quantize=fp32, llvm -mattr=+a,+b"')
    contents = hybrid.inspect("module.tar")
    assert (contents.tiles, contents.layers[0].inputs[0].qtype) == (2, "float32")


def test_the_host_target_offloads_nothing(cli):
    cli("compile digits.onnx --target llvm")
    assert [layer.kind for layer in hybrid.inspect("module.tar").layers] == ["llvm"]


def test_offloads_are_dumped_with_their_reasons(cli):
    assert "the host option names it" in cli("compile digits.onnx --host classifier --dump-offloads -").stdout


def test_calibration_samples_come_from_a_file(cli):
    np.save("samples.npy", hybrid.demo.samples()[0][:20])
    cli("compile digits.onnx --precision int8 --calibration samples.npy")
    assert hybrid.inspect("module.tar").layers[0].inputs[0].qtype == "int8"


def test_the_source_is_never_overwritten(cli):
    assert "would be overwritten" in cli("compile digits.onnx -o ./digits.onnx", status=4).stderr
    assert pathlib.Path("digits.onnx").read_bytes() == hybrid.demo.MODEL.read_bytes()


@pytest.mark.parametrize(
    "line", ["compile digits.onnx -o digits.tar --dump-offloads digits.tar", "inspect --html digits.tar digits.onnx"]
)
def test_a_report_never_takes_an_archives_place(cli, digits_archive, line):
    assert "would be overwritten" in cli(line, status=4).stderr
    assert pathlib.Path("digits.tar").read_bytes() == digits_archive.read_bytes()


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("a:[1,3,224,224] b:[1,10]", {"a": (1, 3, 224, 224), "b": (1, 10)}),
        ("serving/in.put:0: [1, 2],gain:[]", {"serving/in.put:0": (1, 2), "gain": ()}),
        ("my input:[-1,4]", {"my input": (-1, 4)}),
    ],
)
def test_input_shapes_take_tvmcs_form(text, shapes):
    assert SHAPES(text) == shapes


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--input-shapes a:1,2", "expected the form"),
        ("--input-shapes 'a:[1,x] b:[2]'", "expected the form"),
        ("--input-shapes 'a:[1] a:[2]'", "twice"),
        ("--target cuda", "'cuda'"),
        ("--target 'llvm -fast'", "no setting '-fast'"),
        ("--target-llvm-mcpu pentium", "no instruction set for pentium"),
        ("--target-llvm-mtriple riscv64-linux-gnu", "no instruction set for riscv64"),
        ("--target-llvm-mtriple x86_64-linux-gnu --target-llvm-mcpu neoverse-n2", "no instruction set"),
        ("--precision int8 --target-mrvl-mattr=-quantize=fp16", "--precision is int8"),
        ("--tiles 3", "'3' is not one of"),
    ],
)
def test_a_wrong_flag_is_a_usage_error(cli, flags, cause):
    assert cause in cli(f"compile digits.onnx {flags}", status=2).stderr
