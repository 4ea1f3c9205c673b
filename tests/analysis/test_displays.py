"""The parts that every report is drawn with."""

import math

import pytest

from hybrid.analysis import plot, units
from hybrid.analysis.sections import Plot


@pytest.mark.parametrize(
    ("format", "value", "text"),
    [
        (units.size, 0, "0 B"),
        (units.size, 1023, "1023 B"),
        (units.size, 1536, "1.5 KiB"),
        (units.duration, 0.25, "0.25 µs"),
        (units.duration, 12345, "12.3 ms"),
        (units.count, 3.858e9, "3.86 G"),
        (units.percent, 0.332, "33.2%"),
    ],
)
def test_quantities_read_naturally(format, value, text):
    assert format(value) == text


def test_a_plot_is_logarithmic_and_keeps_odd_values_on_its_edges():
    values = [1e-3, 1e-2, None, 0.0, math.inf, math.nan]
    layout = plot.lay_out(Plot("", list("abcdef"), {"error": values}), width=60, height=90)
    assert [[(point.x, point.y) for point in stretch] for stretch in layout.series["error"]] == [
        [(5, 60), (15, 30)],
        [(35, 90)],
        [(45, 0), (55, 0)],
    ]
    assert [tick.text for tick in layout.ticks] == ["0.001", "0.01", "0.1", "0"]
