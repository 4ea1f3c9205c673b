"""The base of every result: it prints as tables, draws itself in a notebook and converts to plain data."""

import abc
import dataclasses
from collections.abc import Iterable
from typing import Any, ClassVar

import msgspec

from hybrid.analysis.sections import Section


@dataclasses.dataclass(frozen=True, repr=False)
class Report(abc.ABC):
    """A subclass is a frozen dataclass with `repr=False`. Its rows are dataclasses too, which pandas takes as they are.

    A field with `repr=False` is left out of the plain data.
    """

    title: ClassVar[str]

    @abc.abstractmethod
    def sections(self) -> Iterable[Section]:
        """What to show, in reading order."""

    def to_dict(self) -> dict[str, Any]:
        """The fields as dicts, lists, strings and numbers, as JSON holds them: NaN and infinities become None."""
        return msgspec.json.decode(self.to_json())

    def to_json(self) -> str:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.repr}
        return msgspec.json.format(msgspec.json.encode(fields, enc_hook=lambda array: array.tolist())).decode()

    def to_html(self) -> str:
        """A whole page that needs no other file."""
        from hybrid.analysis import markup

        return markup.page(self.title, [self])

    def show(self) -> None:
        """Print the tables, in colour on a terminal."""
        from hybrid.analysis import terminal

        terminal.console().print(self)

    def _repr_html_(self) -> str:
        from hybrid.analysis import markup

        return markup.fragment(self)

    def __rich__(self) -> Any:
        from hybrid.analysis import terminal

        return terminal.renderable(self.title, self.sections())

    def __repr__(self) -> str:
        from hybrid.analysis import terminal

        return terminal.plain_text(self.__rich__())
