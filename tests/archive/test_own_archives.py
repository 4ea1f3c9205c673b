import functools
import json
import os
import pickle

import pytest

import hybrid
from hybrid import demo
from hybrid.archive import reading
from tests.support import networks
from tests.support.archives import (
    assert_match,
    in_new_process,
    members_of,
    saved_members,
    tar_of,
    with_json,
)
from tests.support.mutations import mutate_json
from tvm_ext.formats.library import read_library

IMAGES = demo.samples()[0]


def test_the_archive_has_the_shape_that_the_driver_reads(digits, digits_members):
    assert list(digits_members) == ["mod.so", "mod.json", "mod.params", "hybrid.json"]
    nodes = [node for node in json.loads(digits_members["mod.json"])["nodes"] if node["op"] == "tvm_op"]
    stated = [(node["name"], node["attrs"]["func_name"], node["attrs"].get("Compiler", "llvm")) for node in nodes]
    assert stated == [(layer.name, layer.name, layer.kind) for layer in digits.layers]
    modules = read_library(digits_members["mod.so"]).blob.layers
    assert [(m.kind, m.symbol) for m in modules] == [("mrvl_hw", name) for name, _, kind in stated if kind == "mrvl"]


def test_a_new_process_gets_the_same_bits_without_importing_the_compiler(digits, tmp_path):
    digits.save(tmp_path / "digits.tar")
    script = """
import sys, hybrid, hybrid.demo
print(hybrid.load(sys.argv[1])(hybrid.demo.samples()[0][:1]).tobytes().hex())
print(*{"tvm", "tvm_ffi", "onnx", "rich", "hybrid.compiler"} & set(sys.modules))
"""
    assert in_new_process(script, tmp_path / "digits.tar") == digits(IMAGES[:1]).tobytes().hex()


@pytest.mark.parametrize("through", ["an archive", "an archive saved again", "pickle"])
def test_a_copy_describes_itself_as_the_original_does(digits, digits_members, through):
    copy = pickle.loads(pickle.dumps(digits)) if through == "pickle" else hybrid.load(tar_of(digits_members))
    if through == "an archive saved again":
        assert saved_members(copy) == digits_members
    for name in "inputs", "outputs", "layers", "placements", "precision", "tiles", "rules":
        assert getattr(copy, name) == getattr(digits, name)
    assert copy.map(IMAGES).tobytes() == digits.map(IMAGES).tobytes()


def test_without_its_manifest_the_code_in_the_library_runs(digits, digits_members):
    model = hybrid.load(tar_of({name: data for name, data in digits_members.items() if name != "hybrid.json"}))
    assert_match([model.map(IMAGES)], [digits.map(IMAGES)], atol=2e-3)


def test_an_archive_built_for_another_cpu_runs_here(digits, tmp_path):
    digits.save(tmp_path / "board.tar.gz", cpu="neon")
    assert hybrid.inspect(tmp_path / "board.tar.gz").machine == "aarch64"
    assert hybrid.load(tmp_path / "board.tar.gz").map(IMAGES).tobytes() == digits.map(IMAGES).tobytes()


def test_a_board_archive_with_no_llvm_layer_needs_no_emulator(tmp_path, monkeypatch):
    model = networks.echo()
    model.save(tmp_path / "board.tar", cpu="neon")
    members = members_of(tmp_path / "board.tar")
    del members["hybrid.json"]
    monkeypatch.setenv("PATH", "")
    assert_match(hybrid.load(tar_of(members))(*networks.echo_inputs()), model(*networks.echo_inputs()))


def test_one_layer_binary_is_a_model():
    model = networks.echo()
    bare = hybrid.load(bytes(model.contents.binaries["echo"].raw))
    assert_match(bare(*networks.echo_inputs()), model(*networks.echo_inputs()), rtol=0, atol=0)


def test_a_failed_save_leaves_the_old_file_whole(digits, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "model.tar").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(hybrid.Error, match=r"model\.tar': No space left"):
        digits.save(tmp_path / "model.tar")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"model.tar": b"old"}


def test_a_later_format_asks_for_an_upgrade(digits_members):
    with pytest.raises(hybrid.Error, match=r"^The archive has format version 2 [^.]*upgrade[^.]*\.$"):
        hybrid.load(tar_of(digits_members | {"hybrid.json": b'{"format_version": 2, "tiles": "new"}'}))


def first_program(manifest):
    return next(iter(manifest["programs"].values()))


INCONSISTENCIES = {
    "a program's CRC": ("hybrid.json", lambda m: first_program(m).update(crc32=1), "CRC of layer"),
    "too few tensors": ("hybrid.json", lambda m: m["entries"].pop(), r"describes \d+ tensors"),
    "too few output names": ("hybrid.json", lambda m: m["output_names"].pop(), "number of outputs"),
    "no tiles": ("hybrid.json", lambda m: m.pop("tiles"), "malformed.*tiles"),
    "a placement in no layer": ("hybrid.json", lambda m: m["placements"][0].update(layer="?"), r"layer '\?'"),
    "axes that are none": ("hybrid.json", lambda m: m["entries"][1].update(source_axes=[9]), "hybrid.json"),
    "another shape": ("mod.json", lambda g: g["attrs"]["shape"][1][1].append(2), "mod.json gives it"),
    "another function": ("mod.json", lambda g: g["nodes"][1]["attrs"].update(func_name="f"), "no function 'f'"),
}


@pytest.mark.parametrize(("member", "edit", "message"), INCONSISTENCIES.values(), ids=INCONSISTENCIES)
def test_an_inconsistent_archive_is_refused_with_the_cause(digits_members, member, edit, message):
    with pytest.raises(hybrid.Error, match=message):
        hybrid.inspect(with_json(digits_members, member, edit))


def test_a_changed_weight_fails_the_layers_crc(digits_members):
    library = bytearray(digits_members["mod.so"])
    module = read_library(digits_members["mod.so"]).blob.layers[0]
    position = library.index(module.binary_base64) + len(module.binary_base64) - 200
    library[position] = ord("B") if library[position] == ord("A") else ord("A")
    with pytest.raises(hybrid.Error, match=f"{module.symbol}.*payload CRC"):
        hybrid.load(tar_of(digits_members | {"mod.so": bytes(library)}))


@pytest.mark.parametrize("member", ["hybrid.json", "mod.json"])
def test_damaged_descriptions_are_refused(fuzz, member, monkeypatch):
    monkeypatch.setattr(reading, "read_library", functools.cache(read_library))  # It has a fuzz test of its own.

    def read(members):
        contents = reading.from_members(members)
        return contents.layers, repr(contents)

    def mutate(members, random):
        return members | {member: mutate_json(members[member], random)}

    fuzz(read, [saved_members(networks.running_total())], mutate=mutate)
