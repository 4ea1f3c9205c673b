"""An archive's members, from a tar, a zip, a folder or a single file. Nothing is unpacked to disk."""

import contextlib
import dataclasses
import io
import itertools
import lzma
import os
import pathlib
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import IO

from hybrid.archive import layer_binary
from hybrid.archive.atomic_file import replacing
from tvm_ext.errors import Error

Source = str | os.PathLike[str] | bytes | bytearray | memoryview

LIBRARY, GRAPH, PARAMS, MANIFEST = "mod.so", "mod.json", "mod.params", "hybrid.json"
LAYER_BINARY = "layer binary"
MAX_UNPACKED_BYTES = 8 << 30
MAX_FILES = 10_000

_ELF_MAGIC = b"\x7fELF"
_PARAMS_MAGIC = (0xF7E58D4F05049CB7).to_bytes(8, "little")
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")
_BEFORE_JSON = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"
"""Byte order marks and white space, in UTF-8 and UTF-16."""
_CHUNK_BYTES = 1 << 20
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, ValueError),
    *(RuntimeError, OverflowError, MemoryError, IndexError),
)
"""What the standard library raises for a container that is damaged, encrypted or packed in a way that it lacks."""


@dataclasses.dataclass(frozen=True)
class _File:
    name: str
    size_bytes: int
    stream: IO[bytes]

    @property
    def path(self) -> pathlib.PurePosixPath:
        return pathlib.PurePosixPath(self.name)


class _BoundedHeader(tarfile.TarInfo):
    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:
        """tarfile's hook for subclasses. It reads an extended header whole, before we could count its size."""
        if not self.isfile() and self.size > _CHUNK_BYTES:
            raise Error(f"The archive is damaged: it has a header of {self.size:,} bytes.")
        return super()._proc_member(tar)  # type: ignore[misc]


def read_members(source: Source, *, exact: bool = False) -> dict[str, bytes]:
    """The members under their standard names. Some may be missing.

    They are recognised whatever they are called and wherever they lie, unless `exact`, which is the driver's way.
    """
    if isinstance(source, str | os.PathLike):
        label = f"'{os.fspath(source)}'"
    elif isinstance(source, bytes | bytearray | memoryview):
        label = "The data"
    else:
        raise Error(f"An archive is given as a path or as bytes, got {type(source).__name__}.")
    try:
        with contextlib.closing(_files(source, label)) as files:  # type: ignore[type-var]
            return _choose(_candidates(files, exact))
    except Error:
        raise
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.filename is not None:
            raise Error(f"Cannot read '{error.filename}': {error.strerror}.") from error
        cause = str(error).partition(":\n")[0]  # tarfile goes on to list each compression that it tried.
        raise Error(f"{label} is a truncated or damaged archive: {cause}.") from error


def write_members(path: str | os.PathLike[str], members: Mapping[str, bytes]) -> None:
    """Write a tar, compressed if the name asks for it. The same members give the same plain tar."""
    compression = {".gz": "gz", ".tgz": "gz", ".xz": "xz", ".bz2": "bz2"}.get(pathlib.Path(path).suffix, "")
    with replacing(path) as file, tarfile.open(None, f"w:{compression}", file) as tar:  # type: ignore[call-overload]
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))


def _files(source: Source, label: str) -> Iterator[_File]:
    if isinstance(source, str | os.PathLike) and os.path.isdir(source):
        yield from _folder_files(pathlib.Path(source))
        return
    if isinstance(source, str | os.PathLike) and os.path.exists(source) and not os.path.isfile(source):
        raise Error(f"{label} is not a regular file or a folder.")
    with open(source, "rb") if isinstance(source, str | os.PathLike) else io.BytesIO(source) as stream:
        size_bytes = stream.seek(0, os.SEEK_END)
        stream.seek(0)
        head = stream.read(512)
        stream.seek(0)
        is_tar = head[257:262] == b"ustar"
        if head.startswith(_ELF_MAGIC) and not is_tar:
            yield _File(LIBRARY, size_bytes, stream)
        elif layer_binary.has_magic(head) and not is_tar:
            yield _File(LAYER_BINARY, size_bytes, stream)
        elif head.startswith(b"PK\x03\x04"):
            yield from _zip_files(stream)
        elif is_tar or head.startswith(_COMPRESSED) or tarfile.is_tarfile(stream):
            yield from _tar_files(stream)
        else:
            raise Error(
                f"{label} is not an archive, or is damaged: expected a tar, a zip, a folder or a library. "
                "An ONNX or TFLite model goes to hybrid.compile."
            )


