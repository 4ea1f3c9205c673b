"""Things that are costly to make and that only one thread may use at a time."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

_Item = TypeVar("_Item")


class Pool(Generic[_Item]):
    """It grows to the most that were ever in use together. It takes no lock, so a fork cannot leave one held."""

    def __init__(self, create: Callable[[], _Item]) -> None:
        self._create = create
        self._idle: list[_Item] = []

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[_Item]:
        try:
            item = self._idle.pop()
        except IndexError:
            item = None
        if item is None:
            item = self._create()
        try:
            yield item
        finally:
            self._idle.append(item)
