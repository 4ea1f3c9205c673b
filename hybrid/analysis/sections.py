"""What a report is made of. Sections hold plain text and numbers; `terminal` and `markup` decide how they look."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Facts:
    """A few headline figures, each under its label."""

    values: Mapping[str, str]


@dataclasses.dataclass(frozen=True)
class Notes:
    """Sentences to read: findings, advice or assumptions. Left out if there are none."""

    title: str
    sentences: Sequence[str]


@dataclasses.dataclass(frozen=True)
class Column:
    heading: str
    field: str
    """The attribute of each row to show. None shows as an empty cell, and a field named "kind" is coloured by side."""
    format: Callable[[Any], str] = str
    bar: bool = False
    """Draw each number's share of the column's largest."""


@dataclasses.dataclass(frozen=True)
class Table:
    """Left out if there are no rows."""

    title: str
    columns: Sequence[Column]
    rows: Sequence[Any]

    def values(self, column: Column) -> list[Any]:
        return [getattr(row, column.field) for row in self.rows]

    def texts(self, column: Column) -> list[str]:
        return ["" if value is None else column.format(value) for value in self.values(column)]

    def filled_columns(self) -> list[Column]:
        """The columns in which some row has something to show."""
        return [column for column in self.columns if any(self.texts(column))]

    def is_numeric(self, column: Column) -> bool:
        return any(isinstance(value, int | float) and not isinstance(value, bool) for value in self.values(column))


@dataclasses.dataclass(frozen=True)
class Plot:
    """Lines over a sequence of nodes, on a logarithmic scale. A terminal leaves it out."""

    title: str
    labels: Sequence[str]
    series: Mapping[str, Sequence[float | None]]
    """One value for each label."""


@dataclasses.dataclass(frozen=True)
class Picture:
    """A drawing. A terminal leaves it out, and so never calls `svg`."""

    title: str
    svg: Callable[[], str]


Section = Facts | Notes | Table | Plot | Picture
