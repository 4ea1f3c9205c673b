"""The constants of a build."""

import numpy as np

from tvm_ext.sizes import ALIGNMENT, round_up


class Constants:
    """In the order of their first use. Equal ones are stored once."""

    def __init__(self) -> None:
        self._offsets: dict[bytes, int] = {}
        self._size = 0

    def place(self, data: np.ndarray) -> int:
        raw = data.tobytes()
        if raw not in self._offsets:
            self._offsets[raw] = self._size
            self._size += round_up(len(raw), ALIGNMENT)
        return self._offsets[raw]

    def to_bytes(self) -> bytes:
        return b"".join(part for raw in self._offsets for part in (raw, bytes(-len(raw) % ALIGNMENT)))
