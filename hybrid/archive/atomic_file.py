"""Writing a file so that a reader, or a failure, sees either the old contents or the new."""

import contextlib
import os
import pathlib
import secrets
import shutil
from collections.abc import Iterator
from typing import IO

from tvm_ext.errors import Error


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` if the block ends well. A link is followed, and permissions are kept."""
    target = pathlib.Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise Error(f"Cannot write '{os.fspath(path)}': it exists and is not a regular file.")
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise Error(f"Cannot write '{os.fspath(path)}': {error.strerror}.") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
