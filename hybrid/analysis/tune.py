"""Searches for a mix of int8 and fp16 that keeps a model's score, with as much arithmetic in int8 as it can."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from hybrid.analysis import units
from hybrid.analysis.tune_sensitivity import MOST_SAMPLES, sensitivities
from hybrid.analysis.work import multiply_adds, total_multiply_adds
from hybrid.archive.contents import Contents
from hybrid.compiler.assignment import assign
from hybrid.compiler.calibration import calls, visible_inputs
from hybrid.compiler.options import Options
from hybrid.compiler.pipeline import imported, partition
from hybrid.compiler.prepared import Prepared, prepare
from hybrid.graph import Graph, Node, Precision
from hybrid.graph.samples import Samples
from hybrid.runtime.executor import thread_count
from hybrid.runtime.model import Model
from tvm_ext import cpus
from tvm_ext.errors import Error
from tvm_ext.handlers import handlers_kept

MOST_RETURNS = 6
"""How many of the nodes that the search took out of int8 are tried in it again, the costliest first."""
_COST_OF_ANY_NODE = 0.01
"""What taking a node out of int8 costs besides its multiply-adds, as a share of the model's."""

Metric = Callable[[Model], float]


@handlers_kept()
def tune(
    source: Any,
    calibration: Samples,
    metric: Metric,
    max_drop: float,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    cpu: str | None = None,
    threads: int | None = None,
    **compile_options: Any,
) -> Model:
    """A model whose `metric(model)`, where higher is better, is at most `max_drop` below that of the fp32 model.

    The options are those of `compile`; the nodes that a `precision` dict names keep what it gives them. The choices
    are in `model.precision`, which `compile` accepts, and `explain` gives the reason for each.
    """
    if not callable(metric):
        raise Error(f"metric must be a function from a model to its score; got {type(metric).__name__}.")
    if not isinstance(max_drop, int | float | np.number) or not max_drop >= 0:
        raise Error(f"max_drop must be a number that is not negative; got {max_drop!r}.")
    options = dataclasses.replace(Options.parse(**compile_options), precision="int8", cautious=False)
    thread_count(threads)
    graph, kept = imported(source, shapes), list[list[np.ndarray]]()
    prepared = prepare(graph, options, _remembering(graph, calibration, kept), cpus.for_this_machine(cpu))
    search = _Search(prepared, options, metric, cpu, threads)
    exact = search.model(dataclasses.replace(options, precision="fp32", chosen={}))
    search.least_score = search.score(exact) - float(max_drop)
    if math.isnan(search.least_score):
        raise Error("metric gives NaN for the fp32 model.")
    return search.best(kept) or exact


def _remembering(graph: Graph, calibration: Samples, kept: list[list[np.ndarray]]) -> Iterator[tuple[np.ndarray, ...]]:
    """The samples, which can be read only once. A few from all over them are left in `kept`, with the initial state."""
    generator = np.random.default_rng(0)
    for i, arrays in enumerate(calls(graph, calibration)):
        if (place := i if i < MOST_SAMPLES else int(generator.integers(i + 1))) < MOST_SAMPLES:
            kept[place : place + 1] = [list(map(np.array, arrays))]
        yield tuple(arrays[: len(visible_inputs(graph))])


@dataclasses.dataclass
class _Search:
    prepared: Prepared
    options: Options
    metric: Metric
    cpu: str | None
    threads: int | None
    least_score: float = -math.inf

    def best(self, samples: Sequence[list[np.ndarray]]) -> Model | None:
        """Takes out the fewest nodes that will do, those first that hurt most for their arithmetic."""
        if model := self._passing({}):
            return model
        errors = self._ranked(samples)
        ranked = list(errors)

        def without(nodes: Sequence[Node]) -> Model | None:
            return self._passing({node: errors[node] for node in nodes})

        failing, passing = 0, min(1, len(ranked))
        while (model := without(ranked[:passing])) is None:
            if passing == len(ranked):
                return None
            failing, passing = passing, min(2 * passing, len(ranked))
        while passing - failing > 1:
            middle = (failing + passing) // 2
            if smaller := without(ranked[:middle]):
                model, passing = smaller, middle
            else:
                failing = middle
        taken = ranked[:passing]
        # The last one is needed: without it the search failed.
        for node in sorted(filter(multiply_adds, taken[:-1]), key=multiply_adds, reverse=True)[:MOST_RETURNS]:
            rest = [other for other in taken if other is not node]
            if smaller := without(rest):
                model, taken = smaller, rest
        return model

    def _ranked(self, samples: Sequence[list[np.ndarray]]) -> dict[Node, float]:
        """The nodes that are ours to decide, each with the error that it causes."""
        graph, assignment = self.prepared.graph, assign(self.prepared, self.options)
        free = [n for n in graph.nodes if n.sources and n.output.is_float and not self.options.is_chosen(n)]
        nodes = [node for node in free if assignment.precisions.get(node) == "int8"]
        assert assignment.ranges is not None
        errors, total = sensitivities(graph, nodes, assignment.ranges, samples), max(total_multiply_adds(graph), 1)
        nodes.sort(key=lambda node: errors[node] ** 2 / (multiply_adds(node) / total + _COST_OF_ANY_NODE), reverse=True)
        return {node: errors[node] for node in nodes}

    def _passing(self, errors: Mapping[Node, float]) -> Model | None:
        """The model with these nodes out of int8, if it scores well enough."""
        halves: dict[str, Precision] = {node.name: "fp16" for node in errors}
        reasons = {
            node.name: f"tune took it out of int8, where by itself it changes the results by {units.percent(error)}"
            for node, error in errors.items()
        }
        model = self.model(dataclasses.replace(self.options, chosen={**self.options.chosen, **halves}), reasons)
        return model if self.score(model) >= self.least_score else None

    def model(self, options: Options, reasons: Mapping[str, str] | None = None) -> Model:
        network = partition(self.prepared, options)
        placements = tuple(
            msgspec.structs.replace(old, reason="; ".join(filter(None, [old.reason, reasons[old.node]])))
            if reasons and old.node in reasons
            else old
            for old in network.placements
        )
        return Model(
            Contents.of(dataclasses.replace(network, placements=placements)), cpu=self.cpu, threads=self.threads
        )

    def score(self, model: Model) -> float:
        score = self.metric(model)
        try:
            return float(score)
        except (TypeError, ValueError) as error:
            raise Error(f"metric must give one number; got {type(score).__name__}.") from error
