"""Where the lines, ticks and labels of a `Plot` go."""

import dataclasses
import itertools
import math

from hybrid.analysis import units
from hybrid.analysis.sections import Plot

MOST_DECADES = 12
MOST_LABELS = 32


@dataclasses.dataclass(frozen=True)
class Point:
    x: float
    y: float
    text: str


@dataclasses.dataclass(frozen=True)
class Layout:
    series: dict[str, list[list[Point]]]
    """Each line's unbroken stretches."""
    ticks: list[Point]
    labels: list[Point]


def lay_out(plot: Plot, width: int, height: int) -> Layout:
    """A missing value breaks its line, and so does zero, which has a level of its own. Infinity and NaN lie on top."""
    exponents = [math.log10(v) for values in plot.series.values() for v in values if v and 0 < v < math.inf] or [0]
    top = math.floor(max(exponents)) + 1
    bottom = max(math.floor(min(exponents)), top - MOST_DECADES)
    has_zero = any(0 in values for values in plot.series.values())
    decade = height / (top - bottom + has_zero)

    def x(index: int) -> float:
        return (index + 0.5) * width / len(plot.labels)

    def y(value: float) -> float:
        if value <= 0:
            return height
        return decade * (top - max(bottom, math.log10(value))) if value < math.inf else 0

    series = {}
    for name, values in plot.series.items():
        runs = itertools.groupby(enumerate(values), lambda entry: bool(entry[1]))
        stretches = [
            [Point(x(i), y(value), f"{plot.labels[i]}: {name} {value:.3g}") for i, value in run if value is not None]
            for _, run in runs
        ]
        series[name] = list(filter(None, stretches))
    ticks = [Point(0, decade * (top - e), f"{10.0**e:g}") for e in range(bottom, top + 1)]
    ticks += [Point(0, height, "0")] * has_zero
    labels = [Point(x(i), height, units.shortened(label, 18)) for i, label in enumerate(plot.labels)]
    return Layout(series, ticks, labels[:: len(labels) // MOST_LABELS + 1])
