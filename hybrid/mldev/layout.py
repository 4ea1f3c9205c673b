"""Where a model's tensors lie in buffer segments."""

import itertools
from collections.abc import Sequence

import numpy as np

from hybrid.mldev.buffers import BuffSeg, aligned_buffer
from hybrid.mldev.records import IoInfo


class Layout:
    """The inputs or the outputs of a model, either packed in one segment, record after record, or one to a segment."""

    def __init__(self, side: str, tensors: Sequence[IoInfo], *, packed: bool, dequantized: bool = False) -> None:
        self.side = side
        self._packed = packed
        self._shapes = [tensor.shape for tensor in tensors]
        self._dtypes = [tensor.dequantized_dtype if dequantized else tensor.dtype for tensor in tensors]
        self._sizes = [t.nb_elements * dtype.itemsize for t, dtype in zip(tensors, self._dtypes, strict=True)]
        self.record_bytes = sum(self._sizes)
        self.segment_bytes = [self.record_bytes] if packed else self._sizes
        starts = list(itertools.accumulate(self._sizes, initial=0))
        self._places = [
            (tensor.shape, self._dtypes[index], *((0, starts[index]) if packed else (index, 0)))
            for index, tensor in enumerate(tensors)
        ]
        """Each tensor's shape, type, segment and offset."""
        self._segment_dtypes = [set(self._dtypes)] if packed else [{dtype} for dtype in self._dtypes]

    def misfit(self, given: Sequence[BuffSeg], records: int = 1, *, written: bool, alignment: int = 1) -> str:
        """Why the segments will not do, or "" if they will. Longer ones are fine, and so are plain bytes."""
        if len(given) != len(self.segment_bytes):
            return f"The {self.side} must have {len(self.segment_bytes)} segment(s), got {len(given)}."
        for position, segment in enumerate(given):
            size, dtype = self.segment_bytes[position] * records, segment._array.dtype
            if dtype not in self._segment_dtypes[position] and dtype.itemsize > 1:
                wanted = ", ".join(sorted(map(str, self._segment_dtypes[position])))
                fault = f"must hold {wanted} or bytes, got {dtype}"
            elif segment._length < size:
                fault = f"must have {size} bytes, got {segment._length}"
            elif segment._addr % alignment and size:
                fault = f"is not aligned to {alignment} bytes"
            elif written and not segment._writable:
                fault = "is read-only"
            else:
                continue
            return f"Segment {position} of the {self.side} {fault}."
        return ""

    def views(self, given: Sequence[BuffSeg]) -> list[np.ndarray]:
        """The tensors of the first record, sharing the memory of segments that fit."""
        return [np.ndarray(shape, dtype, given[index]._array, offset) for shape, dtype, index, offset in self._places]

    def record(self, given: Sequence[BuffSeg]) -> np.ndarray:
        """The bytes of the first record of a packed segment that fits."""
        return np.ndarray(self.record_bytes, np.uint8, given[0]._array)

    def allocate(self, records: int = 1) -> tuple[BuffSeg, ...]:
        """Zeroed segments. One that holds a single tensor has its type and shape, with the records along axis 0."""
        if self._packed and len(self._shapes) != 1:
            return (BuffSeg(aligned_buffer(self.record_bytes * records)),)
        return tuple(
            BuffSeg(aligned_buffer(size * records).view(dtype).reshape(_stacked(shape, records)))
            for shape, dtype, size in zip(self._shapes, self._dtypes, self._sizes, strict=True)
        )


def _stacked(shape: tuple[int, ...], records: int) -> tuple[int, ...]:
    if records == 1:
        return shape
    return (records * shape[0], *shape[1:]) if len(shape) > 1 else (records, *shape)
