import multiprocessing
import os
import resource
import signal
import stat
import subprocess
import sys

import pytest

from tvm_ext.native import cache
from tvm_ext.native.memory import address

PARTS = [b"constants" * 1000, b"", b"code"]
FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HYBRID_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def is_made(*key, parts=PARTS):
    """Whether the entry had to be made. Either way it must be right."""
    made = []
    found = cache.cached(key, lambda: made.append(True) or parts)
    assert [part.tobytes() for part in found] == parts
    assert all(address(part) % 64 == 0 for part in found if part.size)
    return bool(made)


def exit_codes(*targets):
    children = [FORK.Process(target=target) for target in targets]
    for child in children:
        child.start()
    return [child.join() or child.exitcode for child in children]


def test_an_entry_is_made_once_for_each_key():
    assert [is_made("ab", b"c"), is_made("a", b"bc"), is_made("ab", b"c")] == [True, True, False]


def test_the_cache_is_private_whatever_the_umask(folder):
    umask = os.umask(0)
    try:
        is_made("key")
    finally:
        os.umask(umask)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600]


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-64]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"code", b"cold")),
        lambda path: path.write_bytes(bytes(path.stat().st_size)),
        lambda path: path.chmod(0o666),
        lambda path: path.unlink() or os.mkfifo(path, 0o600),
    ],
    ids=["empty", "truncated", "changed", "zeroed", "writable by others", "a pipe"],
)
def test_a_doubtful_entry_is_replaced(folder, damage):
    is_made("key")
    damage(*folder.iterdir())
    assert [is_made("key"), is_made("key")] == [True, False]


def test_an_entry_under_the_name_of_another_is_not_believed(folder):
    is_made("first")
    (first,) = folder.iterdir()
    is_made("second", parts=[b"other"])
    (second,) = set(folder.iterdir()) - {first}
    second.replace(first)
    assert is_made("first")


def test_concurrent_writers_and_evictions_never_give_a_wrong_entry(monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 40_000)

    def work():
        for turn in range(100):
            is_made(str(turn % 7), parts=[bytes([turn % 7]) * 10_000])

    assert exit_codes(work, work, work) == [0, 0, 0]


def write_within_1000_bytes(on_excess):
    signal.signal(signal.SIGXFSZ, on_excess)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    is_made("key")


def test_a_killed_writer_leaves_only_a_draft_which_is_swept_later(folder):
    assert exit_codes(lambda: write_within_1000_bytes(signal.SIG_DFL)) == [-signal.SIGXFSZ]
    (draft,) = folder.iterdir()
    os.utime(draft, (0, 0))
    assert [is_made("key"), is_made("key"), draft.exists()] == [True, False, False]


def test_a_full_disk_costs_only_time(folder):
    assert exit_codes(lambda: write_within_1000_bytes(signal.SIG_IGN)) == [0]
    assert not list(folder.iterdir())


@pytest.mark.parametrize("place", ["/proc/no-such-folder", "/proc", os.devnull, "~no-such-user/cache"])
def test_a_folder_that_cannot_be_written_costs_only_time(monkeypatch, place):
    monkeypatch.setenv("HYBRID_CACHE_DIR", place)
    assert [is_made("key"), is_made("key")] == [True, True]


def test_the_least_recently_used_entries_make_room_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 20_000)
    is_made("used"), is_made("unused")
    notes = folder / "notes.entry"
    notes.write_bytes(bytes(50_000))
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    assert [is_made("used"), is_made("new"), is_made("used"), is_made("unused")] == [False, True, False, True]
    assert is_made("too large", parts=[bytes(30_000)]) and notes.exists()
    assert sum(path.stat().st_size for path in folder.iterdir() if path != notes) <= 20_000


def test_small_entries_do_not_pile_up(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_ENTRIES", 3)
    assert all(is_made(str(number)) for number in range(9))
    assert len(list(folder.iterdir())) == 3


def test_an_upgrade_of_a_generator_or_of_tvm_makes_new_entries(tmp_path):
    site = tmp_path / "site"
    for package in "tvm", "generator", "generator/kernels":
        (site / package).mkdir(parents=True)
        (site / package / "__init__.py").touch()
    (metadata := site / "apache_tvm-0.27.0.dist-info").mkdir()
    script = "from tvm_ext.native.cache import *; cached([source_digest('generator')], lambda: print('made') or [])"

    def is_made_by_a_new_process():
        return bool(subprocess.run([sys.executable, "-c", script], cwd=site, capture_output=True, check=True).stdout)

    assert [is_made_by_a_new_process(), is_made_by_a_new_process()] == [True, False]
    (site / "generator/kernels/__init__.py").write_text("TILE = 8")
    assert is_made_by_a_new_process()
    metadata.rename(site / "apache_tvm-0.27.1.dist-info")
    assert is_made_by_a_new_process()
