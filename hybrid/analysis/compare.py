"""Each node's error against the float source, and what causes the large ones."""

import dataclasses
import difflib
import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hybrid.analysis import units
from hybrid.analysis.compare_findings import Evidence, Finding
from hybrid.analysis.compare_pairing import Pairing, real, reencoded
from hybrid.analysis.report import Report
from hybrid.analysis.sections import Column, Facts, Notes, Plot, Section, Table
from hybrid.archive.contents import OpaqueLayer
from hybrid.compiler.calibration import calls, visible_inputs
from hybrid.compiler.pipeline import imported
from hybrid.compiler.statistics import energy
from hybrid.compiler.tracing import Tracer
from hybrid.graph import Graph, Node, Precision, Tensor, interpreter, ops
from hybrid.graph.network import Network
from hybrid.graph.samples import Samples
from hybrid.graph.samples import count as sample_count
from hybrid.runtime.model import Model
from tvm_ext.errors import Error
from tvm_ext.handlers import handlers_kept

OWN_ERROR_SAMPLES = 16
"""A node's own error is rounding, which differs little between samples, so it is measured on the first ones only."""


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
    nodes = _reported(pairing)
    visible = network.outputs[: len(network.outputs) - len(network.state)]
    own = {
        node: _Error() for node in nodes if all(t.data is not None or t in pairing.counterparts for t in node.inputs)
    }
    total = {t: _Error() for t in (*(node.output for node in nodes), *visible) if t in pairing.counterparts}
    runs = sample_count(samples, visible_inputs(pairing.compiled))
    ours, theirs, evidence = Tracer(pairing.compiled, runs), Tracer(pairing.reference, runs), Evidence(pairing)
    count, first = 0, list[np.ndarray]()
    with np.errstate(all="ignore"):
        for count, arrays in enumerate(calls(pairing.compiled, samples), 1):
            first = first or [array.copy() for array in arrays]
            expected = dict(theirs.trace(pairing.reference_inputs(arrays)))
            actual = dict(ours.trace(arrays)) if traceable else _run(model, arrays)
            evidence.add(actual, expected)
            for tensor, error in total.items():
                counterpart = pairing.counterparts[tensor]
                pair = real(actual[tensor], tensor), real(expected[counterpart], counterpart)
                error.add(*(evidence.felt(tensor, values) for values in pair))
            if count <= OWN_ERROR_SAMPLES:
                for node, error in own.items():
                    pair = _alone(node, pairing.counterparts, expected)
                    error.add(*(evidence.felt(node.output, values) for values in pair))
    if not count:
        raise Error("compare needs at least one sample.")
    outputs = (
        OutputError(name, total[tensor].relative, total[tensor].largest)
        for name, tensor in zip(network.output_names, visible, strict=False)
        if tensor in total
    )
    rows = tuple(_rows(network, nodes, own, total))
    return Comparison(count, tuple(outputs), rows, evidence.findings(), tuple(_notes(pairing, count)), pairing, first)


class _Error:
    def __init__(self) -> None:
        self._noise = self._signal = self.largest = 0.0

    def add(self, actual: np.ndarray, expected: np.ndarray) -> None:
        difference = actual - expected
        if not math.isfinite(signal := energy(expected)):
            # The source's own infinities and NaNs are no error of ours.
            finite = np.isfinite(expected)
            difference, signal = np.where(finite, difference, 0), energy(expected[finite])
        self._signal += signal
        self._noise += energy(difference)
        self.largest = float(np.abs([self.largest, difference.max(initial=0), difference.min(initial=0)]).max())

    @property
    def relative(self) -> float:
        return math.sqrt(self._noise / self._signal) if self._signal else math.inf if self._noise else 0.0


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
    return dict(zip(model.network.outputs, results, strict=False))


def _reported(pairing: Pairing) -> list[Node]:
    """One node for each source node that leads one: its last part that computes."""
    chosen: dict[str, Node] = {}
    for node in pairing.compiled.nodes:
        is_trailer = node.name in chosen and isinstance(node.op, ops.Movement | ops.Clip)
        if node.sources and node.output in pairing.counterparts and not is_trailer:
            chosen[node.name] = node
    return list(chosen.values())


def _alone(
    node: Node, counterparts: Mapping[Tensor, Tensor], expected: Mapping[Tensor, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """A node's result from the source's operands, and the source's result."""
    operands = [
        reencoded(expected[counterparts[t]], counterparts[t], t) if t.data is None else t.data for t in node.inputs
    ]
    result = counterparts[node.output]
    return real(interpreter.evaluate(node, operands)[0], node.output), real(expected[result], result)


def _rows(
    network: Network, nodes: list[Node], own: Mapping[Node, _Error], total: Mapping[Tensor, _Error]
) -> Iterator[NodeError]:
    operators = {placement.node: placement.op for placement in network.placements}
    kinds = {node: layer.kind for layer in network.layers for node in layer.graph.nodes}
    for node in nodes:
        op, own_error = operators.get(node.name, type(node.op).__name__), own[node].relative if node in own else None
        yield NodeError(
            node.name, op, kinds[node], node.precision, node.output.name, own_error, total[node.output].relative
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
