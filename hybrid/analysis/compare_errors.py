"""Sums up each node's own and accumulated error, sample by sample."""

import math
from collections.abc import Mapping

import numpy as np

from hybrid.analysis.compare_findings import Evidence
from hybrid.analysis.compare_pairing import Pairing, real, reencoded
from hybrid.compiler.statistics import energy
from hybrid.graph import Node, Tensor, interpreter, ops

OWN_ERROR_SAMPLES = 16
"""A node's own error is rounding, which differs little between samples, so it is measured on the first ones only."""


class Deviation:
    """How far values are from the source's, over all samples so far."""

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


class Meter:
    def __init__(self, pairing: Pairing) -> None:
        self._counterparts = known = pairing.counterparts
        self.samples = 0
        self.evidence = Evidence(pairing)
        self.nodes = _reported(pairing)
        compiled = pairing.compiled
        tensors = (
            *(node.output for node in self.nodes),
            *compiled.outputs[: len(compiled.outputs) - len(compiled.state)],
        )
        self.accumulated = {tensor: Deviation() for tensor in tensors if tensor in known}
        self.own = {
            node: Deviation() for node in self.nodes if all(t.data is not None or t in known for t in node.inputs)
        }

    def add(self, actual: Mapping[Tensor, np.ndarray], expected: Mapping[Tensor, np.ndarray]) -> None:
        """Takes in one sample's values of the compiled model's tensors and of the reference's."""
        known = self._counterparts

        def measure(deviation: Deviation, tensor: Tensor, values: np.ndarray) -> None:
            pair = real(values, tensor), real(expected[known[tensor]], known[tensor])
            deviation.add(*(self.evidence.felt(tensor, side) for side in pair))

        self.samples += 1
        self.evidence.add(actual, expected)
        for tensor, deviation in self.accumulated.items():
            measure(deviation, tensor, actual[tensor])
        if self.samples <= OWN_ERROR_SAMPLES:
            for node, deviation in self.own.items():
                exact = [reencoded(expected[known[t]], known[t], t) if t.data is None else t.data for t in node.inputs]
                measure(deviation, node.output, interpreter.evaluate(node, exact)[0])


def _reported(pairing: Pairing) -> list[Node]:
    """One node for each source node that leads one: its last part that computes."""
    chosen: dict[str, Node] = {}
    for node in pairing.compiled.nodes:
        is_trailer = node.name in chosen and isinstance(node.op, ops.Movement | ops.Clip)
        if node.sources and node.output in pairing.counterparts and not is_trailer:
            chosen[node.name] = node
    return list(chosen.values())
