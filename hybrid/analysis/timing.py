"""The time of whole calls, from NumPy inputs to NumPy results: what `hybrid bench` reports."""

import dataclasses
import functools
import math
import statistics
import time
import timeit
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from hybrid.analysis import units
from hybrid.analysis.report import Report
from hybrid.analysis.sections import Facts, Section

if TYPE_CHECKING:
    from hybrid.runtime.model import Model

ROUNDS = 20
MOST_SAMPLE_BYTES = 64 << 20


@dataclasses.dataclass(frozen=True, repr=False)
class Timing(Report):
    title: ClassVar[str] = "Speed on this machine (measured)"

    least_us: float
    """For one call, in the fastest round."""
    median_us: float
    calls: int
    samples_per_second: float | None
    """Of `Model.map`. None for a model without inputs."""
    cpu: str
    threads: int

    def sections(self) -> Iterator[Section]:
        facts = {
            "One call": f"{units.duration(self.least_us)} at best, {units.duration(self.median_us)} median",
            "With map": f"{self.samples_per_second:,.0f} samples/s" if self.samples_per_second else "n/a",
            "Method": f"{units.plural(self.calls, 'call')}, {self.cpu}, {units.plural(self.threads, 'thread')}",
        }
        yield Facts(facts)


def measure(model: "Model", inputs: Mapping[str, np.ndarray], seconds: float) -> Timing:
    """Spend about `seconds` on single calls, and a quarter as much on `map`."""
    model.run(inputs)  # Checks the names, and warms the caches.
    arrays = [inputs[tensor.name] for tensor in model.inputs]
    times_us, calls = _rounds(functools.partial(model, *arrays), seconds)
    rate = None
    if arrays:
        size_bytes = sum(array.nbytes for array in [*arrays, *model.run(inputs)])
        count = int(min(seconds * 1e6 / ROUNDS / min(times_us), MOST_SAMPLE_BYTES / (size_bytes or 1)))
        count = model.threads * max(1, count // model.threads)
        samples = {name: np.repeat(array[np.newaxis], count, axis=0) for name, array in inputs.items()}
        rate = count * 1e6 / min(_rounds(functools.partial(model.map, samples), seconds / 4)[0])
    return Timing(min(times_us), statistics.median(times_us), calls, rate, model.cpu, model.threads)


def _rounds(run: Callable[[], object], seconds: float) -> tuple[list[float], int]:
    """The mean time of a call in each round, and the number of calls in all."""
    timer = timeit.Timer(run)
    calls = math.ceil(seconds / ROUNDS / min(timer.repeat(2, 1)))
    times_us, deadline = list[float](), time.perf_counter() + seconds
    while len(times_us) < 3 or time.perf_counter() < deadline:
        times_us.append(timer.timeit(calls) / calls * 1e6)
    return times_us, calls * len(times_us)
