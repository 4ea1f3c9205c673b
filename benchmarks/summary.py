"""Results as Markdown tables."""

import statistics
from collections.abc import Iterable, Sequence

from benchmarks.catalog import GROUPS
from benchmarks.contest import Result
from benchmarks.peers import PEERS


def markdown(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column is text, and the others are numbers."""
    lines = [headings, ["---"] + ["--:"] * (len(headings) - 1), *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "| " + " | ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) + " |" for line in lines
    )


def speedup(result: Result) -> float | None:
    """How many times faster our first variant is than the fastest peer."""
    return min(result.peers_us.values()) / next(iter(result.ours_us.values())) if result.peers_us else None


def ratio_table(results: Sequence[Result]) -> str:
    variants = list(results[0].ours_us)
    peers = [peer for peer in PEERS if any(peer in result.peers_us for result in results)]
    blanks = [""] * (len(variants) + len(peers))
    rows = []
    for group in GROUPS:
        members = [result for result in results if result.group == group]
        if members:
            ratios = [ratio for ratio in map(speedup, members) if ratio]
            mean = f"**{statistics.geometric_mean(ratios):.2f}x**" if ratios else ""
            rows.append([f"**{group}** (geometric mean)", *blanks, mean, ""])
        for result in members:
            times = [*result.ours_us.values(), *map(result.peers_us.get, peers)]
            ratio = f"{speedup(result):.2f}x" if result.peers_us else ""
            rows.append([result.name, *map(_microseconds, times), ratio, f"{result.error:.1g}"])
    return markdown(["Model", *variants, *peers, "Speed-up", "Error"], rows)


def variant_table(results: Sequence[Result]) -> str:
    """The time of each further variant, as a multiple of the first one's."""
    first, *others = results[0].ours_us
    rows = []
    for variant in others:
        ratios = {result.name: result.ours_us[variant] / result.ours_us[first] for result in results}
        worst = max(ratios, key=ratios.__getitem__)
        rows.append([variant, f"{statistics.geometric_mean(ratios.values()):.2f}x", f"{ratios[worst]:.2f}x ({worst})"])
    return markdown([f"Time relative to {first}", "Geometric mean", "Worst"], rows)


def _microseconds(time_us: float | None) -> str:
    return "" if time_us is None else f"{time_us:,.0f}" if time_us >= 1000 else f"{time_us:.1f}"
