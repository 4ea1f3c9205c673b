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
    """A missing value breaks its line. Zero lies on the lower edge; infinity and NaN lie on the upper one."""
    exponents = [math.log10(v) for values in plot.series.values() for v in values if v and 0 < v < math.inf] or [0]
    top = math.floor(max(exponents)) + 1
    bottom = max(math.floor(min(exponents)), top - MOST_DECADES)

    def x(index: int) -> float:
        return (index + 0.5) * width / len(plot.labels)

    def y(value: float) -> float:
        exponent = bottom if value <= 0 else math.log10(value) if value < math.inf else top
        return height * min(1, (top - exponent) / (top - bottom))

    series = {}
    for name, values in plot.series.items():
        points = [
            None if value is None else Point(x(i), y(value), f"{label}: {name} {value:.3g}")
            for i, (label, value) in enumerate(zip(plot.labels, values, strict=True))
        ]
        series[name] = [list(filter(None, run)) for present, run in itertools.groupby(points, bool) if present]
    ticks = [Point(0, height * (top - e) / (top - bottom), f"1e{e}" if e else "1") for e in range(bottom, top + 1)]
    labels = [Point(x(i), height, units.shortened(label, 18)) for i, label in enumerate(plot.labels)]
    return Layout(series, ticks, labels[:: len(labels) // MOST_LABELS + 1])
