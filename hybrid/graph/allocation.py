"""Offsets for buffers that may share memory when they are not needed at the same time."""

import bisect
from collections.abc import Sequence
from typing import Protocol, TypeVar

from tvm_ext.sizes import round_up


class _Sized(Protocol):
    @property
    def size_bytes(self) -> int: ...


_Buffer = TypeVar("_Buffer", bound=_Sized)


def plan_offsets(uses: Sequence[Sequence[_Buffer]], alignment: int) -> tuple[dict[_Buffer, int], int]:
    """Each buffer's offset and the total size, given the buffers that each step touches.

    The lowest gap that fits is taken, which keeps the same few addresses in the cache.
    """
    last_use = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    spans: dict[_Buffer, tuple[int, int]] = {}
    live: list[tuple[int, int]] = []
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer not in spans:
                start, size_bytes = 0, round_up(buffer.size_bytes, alignment)
                for begin, end in live:
                    if start + size_bytes <= begin:
                        break
                    start = end
                spans[buffer] = start, start + size_bytes
                bisect.insort(live, spans[buffer])
        for buffer in set(buffers):
            if last_use[buffer] == step:
                live.remove(spans[buffer])
    return {buffer: start for buffer, (start, _) in spans.items()}, max((end for _, end in spans.values()), default=0)
