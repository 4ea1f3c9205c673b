"""Runs a graph many times and shows every tensor: with NumPy at first, and with generated code once that pays."""

import dataclasses
import math
import os
from collections.abc import Iterable, Sequence

import numpy as np

from hybrid.graph import Graph, Node, Tensor, interpreter, ops
from hybrid.graph.serialization import encode
from hybrid.lowering.programs import Program, load_programs
from tvm_ext import cpus

_MOST_BYTES = 1 << 30
"""Generated code holds all tensors at once."""

# Rough costs in seconds. They are not measured here, because the same samples must always give the same model.
_TO_COMPILE, _TO_COMPILE_A_NODE = 1.5, 0.015
_TO_INTERPRET_A_NODE, _TO_INTERPRET_A_VALUE, _TO_INTERPRET_A_FOREIGN_VALUE = 5e-5, 7e-9, 1e-7
_QUANTIZED_FACTOR = 4


class Tracer:
    def __init__(self, graph: Graph, runs: int | None = None) -> None:
        """If the number of `runs` is not given, it interprets until that has cost as much as compiling would."""
        self._graph = dataclasses.replace(graph, outputs=tuple(t for node in graph.nodes for t in node.outputs))
        self._program: Program | None = None
        saved = sum(map(_seconds_to_interpret, graph.nodes))
        self._runs_to_interpret = math.inf
        if saved and sum(tensor.size_bytes for tensor in self._graph.outputs) <= _MOST_BYTES:
            break_even = (_TO_COMPILE + _TO_COMPILE_A_NODE * len(graph.nodes)) / saved
            self._runs_to_interpret = 0 if runs is not None and runs > break_even else break_even

    def trace(self, inputs: Sequence[np.ndarray]) -> Iterable[tuple[Tensor, np.ndarray]]:
        """Each input and each node's results, with their values."""
        graph = self._graph
        if self._runs_to_interpret > 0:
            self._runs_to_interpret -= 1
            return interpreter.trace(graph, inputs)
        if self._program is None:
            (self._program,) = load_programs([encode(graph)], cpus.for_this_machine())
        results = self._program.run(inputs, threads=len(os.sched_getaffinity(0)))
        return zip((*graph.inputs, *graph.outputs), (*inputs, *results), strict=True)


def _seconds_to_interpret(node: Node) -> float:
    per_value = _TO_INTERPRET_A_FOREIGN_VALUE if isinstance(node.op, ops.Foreign) else _TO_INTERPRET_A_VALUE
    return (_TO_INTERPRET_A_NODE + per_value * node.output.size) * (
        _QUANTIZED_FACTOR if node.output.quantization else 1
    )