def _folder_files(folder: pathlib.Path) -> Iterator[_File]:
    paths = [path for path in itertools.islice(folder.iterdir(), MAX_FILES + 1) if not _is_litter(path.name)]
    if len(paths) == 1 and paths[0].is_dir() and not paths[0].is_symlink():
        yield from _folder_files(paths[0])
    for path in sorted(filter(pathlib.Path.is_file, paths)):
        with path.open("rb") as stream:
            # A folder may hold large files of other kinds, which cost nothing to pass over.
            if _role(path.name, stream.read(64)):
                stream.seek(0)
                yield _File(path.name, path.stat().st_size, stream)


def _zip_files(stream: IO[bytes]) -> Iterator[_File]:
    with zipfile.ZipFile(stream) as archive:
        for info in archive.infolist():
            with archive.open(info) as member:
                yield _File(info.filename, info.file_size, member)


def _tar_files(stream: IO[bytes]) -> Iterator[_File]:
    with tarfile.open(fileobj=stream, tarinfo=_BoundedHeader) as tar:
        for info in tar:
            member = tar.extractfile(info) if info.isfile() else None
            yield _File(info.name if member else "", info.size, member or io.BytesIO())
        # tarfile takes a missing or damaged header for the end, and so would lose the members after it.
        tar.fileobj.seek(tar.offset)
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it has no end marker")
        # A compressed stream's checksum is at its very end, after the padding that tarfile leaves unread.
        tar.fileobj.read(_CHUNK_BYTES)


def _is_litter(name: str) -> bool:
    return name.startswith("._") or name in ("__MACOSX", ".DS_Store")


def _role(name: str, head: bytes) -> str | None:
    """The member that a file may be."""
    if name in (LIBRARY, GRAPH, PARAMS, MANIFEST, LAYER_BINARY, "mod.tar"):
        return name
    if head.startswith(_ELF_MAGIC):
        return LIBRARY
    if head.startswith(_PARAMS_MAGIC):
        return PARAMS
    return GRAPH if head.lstrip(_BEFORE_JSON).startswith(b"{") else None


def _candidates(files: Iterator[_File], exact: bool) -> dict[str, dict[pathlib.PurePosixPath, bytes]]:
    """For each member, the files that may be it. As in the driver, the first of two files of one name counts."""
    found: dict[str, dict[pathlib.PurePosixPath, bytes]] = {}
    total_bytes = 0
    for count, file in enumerate(files, 1):
        total_bytes += file.size_bytes
        if count > MAX_FILES:
            raise Error(f"The archive holds more than the limit of {MAX_FILES:,} files.")
        if total_bytes > MAX_UNPACKED_BYTES or file.size_bytes < 0:
            raise Error(f"The archive unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB.")
        head = file.stream.read(64)
        role = _role(file.path.name, head)
        if role is None or any(map(_is_litter, file.path.parts)) or (exact and file.name != role):
            continue
        contents = io.BytesIO()
        contents.write(head)
        shutil.copyfileobj(file.stream, contents, _CHUNK_BYTES)
        data = contents.getvalue()
        if role := _json_role(data) if role == GRAPH and file.path.name != GRAPH else role:
            found.setdefault(role, {}).setdefault(file.path, data)
    return found


def _json_role(data: bytes) -> str | None:
    text = data.replace(b"\0", b"")
    if b'"format_version"' in text and b'"placements"' in text:
        return MANIFEST
    return GRAPH if b'"arg_nodes"' in text else None


def _choose(candidates: dict[str, dict[pathlib.PurePosixPath, bytes]]) -> dict[str, bytes]:
    if candidates.pop("mod.tar", None) and LIBRARY not in candidates:
        raise Error("The archive holds unlinked objects (mod.tar) in place of mod.so. Export it with the format 'so'.")
    members = {}
    for role, files in candidates.items():
        # DLR leaves its own runtime beside the model's library.
        paths = [path for path in files if path.name == role] or [p for p in files if p.name != "libdlr.so"]
        if len(paths) > 1:
            raise Error(f"The archive has several files that could be {role}: {', '.join(map(str, paths[:4]))}.")
        if paths:
            members[role] = files[paths[0]]
    return members
