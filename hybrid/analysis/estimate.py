"""`hybrid.estimate`: a modelled lower bound on the real accelerator's time."""

import dataclasses
from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

from hybrid.analysis import units
from hybrid.analysis.report import Report
from hybrid.analysis.sections import Column, Facts, Notes, Section, Table
from hybrid.analysis.subject import contents_of, is_opaque
from hybrid.analysis.work import crossing_bytes, total_multiply_adds
from hybrid.archive.contents import Contents
from hybrid.archive.footprint import TILE_BYTES, fit_together, footprint
from hybrid.archive.layer_binary import Metadata
from hybrid.graph.network import Layer

if TYPE_CHECKING:
    from hybrid.runtime.model import Model

CYCLES_PER_US = 1000
MULTIPLY_ADDS_PER_TILE_CYCLE = 256

ASSUMPTIONS = (
    "These times are modelled, not measured, and were never checked on hardware.",
    f"Each tile does {MULTIPLY_ADDS_PER_TILE_CYCLE} multiply-adds in every cycle at 1 GHz, which is the published fp16"
    f" peak, and has {units.size(TILE_BYTES)} of on-chip memory. Marvell's simulator reports a third of that peak for"
    " ResNet-50.",
    "Only convolutions and matrix products take time. Host layers, conversions and memory traffic take none.",
    "The bytes moved are a layer's inputs and outputs, and its weights unless they are pinned on the chip. A layer that"
    " does not fit moves more.",
)
INT8_ASSUMPTION = "No int8 peak is published. Int8 is counted at the fp16 rate, so the hardware may beat that figure."


@dataclasses.dataclass(frozen=True)
class Row:
    """An MRVL layer. A figure is None if closed code hides it."""

    layer: str
    tiles: int | None = None
    multiply_adds: int | None = None
    modelled_us: float | None = None
    moved_bytes: int | None = None
    weight_bytes: int | None = None
    scratch_bytes: int | None = None
    fits: bool | None = None
    """Whether its weights and scratch fit its tiles, with no other layer there."""
    pinned: bool | None = None
    """Whether its weights stay on the chip between calls."""


@dataclasses.dataclass(frozen=True, repr=False)
class Estimate(Report):
    title: ClassVar[str] = "Accelerator time (modelled)"

    rows: tuple[Row, ...]
    modelled_us: float
    """The sum over the layers whose work is known."""
    assumptions: tuple[str, ...]

    def sections(self) -> Iterator[Section]:
        known = [row for row in self.rows if row.modelled_us is not None]
        facts = {
            "Modelled lower bound": units.duration(self.modelled_us) if known else "n/a",
            "Moved per call": units.size(sum(row.moved_bytes or 0 for row in self.rows)),
            "MRVL layers that fit on the chip": f"{sum(bool(row.fits) for row in self.rows)} of {len(self.rows)}",
        }
        if len(known) < len(self.rows):
            facts["Left out"] = f"{units.plural(len(self.rows) - len(known), 'layer')} of closed code"
        yield Facts(facts)
        yield Table("MRVL layers", _COLUMNS, self.rows)
        yield Notes("Assumptions", self.assumptions)


_COLUMNS = (
    Column("Layer", "layer"),
    Column("Tiles", "tiles"),
    Column("Multiply-adds", "multiply_adds", units.count),
    Column("Modelled", "modelled_us", units.duration, bar=True),
    Column("Moved", "moved_bytes", units.size),
    Column("Weights", "weight_bytes", units.size),
    Column("Scratch", "scratch_bytes", units.size),
    Column("Fits", "fits", units.yes_or_no),
    Column("Pinned", "pinned", units.yes_or_no),
)


def estimate(model: "Model | Contents") -> Estimate:
    """For each MRVL layer: the least time that the hardware's public peak allows, the bytes moved, and its memory."""
    contents = contents_of(model)
    layers = [pair for pair in zip(contents.network.layers, contents.layers, strict=True) if pair[0].kind == "mrvl"]
    rows = tuple(_row(layer, info.metadata) if info.metadata else Row(layer.name) for layer, info in layers)
    has_int8 = any(node.precision == "int8" for layer, _ in layers for node in layer.graph.nodes)
    assumptions = (*ASSUMPTIONS, INT8_ASSUMPTION) if has_int8 else ASSUMPTIONS
    return Estimate(rows, sum(row.modelled_us or 0.0 for row in rows), assumptions)


def _row(layer: Layer, metadata: Metadata) -> Row:
    needs = footprint(layer.graph, metadata.tiles)
    weight_bytes = metadata.wb_size_bytes if is_opaque(layer) else needs.weight_bytes
    stated = Row(
        layer.name,
        metadata.tiles,
        moved_bytes=crossing_bytes(layer.graph) + (0 if metadata.pinned else weight_bytes),
        weight_bytes=weight_bytes,
        pinned=metadata.pinned,
    )
    if is_opaque(layer) or metadata.tiles < 1:
        return stated
    work = total_multiply_adds(layer.graph)
    return dataclasses.replace(
        stated,
        multiply_adds=work,
        modelled_us=work / (metadata.tiles * MULTIPLY_ADDS_PER_TILE_CYCLE * CYCLES_PER_US),
        scratch_bytes=needs.scratch_bytes,
        fits=fit_together([needs]),
    )
