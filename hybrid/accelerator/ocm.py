"""The allocator of the accelerator's on-chip memory (OCM).

A layer's weights take private pages, the same ones on each of its tiles. Scratch is the top of a tile, shared by all
the layers there. Everything is derived from the live reservations, so no counter can go stale.
"""

import dataclasses
import errno
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from hybrid.archive.driver_error import DriverError
from hybrid.archive.footprint import LARGEST_PAGE_BYTES, TILE_BYTES, TILE_COUNT
from hybrid.archive.layer_binary import Metadata
from tvm_ext.sizes import ceil_div

Mode = Literal["lowest", "largest"]


@dataclasses.dataclass(frozen=True)
class Demand:
    """What a layer needs: a number of tiles, and pages on each."""

    tiles: int
    wb_pages: int
    scratch_pages: int


@dataclasses.dataclass(frozen=True, eq=False)
class Reservation:
    demand: Demand
    first_tile: int
    first_page: int

    @property
    def tilemask(self) -> int:
        return _bits(self.first_tile, self.demand.tiles)


@dataclasses.dataclass(frozen=True)
class Tile:
    """The state of one tile. In a mask, bit p is page p."""

    wb_mask: int
    scratch_mask: int

    @property
    def pagemask(self) -> int:
        return self.wb_mask | self.scratch_mask

    @property
    def wb_pages(self) -> int:
        return self.wb_mask.bit_count()

    @property
    def scratch_pages(self) -> int:
        return self.scratch_mask.bit_count()

    @property
    def last_wb_page(self) -> int:
        return self.wb_mask.bit_length() - 1


class Ocm:
    def __init__(self, mode: Mode = "lowest", page_bytes: int = LARGEST_PAGE_BYTES) -> None:
        self.mode = mode
        self.page_bytes = page_bytes
        self.tile_pages = TILE_BYTES // page_bytes
        self._reservations: set[Reservation] = set()

    def demands(self, layers: Sequence[Metadata]) -> list[Demand]:
        """What a model's layers need. Refuses a model that could not start even on an empty chip."""
        wb = [ceil_div(layer.tile_weight_bytes, self.page_bytes) if layer.pinned else 0 for layer in layers]
        scratch = [ceil_div(layer.tile_scratch_bytes, self.page_bytes) for layer in layers]
        found = [
            Demand(layer.tiles, w, s if layer.pinned else max(s, self.tile_pages))
            for layer, w, s in zip(layers, wb, scratch, strict=True)
        ]
        needed = sum(wb) + max((demand.scratch_pages for demand in found), default=0)
        if needed > self.tile_pages:
            message = f"The model needs {needed} pages of on-chip memory, and a tile has {self.tile_pages}."
            raise DriverError(errno.ENOMEM, message)
        return found

    def tiles(self) -> list[Tile]:
        wb, scratch = [0] * TILE_COUNT, [0] * TILE_COUNT
        for held in self._reservations:
            demand = held.demand
            for tile in range(held.first_tile, held.first_tile + demand.tiles):
                wb[tile] |= _bits(held.first_page, demand.wb_pages)
                scratch[tile] |= _bits(self.tile_pages - demand.scratch_pages, demand.scratch_pages)
        return list(map(Tile, wb, scratch))

    def reserve(self, demand: Demand) -> Reservation:
        """Place a layer. Nothing is moved or evicted to make room."""
        places = list(self._places(demand))
        if not places:
            message = (
                f"On-chip memory has no room for {demand.wb_pages} weight pages and {demand.scratch_pages} scratch "
                f"pages on {demand.tiles} tiles."
            )
            raise DriverError(errno.ENOMEM, message)
        first_tile, run = max(places, key=lambda place: len(place[1])) if self.mode == "largest" else places[0]
        reservation = Reservation(demand, first_tile, run.start)
        self._reservations.add(reservation)
        return reservation

    def release(self, reservation: Reservation) -> None:
        self._reservations.remove(reservation)

    def _places(self, demand: Demand) -> Iterator[tuple[int, range]]:
        """Each group's first tile with each run of free pages there that is long enough, lowest first."""
        limit = self.tile_pages - demand.scratch_pages
        if demand.tiles < 1 or limit < 0:
            return
        tiles = self.tiles()
        for first in range(0, TILE_COUNT - demand.tiles + 1, demand.tiles):
            group = tiles[first : first + demand.tiles]
            if any(tile.last_wb_page >= limit for tile in group):
                continue
            if not demand.wb_pages:
                yield first, range(self.tile_pages, self.tile_pages)
                continue
            used = 0
            for tile in group:
                used |= tile.pagemask
            for run in re.finditer("0+", f"{used:0{self.tile_pages}b}"[::-1][:limit]):
                if len(run[0]) >= demand.wb_pages:
                    yield first, range(*run.span())


def _bits(first: int, count: int) -> int:
    return (1 << count) - 1 << first
