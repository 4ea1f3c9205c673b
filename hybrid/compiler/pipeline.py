"""The compiler's stages, in order."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hybrid.compiler.assignment import assign
from hybrid.compiler.layers import build_layers, placements
from hybrid.compiler.options import Options
from hybrid.compiler.prepared import Prepared, prepare
from hybrid.graph import Graph
from hybrid.graph.network import Network
from hybrid.graph.samples import Samples
from tvm_ext import cpus


def compile_network(
    source: Any,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    precision: str | Mapping[str, str] | None = None,
    calibration: Samples | None = None,
    target: str | None = None,
    rules: str | None = None,
    host: str | Iterable[str] | None = None,
    tiles: int | None = None,
    cpu: str | cpus.Cpu | None = None,
) -> Network:
    """The layers of a model, which may also be a `Graph`. The options are `hybrid.compile`'s; None is the default."""
    options = Options.parse(precision=precision, target=target, rules=rules, host=host, tiles=tiles)
    machine = cpu if isinstance(cpu, cpus.Cpu) else cpus.for_this_machine(cpu)
    return partition(prepare(imported(source, shapes), options, calibration, machine), options)


def imported(source: Any, shapes: Mapping[str, Sequence[int]] | None) -> Graph:
    if isinstance(source, Graph):
        return source
    from hybrid.importers import import_model

    return import_model(source, shapes)


def partition(prepared: Prepared, options: Options) -> Network:
    assignment = assign(prepared, options)
    layers, graph = build_layers(assignment), prepared.graph
    return Network(
        inputs=graph.inputs,
        outputs=graph.outputs,
        output_names=graph.output_names or tuple(tensor.name for tensor in prepared.source.outputs),
        layers=tuple(layers),
        placements=tuple(placements(assignment, layers)),
        state=graph.state,
        tiles=options.tiles,
        rules=options.rules.name,
        source=prepared.source,
    )
