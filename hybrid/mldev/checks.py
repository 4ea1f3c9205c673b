"""Checks of a call's arguments, which fail with EINVAL."""

import errno
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

from hybrid.archive.driver_error import DriverError

U16_MAX = 0xFFFF
_Item = TypeVar("_Item")
INTEGERS = (int, np.integer)
NUMBERS = (int, float, np.integer, np.floating)


def invalid(message: str) -> DriverError:
    return DriverError(errno.EINVAL, message)


def integer(name: str, value: object, low: int, high: int) -> int:
    """`value` as an int, if it is one from `low` to `high`."""
    if not (isinstance(value, INTEGERS) and low <= value <= high):
        raise invalid(f"{name} must be an integer from {low} to {high}, got {value!r}.")
    return int(value)


def listed(name: str, items: Iterable[_Item]) -> Iterator[_Item]:
    try:
        return iter(items)
    except TypeError:
        raise invalid(f"{name} must be a list, got {type(items).__name__}.") from None
