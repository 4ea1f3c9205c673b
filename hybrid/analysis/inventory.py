"""What an archive holds, as a report: what `hybrid inspect` prints."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import ClassVar

from hybrid.analysis import units
from hybrid.analysis.report import Report
from hybrid.analysis.sections import Column, Facts, Notes, Section, Table
from hybrid.archive.contents import Contents
from hybrid.archive.layer_binary import Metadata
from hybrid.archive.records import TensorInfo, spell


@dataclasses.dataclass(frozen=True)
class LayerRow:
    name: str
    kind: str
    nodes: tuple[str, ...]
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    metadata: Metadata | None


@dataclasses.dataclass(frozen=True, repr=False)
class Inventory(Report):
    title: ClassVar[str] = "Archive"

    machine: str | None
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    layers: tuple[LayerRow, ...]
    member_sizes: dict[str, int]
    refusal: str | None
    """Why it cannot run anywhere."""

    @classmethod
    def of(cls, contents: Contents) -> "Inventory":
        layers = tuple(LayerRow(x.name, x.kind, x.nodes, x.inputs, x.outputs, x.metadata) for x in contents.layers)
        sizes = dict(contents.member_sizes)
        return cls(contents.machine, contents.inputs, contents.outputs, layers, sizes, contents.refusal)

    def sections(self) -> Iterator[Section]:
        sizes = {name: units.size(size_bytes) for name, size_bytes in self.member_sizes.items()}
        yield Facts(
            {
                "Built for": self.machine or "n/a",
                "Layers": units.layer_counts(layer.kind for layer in self.layers),
                **sizes,
            }
        )
        yield Notes("It cannot run", [self.refusal] if self.refusal else [])
        yield Table("Inputs", _TENSOR_COLUMNS, self.inputs)
        yield Table("Outputs", _TENSOR_COLUMNS, self.outputs)
        yield Table("Layers", _LAYER_COLUMNS, self.layers)
        yield Table("MRVL layer binaries", _BINARY_COLUMNS, [layer.metadata for layer in self.layers if layer.metadata])


def _types(tensors: Sequence[TensorInfo]) -> str:
    def spelled(tensor: TensorInfo) -> str:
        packed = f" as {tensor.qtype}" if tensor.qtype not in (None, tensor.dtype) else ""
        return spell(tensor) + packed

    return units.listing([spelled(tensor) for tensor in tensors])


_TENSOR_COLUMNS = (
    Column("Name", "name"),
    Column("Type", "dtype"),
    Column("Shape", "shape", lambda shape: str(list(shape))),
    Column("Scale", "scale", "{:.6g}".format),
    Column("Zero point", "zero_point"),
)
_LAYER_COLUMNS = (
    Column("Layer", "name"),
    Column("Side", "kind"),
    Column("Nodes", "nodes", lambda nodes: units.listing(nodes, most=5)),
    Column("Inputs", "inputs", _types),
    Column("Outputs", "outputs", _types),
)
_BINARY_COLUMNS = (
    Column("Name", "name"),
    Column("Arch.", "architecture"),
    Column("Metadata", "metadata_version"),
    Column("Batch", "batch_size"),
    Column("Tiles", "tiles"),
    Column("Weights", "wb_size_bytes", units.size),
    Column("Pinned", "pinned", units.yes_or_no),
    Column("Tile scratch", "tile_scratch_bytes", units.size),
)
