"""The options of `compile` that shape the network, checked."""

import dataclasses
import difflib
import re
import typing
from collections.abc import Collection, Iterable, Mapping

from hybrid.compiler.rules import RULE_SETS, RuleSet
from hybrid.graph import Node, Precision
from tvm_ext.errors import Error

PRECISIONS: tuple[Precision, ...] = typing.get_args(Precision)
TILES = (1, 2, 4, 8)
OTHERS = "*"
"""The key of a `precision` dict that stands for every node that it does not list."""


@dataclasses.dataclass(frozen=True)
class Options:
    precision: Precision | None
    """For the nodes that `chosen` does not list."""
    chosen: Mapping[str, Precision]
    accelerated: bool
    rules: RuleSet
    host: tuple[str, ...]
    tiles: int
    cautious: bool = True
    """Whether those of them that would not survive int8 are spared. `tune` finds that out by trial instead."""

    @classmethod
    def parse(
        cls,
        *,
        precision: str | Mapping[str, str] | None = None,
        target: str | None = None,
        rules: str | None = None,
        host: str | Iterable[str] | None = None,
        tiles: int | None = None,
    ) -> "Options":
        """None is the default of each."""
        chosen = dict(precision) if isinstance(precision, Mapping) else {}
        if precision is not None and not isinstance(precision, Mapping):
            chosen[OTHERS] = precision
        precisions = {name: _one_of("precision", value, PRECISIONS) for name, value in chosen.items()}
        return cls(
            precision=precisions.pop(OTHERS, None),
            chosen=precisions,
            accelerated=target is None or _is_accelerated(target),
            rules=RULE_SETS[_one_of("rules", "marvell" if rules is None else rules, tuple(RULE_SETS))],
            host=_names(() if host is None else host),
            tiles=_one_of("tiles", 8 if tiles is None else tiles, TILES),
        )

    def asked(self, node: Node) -> Precision | None:
        """None stands for the source's precision. Of the source nodes that were fused into one, the first decides."""
        return next((self.chosen[name] for name in node.sources if name in self.chosen), self.precision)

    def is_chosen(self, node: Node) -> bool:
        return any(name in self.chosen for name in node.sources)

    def host_nodes(self, source_ops: Mapping[str, str]) -> set[str]:
        """The source nodes that `host` names, by their name or, in any case, their type."""
        by_type: dict[str, list[str]] = {}
        for name, op in source_ops.items():
            by_type.setdefault(op.casefold(), []).append(name)
        nodes: set[str] = set()
        for name in self.host:
            if name not in source_ops and name.casefold() not in by_type:
                hint = _hint(name, {*source_ops, *source_ops.values()})
                raise Error(f"host names {name!r}, which is neither a node nor an operator type of this model.{hint}")
            nodes.update([name] if name in source_ops else by_type[name.casefold()])
        return nodes

    def check_chosen(self, source_ops: Mapping[str, str]) -> None:
        for name in self.chosen:
            if name not in source_ops:
                raise Error(f"precision names {name!r}, which is no node of this model.{_hint(name, source_ops)}")


_Choice = typing.TypeVar("_Choice")


def _one_of(option: str, value: object, choices: tuple[_Choice, ...]) -> _Choice:
    if not isinstance(value, typing.Hashable) or isinstance(value, bool) or value not in choices:
        raise Error(f"{option} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return choices[choices.index(value)]


def _is_accelerated(target: object) -> bool:
    parts = re.split(r"\s*,\s*", target.strip()) if isinstance(target, str) else None
    if parts not in (["mrvl", "llvm"], ["llvm"]):
        raise Error(f"target must be 'mrvl, llvm' or 'llvm'; got {target!r}.")
    return parts != ["llvm"]


def _names(host: object) -> tuple[str, ...]:
    names = tuple(host) if isinstance(host, Iterable) and not isinstance(host, str) else (host,)
    if not all(isinstance(name, str) for name in names):
        raise Error(f"host must be node names or operator types; got {host!r}.")
    return typing.cast(tuple[str, ...], names)


def _hint(name: object, known: Collection[str]) -> str:
    close = difflib.get_close_matches(str(name), sorted(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
