"""Draws cards in reading order, wrapped like lines of text, so that lettering keeps its size however many there are."""

import dataclasses
from collections.abc import Mapping, Sequence

from hybrid.analysis import units

WIDTH = 1000
MARGIN, GAP, ROW_GAP = 14, 50, 44
PADDING, LINE_HEIGHT, LETTER_WIDTH = 7, 15, 7
MOST_LETTERS = 30


@dataclasses.dataclass(frozen=True)
class Card:
    kind: str
    heading: str
    reference: str
    """How another card refers to this one."""
    lines: Sequence[str]
    tooltip: Sequence[str]
    reads: Mapping[int, int]
    """The bytes that it takes from earlier cards, by their position."""


@dataclasses.dataclass(frozen=True)
class _Box:
    card: Card
    x: int
    y: int
    footer: str
    """Names the cards that it reads which are too far away for an arrow."""

    @property
    def width(self) -> int:
        return 2 * PADDING + LETTER_WIDTH * max(map(len, [self.card.heading, *self.card.lines, self.footer]))

    @property
    def height(self) -> int:
        return 10 + LINE_HEIGHT * (1 + len(self.card.lines) + bool(self.footer))


@dataclasses.dataclass(frozen=True)
class _Arrow:
    path: str
    head: str
    tooltip: str
    label: str = ""
    label_x: float = 0
    label_y: float = 0


def svg(cards: Sequence[Card]) -> str:
    from hybrid.analysis import markup

    boxes = _placed(cards)
    arrows = [
        _arrow(boxes[source], box, size_bytes, adjacent=source == i - 1)
        for i, box in enumerate(boxes)
        for source, size_bytes in box.card.reads.items()
        if source == i - 1 or boxes[source].y == box.y
    ]
    height = max(box.y + box.height for box in boxes) + 2
    return markup.render(
        "flow.svg", boxes=boxes, arrows=arrows, width=WIDTH, height=height, padding=PADDING, line_height=LINE_HEIGHT
    )


def _placed(cards: Sequence[Card]) -> list[_Box]:
    boxes: list[_Box] = []

    def box_at(card: Card, x: int, y: int) -> _Box:
        far = [cards[i].reference for i in sorted(card.reads) if i != len(boxes) - 1 and boxes[i].y != y]
        return _Box(card, x, y, f"reads {units.listing(far)}" if far else "")

    x, y, bottom = MARGIN, ROW_GAP // 2, 0
    for card in cards:
        box = box_at(card, x, y)
        if x + box.width > WIDTH - MARGIN:
            box = box_at(card, MARGIN, bottom + ROW_GAP)
        boxes.append(box)
        x, y, bottom = box.x + box.width + GAP, box.y, max(bottom, box.y + box.height)
    return boxes


def _arrow(source: _Box, target: _Box, size_bytes: int, *, adjacent: bool) -> _Arrow:
    size = units.size(size_bytes)
    tooltip = f"{source.card.heading} to {target.card.heading}: {size}"
    if not adjacent:
        start, end = source.x + source.width - 12, target.x + 12
        peak = target.y - min(26, 12 + (end - start) / 30)
        curve = f"M{start} {source.y}C{start} {peak:.0f} {end} {peak:.0f} {end} {target.y - 4}"
        return _Arrow(curve, f"M{end} {target.y}l-4 -6h7z", tooltip)
    start, level = source.x + source.width, target.y + LINE_HEIGHT + 4
    head = f"M{target.x} {level}l-6 -3.5v7z"
    if source.y == target.y:
        return _Arrow(f"M{start} {level}H{target.x}", head, tooltip, size, start + GAP / 2, level - 6)
    lane = target.y - ROW_GAP + 14
    path = f"M{start} {source.y + LINE_HEIGHT + 4}h10V{lane}H1V{level}H{target.x}"
    return _Arrow(path, head, tooltip, size, MARGIN + 14, lane + 12)
