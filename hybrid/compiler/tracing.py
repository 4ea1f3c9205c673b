"""Runs a graph many times and shows every tensor."""

from collections.abc import Iterable, Sequence

import numpy as np

from hybrid.graph import Graph, Tensor, interpreter


class Tracer:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def trace(self, inputs: Sequence[np.ndarray]) -> Iterable[tuple[Tensor, np.ndarray]]:
        """Each input and each node's results, with their values."""
        return interpreter.trace(self._graph, inputs)
