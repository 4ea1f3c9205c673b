"""Rows, gathered by a key."""

import collections
from collections.abc import Callable, Iterable
from typing import TypeVar

_Row = TypeVar("_Row")
_Key = TypeVar("_Key")


def grouped(rows: Iterable[_Row], key: Callable[[_Row], _Key]) -> collections.defaultdict[_Key, list[_Row]]:
    """In order of first appearance. An absent key has no rows."""
    groups = collections.defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups
