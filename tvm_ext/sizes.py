"""Arithmetic on counts and sizes."""

ALIGNMENT = 64
"""Of a plan's constants, scratch and workspace, in bytes: a cache line, and the widest vector."""


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return ceil_div(count, size) * size
