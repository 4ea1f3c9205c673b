"""Sections as HTML and SVG. The templates escape every string, so that a node's name stays text.

Colours are the reader's own text colour or translucent tints, so one drawing suits light and dark themes.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import jinja2
from markupsafe import Markup

from hybrid.analysis import plot, units
from hybrid.analysis.sections import Column, Table

if TYPE_CHECKING:
    from hybrid.analysis.report import Report

SIDE_COLOURS = {"mrvl": "#1592b8", "llvm": "#e08a1e", "folded": "#888888"}
_MOST_UNBROKEN_LETTERS = 24


def _shown(value: object) -> object:
    if isinstance(value, float):
        return round(value, 1)
    return units.visible(value) if type(value) is str else value


def _cell_classes(table: Table, column: Column) -> str:
    long = max(map(len, table.texts(column))) > _MOST_UNBROKEN_LETTERS
    classes = {"number": table.is_numeric(column), "bar": column.bar, "long": long}
    return " ".join(name for name, applies in classes.items() if applies)


def _bar_shares(table: Table, column: Column) -> list[float]:
    values = [value if column.bar and value and 0 < value < float("inf") else 0 for value in table.values(column)]
    largest = max(values) or 1
    return [value / largest for value in values]


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("hybrid.analysis"),
    autoescape=True,
    finalize=_shown,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(
    colours=SIDE_COLOURS, cell_classes=_cell_classes, bar_shares=_bar_shares, lay_out_plot=plot.lay_out, zip=zip
)
_TEMPLATES.filters["class_name"] = lambda section: type(section).__name__


def render(template: str, **values: object) -> Markup:
    return Markup(_TEMPLATES.get_template(template).render(values))


def fragment(report: "Report") -> str:
    """For a notebook's output cell."""
    return str(render("fragment.html", report=report))


def page(title: str, reports: Iterable["Report"]) -> str:
    """A whole page, with no script and no outside file."""
    return str(render("page.html", title=title, reports=reports))
