"""Gives every node a side and a precision. Each depends on the other: in int8, a clip costs no host layer."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

from hybrid.compiler import int8, int8_hazards
from hybrid.compiler.half_range import beyond_half
from hybrid.compiler.links import Links, is_layout_change
from hybrid.compiler.options import Options
from hybrid.compiler.placement import Placer, Split
from hybrid.compiler.prepared import Prepared
from hybrid.compiler.rules import HEAVY
from hybrid.graph import Node, Precision, ops
from tvm_ext.errors import Error

_WIDTHS: Sequence[Precision] = ("int8", "fp16", "fp32")
_LONE = "int8 pays only next to a convolution or a matrix product in int8"
_NOT_CALIBRATED = "int8 needs calibration samples"


@dataclasses.dataclass(frozen=True)
class Assignment:
    split: Split
    precisions: Mapping[Node, Precision]
    notes: Mapping[Node, str]
    """Why a node did not get the precision that was asked for."""
    ranges: int8.Ranges | None


def assign(prepared: Prepared, options: Options) -> Assignment:
    quantized, notes = _int8_candidates(prepared, options)
    is_exact = all(options.asked(node) == "fp32" for node in prepared.graph.nodes if node.sources)
    unsafe = {} if is_exact or not options.accelerated else beyond_half(prepared.graph, prepared.peaks)
    placer = Placer(prepared, options, unsafe)
    quantized -= {node for node in unsafe if not options.is_chosen(node)}
    split = placer.split(quantized)
    while lone := {node for node in _lone(split, quantized) if not options.is_chosen(node)}:
        quantized -= lone
        notes |= dict.fromkeys(lone, _LONE)
        if any(isinstance(node.op, ops.Clipping) for node in lone):
            split = placer.split(quantized)

    precisions: dict[Node, Precision] = {}
    for node in split.graph.nodes:
        if node.output.quantization or node in quantized:
            precisions[node] = "int8"
        else:
            is_half = node not in split.reasons and options.asked(node) != "fp32"
            precisions[node] = "fp16" if is_half else "fp32"
        if node.output.quantization and options.asked(node) not in (None, "int8"):
            notes[node] = "the source has it quantized"
    _follow_neighbours(split, precisions)
    calibrated = {node for node, precision in precisions.items() if precision == "int8" and node.output.is_float}
    return Assignment(split, precisions, notes, prepared.ranges and prepared.ranges.for_nodes(calibrated))


def _int8_candidates(prepared: Prepared, options: Options) -> tuple[set[Node], dict[Node, str]]:
    """The float nodes that are to be int8 if they can, and the reason for each that cannot."""
    graph, ranges = prepared.graph, prepared.ranges
    asked = [node for node in graph.nodes if node.output.is_float and options.asked(node) == "int8"]
    if not asked:
        return set(), {}
    if ranges is None:
        is_float_model = not any(node.output.quantization for node in graph.nodes)
        if is_float_model or any(options.is_chosen(node) and isinstance(node.op, HEAVY) for node in asked):
            raise Error("precision 'int8' on a float model needs samples: pass them as calibration.")
        return set(), dict.fromkeys(asked, _NOT_CALIBRATED)
    losses = int8_hazards.losses(graph, ranges) if options.cautious else {}
    notes = {}
    for node in asked:
        if note := int8_hazards.obstacle(node, ranges) or (not options.is_chosen(node) and losses.get(node)):
            notes[node] = note
    return set(asked) - notes.keys(), notes


def _lone(split: Split, quantized: Collection[Node]) -> set[Node]:
    """The int8 nodes that no path of int8 nodes on their side joins to a heavy one."""
    links = Links(split.graph)
    pending = [node for node in quantized if isinstance(node.op, HEAVY)]
    lone = set(quantized) - set(pending)
    visited = set()
    while pending:
        node = pending.pop()
        on_host = node in split.reasons
        for tensor in (*node.inputs, node.output):
            if tensor.data is None and (tensor, on_host) not in visited:
                visited.add((tensor, on_host))
                for other in (links.producers.get(tensor), *links.readers(tensor)):
                    if other in lone and (other in split.reasons) == on_host:
                        lone.remove(other)
                        pending.append(other)
    return lone


def _follow_neighbours(split: Split, precisions: dict[Node, Precision]) -> None:
    """No option can name our changes of layout. Each takes its operand's precision, or else its widest reader's."""
    links = Links(split.graph)
    region = {node: number for number, nodes in split.regions.items() for node in nodes}
    followers = [node for node in split.graph.nodes if is_layout_change(node) and int8.has_form(node)]

    def take(node: Node, neighbours: Sequence[Node | None]) -> None:
        near = [other for other in neighbours if other and region.get(other) == region.get(node)]
        if found := [precisions[other] if other.output.is_float else "fp32" for other in near]:
            precisions[node] = max(found, key=_WIDTHS.index)

    for node in reversed(followers):
        take(node, links.readers(node.output))
    for node in followers:
        take(node, [links.producers.get(node.inputs[0])])
