"""The constants of a build."""

import dataclasses
from collections.abc import Callable, Hashable

import numpy as np
import xxhash

from hybrid.lowering.views import View
from tvm_ext.plan import CONSTANTS
from tvm_ext.sizes import ALIGNMENT, round_up


class Constants:
    """In the order of their first use. Equal ones are stored once."""

    def __init__(self) -> None:
        self._offsets: dict[bytes, int] = {}
        self._size = 0
        self._packed: dict[Hashable, View] = {}

    def place(self, data: np.ndarray) -> int:
        raw = data.tobytes()
        if raw not in self._offsets:
            self._offsets[raw] = self._size
            self._size += round_up(len(raw), ALIGNMENT)
        return self._offsets[raw]

    def packed(self, weights: np.ndarray, layout: Hashable, pack: Callable[[], np.ndarray]) -> View:
        """Where `pack()` lies. It runs once for equal weights in an equal layout, as all steps of an LSTM have."""
        key = xxhash.xxh3_128_digest(np.ascontiguousarray(weights).data), weights.shape, weights.dtype, layout
        if key not in self._packed:
            data = pack()
            view = View.new(data.shape, data.dtype.name, CONSTANTS)
            self._packed[key] = dataclasses.replace(view, offset=self.place(data) // data.itemsize)
        return self._packed[key]

    def to_bytes(self) -> bytes:
        return b"".join(part for raw in self._offsets for part in (raw, bytes(-len(raw) % ALIGNMENT)))
