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

    def take(self) -> _Item:
        try:
            return self._idle.pop()
        except IndexError:
            pass
        return self._create()

    def give_back(self, item: _Item) -> None:
        self._idle.append(item)

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[_Item]:
        item = self.take()
        try:
            yield item
        finally:
            self.give_back(item)
