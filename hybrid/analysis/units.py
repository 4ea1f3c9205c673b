"""Quantities and names as people read them."""

import collections
from collections.abc import Iterable, Sequence

_CONTROLS = (*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A), 0xFFFE, 0xFFFF)
_SPELLED_OUT = {code: ascii(chr(code))[1:-1] for code in _CONTROLS}


def visible(string: str) -> str:
    """With control characters spelled out, so that a name can neither steer a terminal nor reorder a line."""
    return string.translate(_SPELLED_OUT)


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    """Three significant digits or more, in the largest unit that leaves at least 1."""
    power = sum(value >= step**power for power in range(1, len(units)))
    value /= step**power
    return f"{value:.0f} {units[power]}" if value >= 100 else f"{value:.3g} {units[power]}"


def size(size_bytes: float) -> str:
    return _scaled(size_bytes, 1024, ("B", "KiB", "MiB", "GiB"))


def duration(time_us: float) -> str:
    return _scaled(time_us, 1000, ("µs", "ms", "s"))


def count(number: float) -> str:
    return _scaled(number, 1000, ("", "k", "M", "G")).rstrip()


def percent(share: float) -> str:
    return f"{share:.1%}"


def plural(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def listing(names: Sequence[str], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    rest = len(names) - most
    return ", ".join(shortened(name, 40) for name in names[:most]) + (f" and {rest} more" if rest > 0 else "")


def shortened(string: str, most: int) -> str:
    """Keeps both ends, since generated names differ at either."""
    head = most // 2
    return string if len(string) <= most else f"{string[:head]}…{string[head + 1 - most :]}"


def tally(names: Iterable[str]) -> list[str]:
    """Each distinct name, with how often it occurs if that is more than once."""
    return [
        name if number == 1 else f"{name} \N{MULTIPLICATION SIGN}{number}"
        for name, number in collections.Counter(names).items()
    ]


def yes_or_no(truth: bool) -> str:
    return "yes" if truth else "no"


def layer_counts(kinds: Iterable[str]) -> str:
    counts = collections.Counter(kinds)
    return f"{counts['mrvl']} MRVL, {counts['llvm']} LLVM"
