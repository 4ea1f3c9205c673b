"""Each node's error against the float source, and what causes the large ones."""

import dataclasses
import difflib
import math
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hybrid.analysis import units
from hybrid.analysis.compare_errors import OWN_ERROR_SAMPLES, Meter
from hybrid.analysis.compare_findings import Finding
from hybrid.analysis.compare_pairing import Pairing, real
from hybrid.analysis.report import Report
from hybrid.analysis.sections import Column, Facts, Notes, Plot, Section, Table
from hybrid.archive.contents import OpaqueLayer
from hybrid.compiler.calibration import calls, visible_inputs
from hybrid.compiler.pipeline import imported
from hybrid.compiler.tracing import Tracer
from hybrid.graph import Graph, Precision, Tensor, interpreter
from hybrid.graph.network import Network
from hybrid.graph.samples import Samples
from hybrid.graph.samples import count as sample_count
from hybrid.runtime.model import Model
from tvm_ext.errors import Error
from tvm_ext.handlers import handlers_kept


@dataclasses.dataclass(frozen=True)
class NodeError:
    """Errors are root mean squares, relative to that of the source's values."""

    node: str
    op: str
    kind: str
    precision: Precision
    tensor: str
    own_error: float | None
    """When the node is given the source's exact operands."""
    accumulated_error: float
    """When the whole model runs."""


@dataclasses.dataclass(frozen=True)
class OutputError:
    output: str
    error: float
    largest_difference: float


class Values(NamedTuple):
    """A tensor in the source's layout. Quantized values are given as the floats that they stand for."""

    actual: np.ndarray | None
    """None if the compiled model fused it away."""
    expected: np.ndarray


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison(Report):
    title: ClassVar[str] = "Error against the source"

    samples: int
    outputs: tuple[OutputError, ...]
    rows: tuple[NodeError, ...]
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    _pairing: Pairing = dataclasses.field(repr=False)
    _first_sample: list[np.ndarray] = dataclasses.field(repr=False)

    def tensor(self, name: str, sample: Any = None) -> Values:
        """The values of a source tensor, or of a source node's result, for one sample; by default the first."""
        pairing = self._pairing
        arrays = self._first_sample if sample is None else next(iter(calls(pairing.compiled, [sample])))
        wanted = _named(pairing.source, name)
        expected = _value(pairing.source, wanted, pairing.reference_inputs(arrays))
        for ours in (*pairing.compiled.inputs, *(t for node in pairing.compiled.nodes for t in node.outputs)):
            axes = ours.source_axes or range(len(ours.shape))
            if ours.name == wanted.name and tuple(ours.shape[axis] for axis in axes) == wanted.shape:
                return Values(_value(pairing.compiled, ours, arrays).transpose(axes), expected)
        return Values(None, expected)

    def sections(self) -> Iterator[Section]:
        worst = max(
            (output.error for output in self.outputs), key=lambda e: math.inf if math.isnan(e) else e, default=0
        )
        yield Facts({"Samples": str(self.samples), "Output error": _share(worst), "Findings": str(len(self.findings))})
        yield Notes("Findings", [f"{f.kind.replace('_', ' ').capitalize()}: {f.message}" for f in self.findings])
        if self.rows:
            own, total = [row.own_error for row in self.rows], [row.accumulated_error for row in self.rows]
            labels = [row.node for row in self.rows]
            yield Plot("Relative error, node by node", labels, {"own": own, "accumulated": total})
        differences = Column("Largest difference", "largest_difference", "{:.3g}".format)
        yield Table(
            "Outputs", [Column("Output", "output"), Column("Error", "error", _share), differences], self.outputs
        )
        names = [
            Column("Node", "node"),
            Column("Operator", "op"),
            Column("Side", "kind"),
            Column("Precision", "precision"),
        ]
        errors = [
            Column("Own", "own_error", _share, bar=True),
            Column("Accumulated", "accumulated_error", _share, bar=True),
        ]
        yield Table("Nodes", [*names, *errors], self.rows)
        yield Notes("Notes", self.notes)


