"""Timing in interleaved rounds, so that a busy machine slows every contestant alike."""

import math
import time
import timeit
from collections.abc import Callable, Mapping


def least_times_us(
    runs: Mapping[str, Callable[[], object]], rounds: int = 15, round_seconds: float = 0.02, settle_seconds: float = 0
) -> dict[str, float]:
    """Each function's time for one call, in its fastest round.

    `settle_seconds` lets one contestant's idle threads stop spinning before the next one starts.
    """
    timers = {name: timeit.Timer(run) for name, run in runs.items()}
    calls = {name: math.ceil(round_seconds / min(timer.repeat(3, 1))) for name, timer in timers.items()}
    least = dict.fromkeys(runs, math.inf)
    for _ in range(rounds):
        for name, timer in timers.items():
            time.sleep(settle_seconds)
            timer.timeit(1)  # Brings its weights back into the caches, and wakes its threads.
            least[name] = min(least[name], timer.timeit(calls[name]) / calls[name] * 1e6)
    return least
