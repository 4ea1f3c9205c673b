"""A progress bar that appears only on long work, and only where somebody can see it."""

import sys
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

QUIET_SECONDS = 1.0
_REFRESH_SECONDS = 0.1


class ProgressBar:
    """Drawn by the thread that calls `show`. It starts no thread of its own."""

    def __init__(self, total: int | None) -> None:
        self._total = total
        self._due = time.monotonic() + QUIET_SECONDS
        self._progress: Progress | None = None

    def show(self, done: int) -> None:
        if time.monotonic() < self._due or not _is_watched():
            return
        if self._progress is None:
            self._progress = _start(self._total)
        self._progress.update(self._progress.task_ids[0], completed=done, refresh=True)
        self._due = time.monotonic() + _REFRESH_SECONDS

    def close(self) -> None:
        if self._progress is not None:
            self._progress.stop()


def _is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _start(total: int | None) -> "Progress":
    from rich import console, progress

    # A notebook redraws a line of text as a terminal does, and so needs no widgets.
    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "samples",
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True, force_terminal=True, force_jupyter=False),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("", total=total)
    bar.start()
    return bar
