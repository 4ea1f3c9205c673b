"""The average, least and greatest of a series of times."""

import threading
from typing import Literal

Figure = Literal["Avg", "Min", "Max"]
FIGURES: tuple[Figure, ...] = ("Avg", "Min", "Max")
_PENDING_LIMIT = 256


class Latency:
    """Samples wait in a list and are folded in bulk, so that adding one takes no lock."""

    def __init__(self) -> None:
        self._pending: list[int] = []
        self._count = self._total_ns = 0
        self._extremes_ns: dict[Figure, int] = {}
        self._lock = threading.RLock()

    def add(self, *times_ns: int) -> None:
        self._pending += times_ns
        if len(self._pending) > _PENDING_LIMIT:
            self._fold()

    def read(self, figure: Figure) -> int:
        """0 without samples."""
        with self._lock:
            self._fold()
            return self._total_ns // max(1, self._count) if figure == "Avg" else self._extremes_ns.get(figure, 0)

    def reset(self, figure: Figure) -> None:
        """Resetting the average restarts all three."""
        with self._lock:
            self._fold()
            if figure == "Avg":
                self._count = self._total_ns = 0
                self._extremes_ns.clear()
            else:
                self._extremes_ns.pop(figure, None)

    def _fold(self) -> None:
        with self._lock:
            if not (samples := self._pending[:]):
                return
            del self._pending[: len(samples)]
            self._count += len(samples)
            self._total_ns += sum(samples)
            extremes = self._extremes_ns
            extremes["Min"] = min(extremes.get("Min", samples[0]), min(samples))
            extremes["Max"] = max(extremes.get("Max", 0), max(samples))
