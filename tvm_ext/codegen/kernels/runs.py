"""Loops over a run of adjacent elements, a few vectors at a time."""

from collections.abc import Iterator

from tvm_ext.codegen.builder import Builder
from tvm_ext.codegen.values import Index

Piece = tuple[int, int]
"""The offset and the count of the elements in one vector."""


def pieces(count: int, lanes: int) -> list[Piece]:
    return [(start, min(lanes, count - start)) for start in range(0, count, lanes)]


def groups(k: Builder, count: int, lanes: int, unroll: int = 4) -> Iterator[tuple[Index, list[Piece]]]:
    """Yields a start and up to `unroll` pieces that count from it: inside a loop, then again for what is left."""
    step = lanes * unroll
    for i in k.loop(count // step):
        yield i * step, pieces(step, lanes)
    if count % step:
        yield count - count % step, pieces(count % step, lanes)


def vectors(k: Builder, count: int, lanes: int, unroll: int = 4) -> Iterator[tuple[Index, int, int]]:
    """`groups`, one piece at a time: the group's start, the piece's offset from it, and its count."""
    for start, group in groups(k, count, lanes, unroll):
        for offset, size in group:
            yield start, offset, size
