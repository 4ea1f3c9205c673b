"""Runs a float graph on samples, one at a time, and summarizes every tensor."""

from collections.abc import Iterable

import numpy as np

from hybrid.compiler.statistics import Summary
from hybrid.compiler.tracing import Tracer
from hybrid.graph import Graph, Tensor, samples
from tvm_ext.errors import Error


def calibrate(graph: Graph, calibration: samples.Samples) -> dict[Tensor, Summary]:
    """A summary of each float tensor that is no constant. A stateful model takes the samples as one stream."""
    tensors = (*graph.inputs, *(tensor for node in graph.nodes for tensor in node.outputs))
    summaries = {t: Summary(t.shape) for t in tensors if t.is_float}
    carriers = graph.outputs[len(graph.outputs) - len(graph.state) :]
    tracer, count, state = Tracer(graph), 0, [each.initial for each in graph.state]
    for count, given in enumerate(samples.each(calibration, visible_inputs(graph)), 1):
        arrays, carried = [*given, *state], {}
        for tensor, values in tracer.trace(arrays):
            if tensor in summaries:
                summaries[tensor].add(values)
            if tensor in carriers:
                carried[tensor] = values.copy()
        state = [carried[tensor] for tensor in carriers]
        for tensor, values in zip(graph.inputs, arrays, strict=True):
            if tensor.is_float and not summaries[tensor].is_finite and np.isnan(values).any():
                raise Error(f"Calibration sample {count - 1} holds NaN in the input {tensor.name!r}.")
    if not count:
        raise Error("The calibration holds no samples.")
    return summaries


def calls(graph: Graph, given: samples.Samples) -> Iterable[list[np.ndarray]]:
    """The graph's inputs for each sample, its initial state included."""
    for arrays in samples.each(given, visible_inputs(graph)):
        yield [*arrays, *(state.initial for state in graph.state)]


def visible_inputs(graph: Graph) -> tuple[Tensor, ...]:
    """Those that are not state."""
    return graph.inputs[: len(graph.inputs) - len(graph.state)]
