"""Machine code and packed weights on disk, so that a second load needs no compiler.

An entry is one file, named by a hash of all that it depends on. It appears whole or not at all, and carries a
checksum. The cache is only ever a saving: whatever goes wrong with it, the entry is made again.
"""

import contextlib
import functools
import importlib.util
import os
import pathlib
import re
import struct
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import platformdirs
import xxhash

from tvm_ext.handlers import handlers_kept
from tvm_ext.native.memory import aligned
from tvm_ext.sizes import ALIGNMENT, round_up

MOST_BYTES, MOST_ENTRIES = 4 << 30, 2000
_SUFFIX, _DRAFT_SUFFIX = ".entry", ".draft"
_OUR_NAMES = re.compile(rf"[0-9a-f]{{32}}({_SUFFIX}|\.[0-9a-f]+{_DRAFT_SUFFIX})")
_ABANDONED_AFTER_S = 3600
_CHECKSUM_BYTES = 16
_TOOLCHAIN = (
    __name__,
    "tvm_ext.cpus",
    "tvm_ext.plan",
    "tvm_ext.sizes",
    *(f"tvm_ext.codegen.{m}" for m in ("core", "linker", "objects")),
)
"""Every entry depends on the source of these."""

Part = bytes | memoryview


def folder() -> pathlib.Path:
    try:
        return pathlib.Path(os.environ.get("HYBRID_CACHE_DIR") or platformdirs.user_cache_dir("hybrid")).expanduser()
    except RuntimeError as error:  # a user with no home, as in some containers
        raise FileNotFoundError(str(error)) from error


def cached(key: Sequence[str | Part], make: Callable[[], Sequence[Part]]) -> list[np.ndarray]:
    """The parts that `make` gives, as aligned bytes. It is called only if the cache lacks them."""
    name = _digest([_tvm_version(), source_digest(*_TOOLCHAIN), *key]).hex()
    entry = _read(name)
    if entry is None:
        with handlers_kept():
            entry = _assemble(name, make())
        _write(name, entry)
    return _parts(entry)


@functools.cache
def source_digest(*modules: str) -> bytes:
    """A hash of the source of these modules and packages, which are not imported for it."""
    files = []
    for module in modules:
        origin = _origin(module)
        files += sorted(origin.parent.rglob("[!.]*.py")) if origin.name == "__init__.py" else [origin]
    return _digest([file.read_bytes() for file in files])


@functools.cache
def _tvm_version() -> str:
    """The name of TVM's metadata folder holds its version. Importing `importlib.metadata` would slow each start."""
    origin = _origin("tvm")
    return " ".join([str(origin), *sorted(path.name for path in origin.parents[1].glob("apache_tvm*.dist-info"))])


def _origin(module: str) -> pathlib.Path:
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named {module!r}", name=module)
    return pathlib.Path(spec.origin)


def _digest(items: Sequence[str | Part]) -> bytes:
    digest = xxhash.xxh3_128()
    for item in items:
        raw = os.fsencode(item) if isinstance(item, str) else item
        digest.update(len(raw).to_bytes(8, "little"))
        digest.update(raw)
    return digest.digest()


def _checksum(name: str, entry: np.ndarray) -> bytes:
    return _digest([name, entry[_CHECKSUM_BYTES:].data])


def _assemble(name: str, parts: Sequence[Part]) -> np.ndarray:
    """The checksum, the number of parts, their sizes, then each part at an aligned offset."""
    sizes = [len(part) for part in parts]
    header = struct.pack(f"<{_CHECKSUM_BYTES}x{1 + len(sizes)}Q", len(sizes), *sizes)
    entry = aligned(sum(round_up(size, ALIGNMENT) for size in (len(header), *sizes)))
    entry.data[: len(header)] = header
    for place, part in zip(_parts(entry), parts, strict=True):
        place[:] = np.frombuffer(part, np.uint8)
    entry.data[:_CHECKSUM_BYTES] = _checksum(name, entry)
    return entry


def _parts(entry: np.ndarray) -> list[np.ndarray]:
    (count,) = struct.unpack_from("<Q", entry.data, _CHECKSUM_BYTES)
    parts, end = [], _CHECKSUM_BYTES + 8 * (1 + count)
    for size in struct.unpack_from(f"<{count}Q", entry.data, _CHECKSUM_BYTES + 8):
        start = round_up(end, ALIGNMENT)
        end = start + size
        parts.append(entry[start:end])
    return parts


def _read(name: str) -> np.ndarray | None:
    """The entry is copied, not mapped: the copy can lie in huge pages, and no later change to the file can reach it."""
    with contextlib.suppress(OSError), open(folder() / (name + _SUFFIX), "rb", 0, opener=_open_privately) as file:
        status = os.fstat(file.fileno())
        # An entry is code that we run, so nobody else may have been able to write it.
        if status.st_uid not in (os.geteuid(), 0) or status.st_mode & 0o022 or status.st_size > MOST_BYTES:
            return None
        entry = aligned(status.st_size)
        unread = entry.data
        while unread and (count := file.readinto(unread)):
            unread = unread[count:]
        if entry[:_CHECKSUM_BYTES].tobytes() == _checksum(name, entry):
            with contextlib.suppress(OSError):
                os.utime(file.fileno())  # the entries unused for longest are the first to go
            return entry
    return None


def _write(name: str, entry: np.ndarray) -> None:
    if entry.size > MOST_BYTES:
        return
    with contextlib.suppress(OSError):
        draft = folder() / f"{name}.{os.urandom(8).hex()}{_DRAFT_SUFFIX}"
        folder().mkdir(0o700, parents=True, exist_ok=True)
        _make_room(entry.size)
        try:
            with open(draft, "xb", opener=_open_privately) as file:
                file.write(entry.data)
            draft.replace(folder() / (name + _SUFFIX))
        finally:
            draft.unlink(missing_ok=True)


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOFOLLOW, 0o600)


def _make_room(size_bytes: int) -> None:
    """Keep the most recently used entries that fit beside a new one. Drafts that killed writers left go too."""
    for count, (status, path) in enumerate(sorted(_our_files(), key=lambda found: -found[0].st_mtime), 2):
        size_bytes += status.st_size
        is_abandoned = path.endswith(_DRAFT_SUFFIX) and time.time() - status.st_mtime > _ABANDONED_AFTER_S
        if size_bytes > MOST_BYTES or count > MOST_ENTRIES or is_abandoned:
            with contextlib.suppress(OSError):
                os.unlink(path)


def _our_files() -> Iterator[tuple[os.stat_result, str]]:
    with os.scandir(folder()) as files:
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                if _OUR_NAMES.fullmatch(file.name):
                    yield file.stat(), file.path
