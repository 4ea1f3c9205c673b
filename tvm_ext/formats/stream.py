"""TVM's binary serialization: little-endian integers, with a 64-bit count before each string and list."""

import struct
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import numpy as np

from tvm_ext.errors import Error
from tvm_ext.formats.dtypes import CODE_AND_BITS, MOST_AXES, checked_size_bytes

_T = TypeVar("_T")
_TENSOR_MAGIC = 0xDD5E40F096B4A13F
_TENSOR_HEADER = "<QQiiIBBH"
"""Magic, a reserved word, device type and number, rank, type code, bits and lanes."""
_CPU = 1
_DTYPES = {(code, bits, 1): name for name, (code, bits) in CODE_AND_BITS.items()}


class Reader:
    """What it returns are views of the data, wherever they can be."""

    def __init__(self, data: bytes | memoryview, name: str) -> None:
        self._unread, self.name = memoryview(data), name

    def take(self, size_bytes: int) -> memoryview:
        if size_bytes > len(self._unread):
            raise Error(
                f"{self.name} is truncated or damaged: {size_bytes:,} bytes are due, {len(self._unread):,} left."
            )
        taken, self._unread = self._unread[:size_bytes], self._unread[size_bytes:]
        return taken

    def unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def count(self) -> int:
        return self.unpack("<Q")[0]

    def data(self) -> memoryview:
        return self.take(self.count())

    def text(self) -> str:
        try:
            return str(self.data(), "utf-8")
        except UnicodeDecodeError as error:
            raise Error(f"{self.name} is damaged: it holds text that is not UTF-8.") from error

    def list_of(self, item: Callable[[], _T]) -> list[_T]:
        return [item() for _ in range(self.count())]

    def tensor(self, name: str) -> np.ndarray:
        what = f"Tensor {name!r} of {self.name}"
        magic, _, _, _, rank, code, bits, lanes = self.unpack(_TENSOR_HEADER)
        if magic != _TENSOR_MAGIC or rank > MOST_AXES:
            raise Error(f"{what} has a damaged header.")
        shape, dtype = self.unpack(f"<{rank}q"), _DTYPES.get((code, bits, lanes), f"code {code}, {lanes} x {bits} bits")
        size_bytes, data = checked_size_bytes(what, shape, dtype), self.data()
        if len(data) != size_bytes:
            raise Error(f"{what} is {dtype}{list(shape)}, which takes {size_bytes:,} bytes, but holds {len(data):,}.")
        return np.ndarray(shape, dtype, data)

    def named_tensors(self, count: int | None = None) -> dict[str, np.ndarray]:
        """A list of names, then a list of tensors, whose `count` may have come earlier."""
        names = self.list_of(self.text)
        count = self.count() if count is None else count
        if count != len(names):
            raise Error(f"{self.name} is damaged: it has {len(names)} names for {count} tensors.")
        return {name: self.tensor(name) for name in names}


def count(value: int) -> bytes:
    return struct.pack("<Q", value)


def data(contents: str | bytes | memoryview) -> bytes:
    raw = contents.encode() if isinstance(contents, str) else contents
    return count(len(raw)) + raw


def list_of(items: Iterable[bytes]) -> bytes:
    items = list(items)
    return b"".join([count(len(items)), *items])


def named_tensors(tensors: Mapping[str, np.ndarray]) -> bytes:
    return list_of(map(data, tensors)) + list_of(map(_tensor, tensors.values()))


def _tensor(array: np.ndarray) -> bytes:
    header = struct.pack(_TENSOR_HEADER, _TENSOR_MAGIC, 0, _CPU, 0, array.ndim, *CODE_AND_BITS[array.dtype.name], 1)
    return header + struct.pack(f"<{array.ndim}q", *array.shape) + data(array.tobytes())
