"""The partition as a picture: a card for each layer, between the model's inputs and outputs."""

import collections
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from hybrid.analysis import flow, units
from hybrid.analysis.grouping import grouped
from hybrid.analysis.subject import is_opaque
from hybrid.analysis.work import total_multiply_adds
from hybrid.archive.records import spell
from hybrid.compiler.rules import operator_name
from hybrid.graph import Tensor
from hybrid.graph.network import Layer, Network

if TYPE_CHECKING:
    from hybrid.analysis.explain import Row

MOST_NAMED_NODES = 60
"""In a larger model, cards count their operators and leave the names to the tooltips."""
MOST_LINES, MOST_TOOLTIP_LINES = 8, 24


def svg(network: Network, rows: Sequence["Row"]) -> str:
    named = sum(row.kind != "folded" for row in rows) <= MOST_NAMED_NODES
    origins = dict.fromkeys(network.inputs, 0)

    def reads(tensors: Iterable[Tensor]) -> dict[int, int]:
        sizes = collections.Counter[int]()
        for tensor in dict.fromkeys(tensors):
            if tensor in origins:
                sizes[origins[tensor]] += tensor.size_bytes
        return sizes

    cards = [_ends("Input", [tensor.name for tensor in network.inputs], network.inputs, {})]
    for number, (layer, members) in enumerate(with_rows(network.layers, rows), 1):
        cards.append(_card(number, layer, members, named, reads(layer.inputs)))
        origins.update(dict.fromkeys(layer.outputs, number))
    cards.append(_ends("Output", network.output_names, network.outputs, reads(network.outputs)))
    return flow.svg(cards)


def with_rows(layers: Sequence[Layer], rows: Sequence["Row"]) -> list[tuple[Layer, list["Row"]]]:
    """Compiled code has one row for each layer, and TVM gives several such layers the same name."""
    members = grouped(rows, lambda row: row.layer)
    return [(layer, members[layer.name][: 1 if is_opaque(layer) else None]) for layer in layers]


def operators(layer: Layer, rows: Sequence["Row"]) -> list[str]:
    """Those of the layer's source nodes, then the parts that it does of nodes in other layers, such as a fused ReLU6.

    Nodes that the compiler added are named only if the layer has nothing else.
    """
    own = {row.node for row in rows}
    parts = [node for node in layer.graph.nodes if own.isdisjoint(node.sources) and (node.sources or not own)]
    return [*(row.op for row in rows), *(operator_name(node.op) for node in parts)]


def _ends(heading: str, names: Sequence[str], tensors: Sequence[Tensor], reads: dict[int, int]) -> flow.Card:
    types = [f"{name}: {spell(t)}" for name, t in zip(names, tensors, strict=False)]
    return flow.Card("end", heading, heading.lower(), _fitted(names), _first(types, MOST_TOOLTIP_LINES), reads)


def _card(number: int, layer: Layer, rows: Sequence["Row"], named: bool, reads: dict[int, int]) -> flow.Card:
    if is_opaque(layer):
        lines = [layer.name.removeprefix("tvmgen_default_").removeprefix("fused_")]
    elif named and len(rows) <= MOST_LINES:
        lines = [f"{units.shortened(row.node, max(8, flow.MOST_LETTERS - len(row.op) - 3))} ({row.op})" for row in rows]
        lines += operators(layer, rows)[len(rows) :]
    else:
        lines = units.tally(operators(layer, rows))
    details = [f"{row.node} ({row.op})" + (f": {row.reason}" if row.reason else "") for row in rows]
    work = total_multiply_adds(layer.graph)
    tooltip = [layer.name + (f", {units.count(work)} multiply-adds" if work else ""), *details]
    heading = f"{number} {layer.kind.upper()}"
    return flow.Card(layer.kind, heading, str(number), _fitted(lines), _first(tooltip, MOST_TOOLTIP_LINES), reads)


def _first(lines: Sequence[str], most: int) -> list[str]:
    return list(lines) if len(lines) <= most else [*lines[: most - 1], f"and {len(lines) - most + 1} more"]


def _fitted(lines: Sequence[str]) -> list[str]:
    return [units.shortened(units.visible(line), flow.MOST_LETTERS) for line in _first(lines, MOST_LINES)]
