"""How much of the accelerator's on-chip memory a layer needs. Weights and scratch spread evenly over its tiles."""

import dataclasses
from collections.abc import Sequence

from hybrid.graph import Graph, Tensor
from tvm_ext.sizes import ceil_div

TILE_COUNT = 8
TILE_BYTES = 1 << 20
LARGEST_PAGE_BYTES = 16384


@dataclasses.dataclass(frozen=True)
class Footprint:
    weight_bytes: int
    scratch_bytes: int
    """The most that the layer's tensors occupy at one time."""
    tiles: int

    @property
    def tile_weight_bytes(self) -> int:
        """At least 1, because the metadata cannot state an empty range."""
        return max(1, ceil_div(self.weight_bytes, self.tiles))

    @property
    def tile_scratch_bytes(self) -> int:
        """At most the tile: what does not fit stays in main memory."""
        return min(TILE_BYTES, ceil_div(self.scratch_bytes, self.tiles))


def footprint(graph: Graph, tiles: int) -> Footprint:
    """The needs of a layer's program, with its nodes run in order."""
    live = set(graph.outputs)
    weights: set[Tensor] = set()
    peak = size = sum(tensor.size_bytes for tensor in live)
    for node in reversed(graph.nodes):
        weights.update(tensor for tensor in node.inputs if tensor.data is not None)
        touched = {tensor for tensor in (*node.inputs, *node.outputs) if tensor.data is None}
        size += sum(tensor.size_bytes for tensor in touched - live)
        peak = max(peak, size)
        live |= touched
        live.difference_update(node.outputs)
        size -= sum(tensor.size_bytes for tensor in node.outputs)
    return Footprint(sum(tensor.size_bytes for tensor in weights), peak, tiles)


def fit_together(footprints: Sequence[Footprint]) -> bool:
    """Whether a model's layers can all keep their weights on the chip, whatever the page size."""
    weight_pages = sum(ceil_div(each.tile_weight_bytes, LARGEST_PAGE_BYTES) for each in footprints)
    scratch_pages = max((ceil_div(each.tile_scratch_bytes, LARGEST_PAGE_BYTES) for each in footprints), default=0)
    return weight_pages + scratch_pages <= TILE_BYTES // LARGEST_PAGE_BYTES
