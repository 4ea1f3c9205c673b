"""`hybrid.explain`: what went where, and why."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar

import msgspec

from hybrid.analysis import partition_picture, units
from hybrid.analysis.advice import Advice, advise
from hybrid.analysis.grouping import grouped
from hybrid.analysis.report import Report
from hybrid.analysis.sections import Column, Facts, Notes, Picture, Section, Table
from hybrid.analysis.subject import contents_of, is_opaque
from hybrid.analysis.work import multiply_adds, total_multiply_adds
from hybrid.archive.contents import Contents
from hybrid.archive.layer_metadata import MLIP
from hybrid.graph import Node, ops
from hybrid.graph.network import Layer, Network

if TYPE_CHECKING:
    from hybrid.runtime.model import Model

CLOSED_CODE = "the archive holds it as closed code"


@dataclasses.dataclass(frozen=True)
class Row:
    """A source node. Its kind is "mrvl", "llvm" or "folded"."""

    node: str
    op: str
    kind: str
    layer: str | None = None
    reason: str | None = None
    precision: str | None = None
    multiply_adds: int | None = None


@dataclasses.dataclass(frozen=True)
class LayerRow:
    number: int
    name: str
    kind: str
    nodes: int
    operators: str
    multiply_adds: int | None
    """None for compiled code."""


@dataclasses.dataclass(frozen=True)
class Boundary:
    """A tensor that enters or leaves an MRVL layer."""

    layer: str
    direction: str
    tensor: str
    conversion: str | None
    """None if it is only copied."""
    size_bytes: int
    """In the layer's packed buffer."""


@dataclasses.dataclass(frozen=True)
class HostGroup:
    reason: str
    count: int
    operators: str
    nodes: tuple[str, ...]


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation(Report):
    title: ClassVar[str] = "Partition"

    rows: tuple[Row, ...]
    layers: tuple[LayerRow, ...]
    offloaded_share: float | None
    """Of the multiply-adds. None if there are none, or if compiled code hides some."""
    precision_shares: dict[str, float]
    """The share of the known multiply-adds in each precision."""
    boundaries: tuple[Boundary, ...]
    host_groups: tuple[HostGroup, ...]
    advice: tuple[Advice, ...]
    notes: tuple[str, ...]
    network: Network = dataclasses.field(repr=False)

    def to_svg(self) -> str:
        """The picture, as a file of its own."""
        return partition_picture.svg(self.network, self.rows)

    def sections(self) -> Iterator[Section]:
        sides = collections.Counter(row.kind for row in self.rows)
        crossing = units.size(sum(boundary.size_bytes for boundary in self.boundaries))
        conversions = units.plural(sum(bool(boundary.conversion) for boundary in self.boundaries), "conversion")
        facts = {
            "Layers": units.layer_counts(layer.kind for layer in self.layers),
            "Source nodes": f"{sides['mrvl']} offloaded, {sides['llvm']} on the host, {sides['folded']} folded",
            "Multiply-adds offloaded": "n/a" if self.offloaded_share is None else units.percent(self.offloaded_share),
            "Boundaries, per call": f"{crossing}, {conversions}",
        }
        if len(self.precision_shares) > 1:
            shares = (f"{units.percent(share)} {precision}" for precision, share in self.precision_shares.items())
            facts["Multiply-adds by precision"] = ", ".join(shares)
        yield Facts(facts)
        yield Notes("Advice", [each.message for each in self.advice])
        yield Notes("Notes", self.notes)
        yield Picture("Layers in running order: blue on the accelerator, orange on the host", self.to_svg)
        yield Table("Why nodes run on the host", _HOST_COLUMNS, self.host_groups)
        yield Table("Layers", _LAYER_COLUMNS, self.layers)
        yield Table("Boundaries", _BOUNDARY_COLUMNS, self.boundaries)
        yield Table("Nodes", _NODE_COLUMNS, self.rows)


_WORK = Column("Multiply-adds", "multiply_adds", units.count, bar=True)
_LAYER_COLUMNS = (
    Column("#", "number"),
    Column("Layer", "name"),
    Column("Side", "kind"),
    Column("Nodes", "nodes"),
    Column("Operators", "operators"),
    _WORK,
)
_HOST_COLUMNS = (
    Column("Nodes", "count"),
    Column("Operators", "operators"),
    Column("Reason", "reason"),
    Column("Names", "nodes", units.listing),
)
_BOUNDARY_COLUMNS = (
    Column("Layer", "layer"),
    Column("Direction", "direction"),
    Column("Tensor", "tensor"),
    Column("Conversion", "conversion"),
    Column("Size", "size_bytes", units.size, bar=True),
)
_NODE_COLUMNS = (
    Column("Node", "node"),
    Column("Operator", "op"),
    Column("Side", "kind"),
    Column("Layer", "layer"),
    Column("Precision", "precision"),
    _WORK,
    Column("Reason", "reason"),
)


