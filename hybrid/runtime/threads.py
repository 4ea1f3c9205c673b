"""How many threads a model uses."""

import math
import os
import pathlib

import numpy as np

from tvm_ext.errors import Error

MAX_THREADS = 1024
CPU_QUOTA = pathlib.Path("/sys/fs/cgroup/cpu.max")
"""In a container, the microseconds of CPU time that it may use in each period, or "max"; then the period."""


def thread_count(threads: int | None) -> int:
    """The number asked for, or the cores that the process may use."""
    if threads is None:
        return min(len(os.sched_getaffinity(0)), _cores_in_quota())
    if isinstance(threads, bool) or not isinstance(threads, int | np.integer) or not 1 <= threads <= MAX_THREADS:
        raise Error(f"threads must be a whole number from 1 to {MAX_THREADS}; got {threads!r}.")
    return int(threads)


def _cores_in_quota() -> int:
    """A container sees all of its host's cores. Threads beyond its quota would get the whole process paused."""
    try:
        quota_us, period_us = map(int, CPU_QUOTA.read_text().split())
    except (OSError, ValueError):
        return MAX_THREADS
    return math.ceil(quota_us / period_us)
