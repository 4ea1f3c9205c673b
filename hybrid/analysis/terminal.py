"""Sections as text. Every string goes through `Text`, so that a node's name is never read as rich's markup."""

import io
import shutil
from collections.abc import Iterable

import rich.box
import rich.table
from rich.console import Console, Group, RenderableType
from rich.text import Text

from hybrid.analysis.sections import Facts, Notes, Section, Table
from hybrid.analysis.units import visible

DEFAULT_WIDTH = 160
_KIND_STYLES = {"mrvl": "cyan", "llvm": "yellow", "folded": "dim"}


def text(string: str, style: str = "") -> Text:
    return Text(visible(string), style)


def console() -> Console:
    """Standard output. Where it is no terminal, lines are long enough that names seldom wrap."""
    return Console(width=shutil.get_terminal_size((DEFAULT_WIDTH, 24)).columns, force_jupyter=False)


def renderable(title: str, sections: Iterable[Section]) -> RenderableType:
    parts: list[RenderableType] = [text(title, "bold underline")]
    for section in sections:
        match section:
            case Facts(values):
                parts.append(_pairs(values.items()))
            case Notes(heading, sentences) if sentences:
                parts += ["", text(heading, "bold"), _pairs(("-", sentence) for sentence in sentences)]
            case Table(heading, _, rows) if rows:
                parts += ["", text(heading, "bold"), table(section)]
    return Group(*parts)


def plain_text(content: RenderableType) -> str:
    buffer = io.StringIO()
    Console(file=buffer, width=console().width, color_system=None, force_jupyter=False).print(content)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def table(section: Table) -> rich.table.Table:
    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    columns = []
    for column in section.filled_columns():
        grid.add_column(
            text(column.heading), justify="right" if section.is_numeric(column) else "left", overflow="fold"
        )
        styles = _KIND_STYLES if column.field == "kind" else {}
        columns.append([text(cell, styles.get(cell, "")) for cell in section.texts(column)])
    for cells in zip(*columns, strict=True):
        grid.add_row(*cells)
    return grid


def _pairs(pairs: Iterable[tuple[str, str]]) -> rich.table.Table:
    grid = rich.table.Table.grid(padding=(0, 2))
    grid.add_column(style="dim")
    grid.add_column(overflow="fold")
    for label, value in pairs:
        grid.add_row(text(label), text(value))
    return grid
