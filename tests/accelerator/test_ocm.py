"""The allocator of on-chip memory."""

import errno
import random

import pytest

from hybrid.accelerator.ocm import Demand, Ocm
from hybrid.archive import layer_binary
from tests.support.marvell_binaries import marvell_binary

FIVE = [(4, 10, 8), (2, 20, 4), (2, 40, 8), (1, 5, 30), (8, 4, 4)]
EXAMPLES = {
    "a hole is reused": (
        "lowest",
        [(8, 10, 8), (8, 20, 16), (8, 20, 4), 0, (8, 6, 4), 1, (8, 20, 4)],
        [(0xFF, 0), (0xFF, 10), None, (0xFF, 0), (0xFF, 6)],
        [0xF000000003FFFFFF] * 8,
    ),
    "lowest fills from the left": (
        "lowest",
        FIVE,
        [(0x0F, 0), (0x03, 10), (0x0C, 10), (0x10, 0), None],
        [*[0xFF0000003FFFFFFF] * 2, *[0xFF03FFFFFFFFFFFF] * 2, 0xFFFFFFFC0000001F, 0, 0, 0],
    ),
    "largest spreads out": (
        "largest",
        FIVE,
        [(0x0F, 0), (0x30, 0), (0xC0, 0), (0x01, 10), None],
        [0xFFFFFFFC00007FFF, *[0xFF000000000003FF] * 3, *[0xF0000000000FFFFF] * 2, *[0xFF0000FFFFFFFFFF] * 2],
    ),
    "unpinned layers share tiles only with each other": (
        "lowest",
        [(4, 0, 64), (4, 4, 4), (4, 0, 64)],
        [(0x0F, 64), (0xF0, 0), (0x0F, 64)],
        [2**64 - 1] * 4 + [0xF00000000000000F] * 4,
    ),
    "an emptied chip is as new": (
        "lowest",
        [(8, 10, 4)] * 3 + [0, 1, 2, (8, 1, 50)],
        [(0xFF, 0), (0xFF, 10), (0xFF, 20), (0xFF, 0)],
        [0xFFFFFFFFFFFFC001] * 8,
    ),
    "a tie goes to the lower group": (
        "largest",
        [(4, 10, 4), (4, 4, 10), (4, 2, 4)],
        [(0x0F, 0), (0xF0, 0), (0x0F, 10)],
        [0xF000000000000FFF] * 4 + [0xFFC000000000000F] * 4,
    ),
    "scratch must be free on every tile": (
        "lowest",
        [(4, 10, 30), (4, 25, 4), (4, 25, 4), 1, (8, 1, 16)],
        [(0x0F, 0), (0xF0, 0), (0xF0, 25), None],
        [0xFFFFFFFC000003FF] * 4 + [0xF003FFFFFE000000] * 4,
    ),
}
"""A step is a layer's tiles, weight pages and scratch pages, or the number of an earlier start to undo."""


def try_reserve(ocm, *demand):
    try:
        return ocm.reserve(Demand(*demand))
    except OSError as error:
        assert error.errno == errno.ENOMEM
        return None


def place(reservation):
    return reservation and (reservation.tilemask, reservation.first_page)


@pytest.mark.parametrize(("mode", "steps", "places", "masks"), EXAMPLES.values(), ids=EXAMPLES)
def test_examples(mode, steps, places, masks):
    ocm, held = Ocm(mode), []
    for step in steps:
        if isinstance(step, int):
            ocm.release(held[step])
        else:
            held.append(try_reserve(ocm, *step))
    assert (list(map(place, held)), [tile.pagemask for tile in ocm.tiles()]) == (places, masks)


def test_more_than_eight_tiles_cannot_start():
    assert try_reserve(Ocm(), 9, 1, 1) is None


def by_search(mode, held, tiles, wb_pages, scratch_pages):
    """The placement, found page by page."""
    candidates = []
    for first in range(0, 9 - tiles, tiles):
        mask = (2**tiles - 1) << first
        sharing = [each for each in held if each.tilemask & mask]
        weights = {each.first_page + page for each in sharing for page in range(each.demand.wb_pages)}
        top = 64 - max([scratch_pages, *(each.demand.scratch_pages for each in sharing)])
        if max(weights, default=-1) < 64 - scratch_pages:
            if not wb_pages:
                return mask, 64
            runs = [(min([top, *(page for page in weights if page >= start)]) - start, start) for start in range(top)]
            candidates += [(-run if mode == "largest" else 0, mask, start) for run, start in runs if run >= wb_pages]
    return min(candidates)[1:] if candidates else None


@pytest.mark.parametrize("mode", ["lowest", "largest"])
def test_random_sequences_match_a_plain_search(mode):
    generator, ocm, held = random.Random(0), Ocm(mode), []
    for _ in range(1000):
        if held and generator.random() < 0.4:
            ocm.release(held.pop(generator.randrange(len(held))))
            continue
        pages = (0, 64) if generator.random() < 0.05 else (generator.randint(1, 30), generator.randint(0, 30))
        demand = generator.choice([1, 2, 4, 8]), *pages
        wanted, reservation = by_search(mode, held, *demand), try_reserve(ocm, *demand)
        assert place(reservation) == wanted
        held += filter(None, [reservation])


def test_a_models_weights_add_up_whatever_their_tiles_and_its_scratch_does_not():
    def layers(*demands):
        return [layer_binary.read(marvell_binary(*demand)).metadata for demand in demands]

    assert Ocm().demands(layers((1, 30, 4), (1, 30, 3))) == [Demand(1, 30, 4), Demand(1, 30, 3)]
    assert Ocm().demands(layers((2, 0, 1))) == [Demand(2, 0, 64)]
    with pytest.raises(OSError, match="65 pages") as caught:
        Ocm().demands(layers((1, 30, 4), (1, 31, 3)))
    assert caught.value.errno == errno.ENOMEM
