import codecs
import gzip
import io
import os
import tarfile
import zipfile

import pytest

import hybrid
from hybrid import demo
from hybrid.archive import container
from tests.support.archives import tar_of

IMAGE = demo.samples()[0][:1]
LITTER = {"._mod.json": b"\0\5\26\7", "__MACOSX/._mod.so": b"\0\5\26\7", "notes.txt": b"notes", "labels.json": b"{}"}


def zip_of(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def renamed(members, pattern):
    return {pattern.format(name): data for name, data in members.items()}


def edited(members, edit):
    return {name: edit(data) if name.endswith(".json") else data for name, data in members.items()}


PACKINGS = {
    "gzip": lambda members: tar_of(members, "gz"),
    "bzip2": lambda members: tar_of(members, "bz2"),
    "xz": lambda members: tar_of(members, "xz"),
    "./ before names": lambda members: tar_of(renamed(members, "./{}")),
    "inside a folder": lambda members: tar_of(renamed(members, "my model/{}")),
    "with litter": lambda members: tar_of(LITTER | members),
    "other names": lambda members: tar_of(renamed(members, "deploy_{}")),
    "zip": lambda members: zip_of(renamed(LITTER | members, "model/{}")),
    "a memoryview": lambda members: memoryview(tar_of(members)),
    "JSON with a BOM and CRLF": lambda members: tar_of(edited(members, lambda text: codecs.BOM_UTF8 + text + b"\r\n")),
    "JSON in UTF-16": lambda members: tar_of(edited(members, lambda text: text.decode().encode("utf-16"))),
    "renamed JSON in UTF-16": lambda members: tar_of(
        renamed(edited(members, lambda text: text.decode().encode("utf-16")), "deploy_{}")
    ),
}


@pytest.mark.parametrize("pack", PACKINGS.values(), ids=PACKINGS)
def test_an_archive_that_was_packed_again_gives_the_same_results(digits, digits_members, pack):
    model = hybrid.load(pack(digits_members))
    assert model(IMAGE).tobytes() == digits(IMAGE).tobytes()
    assert model.placements == digits.placements


def test_a_folder_may_use_any_names_and_hold_other_files(digits, digits_members, tmp_path):
    files = {f"file {i}": data for i, data in enumerate(digits_members.values())}
    for name, data in (files | {"notes.txt": b"notes", "libdlr.so": b"\x7fELF"}).items():
        (tmp_path / name).write_bytes(data)
    assert hybrid.load(tmp_path)(IMAGE).tobytes() == digits(IMAGE).tobytes()


def test_two_models_in_one_archive_are_refused(digits_members):
    with pytest.raises(hybrid.Error, match=r"several files that could be mod\.so: a/mod\.so, b/mod\.so"):
        hybrid.load(tar_of(renamed(digits_members, "a/{}") | renamed(digits_members, "b/{}")))


def test_the_driver_takes_exact_names_only(digits_members):
    assert container.read_members(tar_of(digits_members), exact=True) == digits_members
    assert container.read_members(tar_of(renamed(digits_members, "./{}")), exact=True) == {}


@pytest.mark.parametrize("pack", [tar_of, zip_of, PACKINGS["gzip"], PACKINGS["xz"]], ids=["tar", "zip", "gzip", "xz"])
def test_a_truncated_archive_is_refused(digits_members, pack):
    raw = pack(digits_members).rstrip(b"\0")
    for end in range(1, len(raw) - 10, len(raw) // 37):
        with pytest.raises(hybrid.Error, match=r"truncated|damaged"):
            hybrid.load(raw[:end])


def test_a_tar_that_is_cut_between_members_is_refused(digits_members):
    raw = tar_of(digits_members)
    with tarfile.open(fileobj=io.BytesIO(raw)) as tar:
        last = tar.getmembers()[-1].offset
    for end in last, last + 100:
        with pytest.raises(hybrid.Error, match="truncated"):
            hybrid.load(raw[:end])


def test_a_member_past_the_limit_is_refused_before_it_is_read():
    info = tarfile.TarInfo("mod.params")
    info.size = container.MAX_UNPACKED_BYTES + 1
    with pytest.raises(hybrid.Error, match="limit of 8 GiB"):
        hybrid.inspect(info.tobuf(tarfile.GNU_FORMAT) + bytes(2048))


def test_a_huge_extended_header_is_refused_before_it_is_read():
    info = tarfile.TarInfo("header")
    info.type, info.size = tarfile.XHDTYPE, 1 << 32
    with pytest.raises(hybrid.Error, match="header of 4,294,967,296 bytes"):
        hybrid.inspect(gzip.compress(info.tobuf(tarfile.GNU_FORMAT) + bytes(2048)))


def test_a_named_pipe_is_refused_without_waiting_for_a_writer(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(hybrid.Error, match="not a regular file"):
        hybrid.load(tmp_path / "pipe")


def test_a_source_model_is_pointed_to_compile():
    with pytest.raises(hybrid.Error, match=r"hybrid\.compile"):
        hybrid.load(demo.MODEL)


def test_damaged_containers_are_refused(fuzz):
    members = {
        "mod.so": b"\x7fELF" + bytes(99),
        "a/graph": b'{"arg_nodes": []}',
        "x" * 120: b"text",
        "mod.params": b"1",
    }
    samples = [tar_of(members, kind) for kind in ("", "", "gz", "bz2", "xz")] + [zip_of(members)] * 2
    fuzz(container.read_members, samples)