@handlers_kept()
def compare(model: Model, samples: Samples, reference: Any = None) -> Comparison:
    """Runs the model and its float source on each sample. `reference` is that source, needed only after `load`.

    Registered callbacks play no part, and a stateful model starts each sample from its initial state.
    """
    if not isinstance(model, Model):
        raise Error(f"compare takes a Model, got {type(model).__name__}.")
    network = model.network
    traceable = not any(isinstance(layer, OpaqueLayer) for layer in network.layers)
    pairing = Pairing.of(network, _source(model, reference), traceable=traceable)
    runs = sample_count(samples, visible_inputs(pairing.compiled))
    ours, theirs = Tracer(pairing.compiled, runs), Tracer(pairing.reference, runs)
    meter, first = Meter(pairing), list[np.ndarray]()
    with np.errstate(all="ignore"):
        for arrays in calls(pairing.compiled, samples):
            first = first or [array.copy() for array in arrays]
            actual = dict(ours.trace(arrays)) if traceable else _run(model, arrays)
            meter.add(actual, dict(theirs.trace(pairing.reference_inputs(arrays))))
    if not meter.samples:
        raise Error("compare needs at least one sample.")
    outputs = tuple(
        OutputError(output.name, deviation.relative, deviation.largest)
        for output, tensor in zip(model.outputs, network.outputs, strict=False)
        if (deviation := meter.accumulated.get(tensor))
    )
    rows, notes = tuple(_rows(network, meter)), tuple(_notes(pairing, meter.samples))
    return Comparison(meter.samples, outputs, rows, meter.evidence.findings(), notes, pairing, first)


def _source(model: Model, reference: Any) -> Graph:
    if reference is None:
        if model.network.source is None:
            raise Error("An archive does not hold its float source: pass that file as reference.")
        return model.network.source
    if isinstance(reference, Model):
        return _source(reference, None)
    try:
        return imported(reference, {tensor.name: tensor.shape for tensor in model.inputs})
    except Error:
        # Another file may call its inputs otherwise.
        return imported(reference, None)


def _run(model: Model, arrays: list[np.ndarray]) -> dict[Tensor, np.ndarray]:
    results = model.run({tensor.name: array for tensor, array in zip(model.inputs, arrays, strict=False)})
    return dict([*zip(model.network.inputs, arrays, strict=True), *zip(model.network.outputs, results, strict=False)])


def _rows(network: Network, meter: Meter) -> Iterator[NodeError]:
    operators = {placement.node: placement.op for placement in network.placements}
    kinds = {node: layer.kind for layer in network.layers for node in layer.graph.nodes}
    for node in meter.nodes:
        yield NodeError(
            node=node.name,
            op=operators.get(node.name, type(node.op).__name__),
            kind=kinds[node],
            precision=node.precision,
            tensor=node.output.name,
            own_error=meter.own[node].relative if node in meter.own else None,
            accumulated_error=meter.accumulated[node.output].relative,
        )


def _notes(pairing: Pairing, count: int) -> Iterator[str]:
    yield "An error is the root mean square of the differences, as a share of that of the source's values."
    if not pairing.compiled.nodes:
        yield "Some layers are ready code, so only the outputs can be compared."
        return
    first = f", on the first {units.plural(OWN_ERROR_SAMPLES, 'sample')}" if count > OWN_ERROR_SAMPLES else ""
    yield f"A node's own error is what it makes of the source's exact operands{first}."
    if any(node.output.quantization for node in pairing.reference.nodes):
        yield "The source is itself quantized. To see what that cost, pass the float model as reference."


def _share(error: float) -> str:
    return f"{100 * error:.3g}%" if math.isfinite(error) else "not finite"


def _named(graph: Graph, name: str) -> Tensor:
    tensors = {source: node.output for node in graph.nodes for source in node.sources}
    tensors |= {t.name: t for t in (*(t for node in graph.nodes for t in (*node.inputs, *node.outputs)), *graph.inputs)}
    tensors |= dict(zip(graph.output_names, graph.outputs, strict=False))
    if name not in tensors:
        close = "".join(f" Did you mean {hit!r}?" for hit in difflib.get_close_matches(str(name), tensors, n=1))
        raise Error(f"The source has no tensor or node {name!r}.{close}")
    return tensors[name]


def _value(graph: Graph, wanted: Tensor, arrays: list[np.ndarray]) -> np.ndarray:
    values = wanted.data
    if values is None:
        values = next(array for tensor, array in interpreter.trace(graph, arrays) if tensor is wanted)
    return np.array(real(values, wanted) if wanted.quantization or wanted.is_float else values)