def explain(model: "Model | Contents") -> Explanation:
    """Where each source node runs and why, what crosses the boundaries, and what would merge layers."""
    contents = contents_of(model)
    network = contents.network
    rows = _rows(network)
    layers = _layer_rows(network, rows)
    known = [layer.multiply_adds for layer in layers if layer.multiply_adds is not None]
    offloaded = sum(layer.multiply_adds or 0 for layer in layers if layer.kind == "mrvl")
    return Explanation(
        rows=rows,
        layers=layers,
        offloaded_share=offloaded / sum(known) if any(known) and len(known) == len(layers) else None,
        precision_shares=_precision_shares(network),
        boundaries=tuple(each for layer in network.layers if layer.kind == "mrvl" for each in _boundaries(layer)),
        host_groups=_host_groups(network, rows),
        advice=advise(network),
        notes=tuple(_notes(contents)),
        network=network,
    )


def _nodes(layers: Iterable[Layer]) -> Iterator[Node]:
    return (node for layer in layers for node in layer.graph.nodes)


def _rows(network: Network) -> tuple[Row, ...]:
    work = collections.Counter[str]()
    for node in _nodes(network.layers):
        work[node.name] += multiply_adds(node)
    rows = [Row(**msgspec.structs.asdict(each), multiply_adds=work[each.node] or None) for each in network.placements]
    described = {row.layer for row in rows}
    unknown = [layer for layer in network.layers if is_opaque(layer) and layer.name not in described]
    return (*rows, *(Row(layer.name, "unknown", layer.kind, layer.name, CLOSED_CODE) for layer in unknown))


def _tally(operators: Iterable[str]) -> str:
    return units.listing(units.tally(operators), most=6)


def _layer_rows(network: Network, rows: Sequence[Row]) -> tuple[LayerRow, ...]:
    return tuple(
        LayerRow(
            number=number,
            name=layer.name,
            kind=layer.kind,
            nodes=len(members),
            operators=_tally(partition_picture.operators(layer, members)),
            multiply_adds=None if is_opaque(layer) else total_multiply_adds(layer.graph),
        )
        for number, (layer, members) in enumerate(partition_picture.with_rows(network.layers, rows), 1)
    )


def _precision_shares(network: Network) -> dict[str, float]:
    work = collections.Counter[str]()
    for node in _nodes(network.layers):
        work[node.precision] += multiply_adds(node)
    return {precision: count / work.total() for precision, count in work.most_common() if count}


def _boundaries(layer: Layer) -> Iterator[Boundary]:
    for outer, inner in zip(layer.inputs, layer.graph.inputs, strict=True):
        yield Boundary(layer.name, "in", outer.name, _conversion(outer.dtype, inner.dtype), inner.size_bytes)
    for outer, inner in zip(layer.outputs, layer.graph.outputs, strict=True):
        yield Boundary(layer.name, "out", outer.name, _conversion(inner.dtype, outer.dtype), inner.size_bytes)


def _conversion(before: str, after: str) -> str | None:
    return None if before == after else f"{before} to {after}"


def _host_groups(network: Network, rows: Sequence[Row]) -> tuple[HostGroup, ...]:
    """An offloaded node counts too if part of it runs on the host."""
    in_part = {name for node in _nodes(x for x in network.layers if x.kind == "llvm") for name in node.sources}
    on_host = [row for row in rows if row.reason and (row.kind == "llvm" or row.node in in_part)]
    by_reason = grouped(on_host, lambda row: row.reason or "")
    groups = [
        HostGroup(reason, len(members), _tally(row.op for row in members), tuple(row.node for row in members))
        for reason, members in by_reason.items()
    ]
    return tuple(sorted(groups, key=lambda group: -group.count))


def _notes(contents: Contents) -> Iterator[str]:
    if contents.refusal:
        yield contents.refusal
    if opaque := sum(map(is_opaque, contents.network.layers)):
        yield f"Operators and multiply-adds are unknown in {units.plural(opaque, 'layer')} of compiled code."
    if foreign := [node.op.op_type for node in _nodes(contents.network.layers) if isinstance(node.op, ops.Foreign)]:
        yield f"Multiply-adds are not counted in operators that have no kernel of ours: {_tally(foreign)}."
    vendors = [
        layer.name
        for layer in contents.layers
        if layer.graph and layer.metadata and layer.metadata.architecture == MLIP
    ]
    if vendors:
        yield (
            f"Descriptions and float weights stand in for Marvell's closed code in {units.listing(vendors)}."
            " Results can differ from the hardware's."
        )
