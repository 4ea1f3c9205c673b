"""A model made ready for partitioning. This is the slow half of compiling, and no choice of precision changes it."""

import dataclasses
from collections.abc import Collection, Mapping

import msgspec

from hybrid.compiler.calibration import calibrate
from hybrid.compiler.int8 import Ranges
from hybrid.compiler.options import Options
from hybrid.graph import Graph, Node, Tensor, ops, validation
from hybrid.graph.samples import Samples
from tvm_ext.cpus import Cpu


@dataclasses.dataclass(frozen=True)
class Prepared:
    source: Graph
    """As it was imported."""
    graph: Graph
    pinned: Collection[str]
    """The source nodes that the user keeps on the host."""
    clips: Mapping[str, str]
    """For each of the source's clip nodes, the name of its operand."""
    peaks: Mapping[Tensor, float] = dataclasses.field(default_factory=dict)
    """The largest magnitudes that calibration saw."""
    ranges: Ranges | None = None


def prepare(source: Graph, options: Options, calibration: Samples | None, cpu: Cpu) -> Prepared:
    from hybrid.compiler.simplify import simplify

    pinned = options.host_nodes(source.source_ops)
    options.check_chosen(source.source_ops)
    validation.check(source)
    graph = simplify(source)
    validation.check(graph)
    if any(isinstance(node.op, ops.Foreign) for node in graph.nodes):
        from hybrid.compiler.foreign_check import check_foreign_nodes

        graph = check_foreign_nodes(graph, cpu)
    clips = clip_operands(source)
    nodes: list[Node] = []
    for node in graph.nodes:
        is_pinned_clip = any(name in pinned and name in clips for name in node.sources[1:])
        nodes += unfused(node, clips) if is_pinned_clip else [node]
    graph = _with_computed_outputs(dataclasses.replace(graph, nodes=tuple(nodes)))
    if calibration is None:
        return Prepared(source, graph, pinned, clips)
    summaries = calibrate(graph, calibration)
    peaks = {tensor: summary.peak for tensor, summary in summaries.items()}
    return Prepared(source, graph, pinned, clips, peaks, Ranges(graph, summaries))


def clip_operands(source: Graph) -> dict[str, str]:
    return {node.name: node.inputs[0].name for node in source.nodes if isinstance(node.op, ops.Clip)}


def unfused(node: Node, clips: Mapping[str, str]) -> list[Node]:
    """A node without the clip that is fused into it, then that clip. Just the node, if it has none."""
    op = node.op
    if not isinstance(op, ops.Clipping) or isinstance(op, ops.Clip) or (op.low, op.high) == (None, None):
        return [node]
    own = tuple(name for name in node.sources[1:] if name in clips)
    unclipped = dataclasses.replace(node.output, name=clips[own[0]] if own else f"{node.output.name} before its clip")
    others = tuple(name for name in node.sources if name not in own)
    return [
        Node(msgspec.structs.replace(op, low=None, high=None), node.inputs, (unclipped,), others),
        Node(ops.Clip(low=op.low, high=op.high), (unclipped,), node.outputs, own or others[:1]),
    ]


def _with_computed_outputs(graph: Graph) -> Graph:
    """The executor has no constants, so a node copies out each one that is an output."""
    copies = {t: dataclasses.replace(t, data=None) for t in graph.outputs if t.data is not None}
    return dataclasses.replace(
        graph,
        nodes=(*graph.nodes, *(Node(ops.Reshape(), (tensor,), (copy,)) for tensor, copy in copies.items())),
        outputs=tuple(copies.get(tensor, tensor) for tensor in graph.outputs),
    )
