"""Names the cause of a large error, at the first node where it shows, and a cure."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Literal

import numpy as np

from hybrid.analysis.compare_pairing import Pairing, is_conversion
from hybrid.compiler import int8, int8_hazards
from hybrid.compiler.half_range import HALF_MAX
from hybrid.compiler.links import Links
from hybrid.compiler.statistics import Summary, energy
from hybrid.graph import Node, Tensor, ops

SATURATED = 0.15
"""The relative error that clamping to a tensor's range must cause by itself to be a finding."""
WIPED_OUT_STEPS = 2
"""A channel that never leaves this many int8 steps around zero has lost its values."""


@dataclasses.dataclass(frozen=True)
class Finding:
    kind: Literal["overflow", "saturation", "shared_scale"]
    node: str
    """A source node, or one of the model's inputs."""
    message: str


class Evidence:
    """Collects, sample by sample, what the findings rest on."""

    def __init__(self, pairing: Pairing) -> None:
        self._pairing = pairing
        self._links = Links(pairing.reference)
        self._producers = pairing.compiled.producers()
        floats = {ours: theirs for ours, theirs in pairing.counterparts.items() if theirs.is_float}
        self._halves = {ours: theirs for ours, theirs in floats.items() if ours.dtype == "float16"}
        self._quantized = {ours: theirs for ours, theirs in floats.items() if ours.quantization}
        self._summaries = {tensor: Summary(tensor.shape) for tensor in self._quantized.values()}
        self._clamped_energies = dict.fromkeys(self._quantized, 0.0)
        self._responsive = {tensor: int8.responsive_range(tensor, self._links) for tensor in self._summaries}
        self._holding_scores = int8.holding_scores(pairing.reference.nodes)
        self._overflows: dict[Tensor, float] = {}

    def add(self, actual: Mapping[Tensor, np.ndarray], expected: Mapping[Tensor, np.ndarray]) -> None:
        for ours, theirs in self._halves.items():
            if (lost := np.isinf(actual[ours])).any() and (lost := lost & np.isfinite(expected[theirs])).any():
                self._overflows.setdefault(ours, float(np.abs(expected[theirs][lost]).max()))
        felt = {}
        for theirs, summary in self._summaries.items():
            values, bounds = expected[theirs].astype(np.float32, copy=False), self._responsive[theirs]
            felt[theirs] = values if bounds == (-math.inf, math.inf) else values.clip(*bounds)
            summary.add(felt[theirs])
        for ours, theirs in self._quantized.items():
            (low, high), summary = _covered(ours), self._summaries[theirs]
            if summary.lows.min(initial=0) < low or summary.highs.max(initial=0) > high:
                self._clamped_energies[ours] += energy(felt[theirs] - felt[theirs].clip(low, high))

    def felt(self, ours: Tensor, values: np.ndarray) -> np.ndarray:
        """Real values of a tensor or its counterpart, without the extremes that calibration may cut off unpunished."""
        if (theirs := self._quantized.get(ours)) is None:
            return values
        bounds = _covered(ours) if self._is_only_selected_from(theirs) else self._responsive[theirs]
        return values if bounds == (-math.inf, math.inf) else values.clip(*bounds)

    def findings(self) -> tuple[Finding, ...]:
        """A fault spoils all that follows it, so each kind is reported only where it begins."""
        found: dict[tuple[str, str], Finding] = {}
        for diagnose in (self._overflow, self._saturation, self._shared_scale):
            spoiled: set[Tensor] = set()
            for node in self._pairing.compiled.nodes:
                if not spoiled.isdisjoint(node.inputs):
                    spoiled.update(node.outputs)
                elif finding := next(diagnose(node), None):
                    found.setdefault((finding.kind, finding.node), finding)
                    spoiled.update(node.outputs)
        return tuple(found.values())

    def _overflow(self, node: Node) -> Iterator[Finding]:
        for tensor in node.outputs:
            if tensor in self._overflows:
                name, makers = self._origin(tensor), self._users(tensor)
                yield Finding(
                    "overflow",
                    name,
                    f"{name!r} reaches {self._overflows[tensor]:.3g}, and fp16 ends at {HALF_MAX:g}. Compile with "
                    f"these samples as calibration, which keeps such nodes on the host, or with host={makers}.",
                )

    def _saturation(self, node: Node) -> Iterator[Finding]:
        theirs = self._quantized.get(node.output)
        if theirs is None or self._is_only_selected_from(theirs):
            return
        if self._clamped_energies[node.output] > SATURATED**2 * self._summaries[theirs].energy:
            name, summary, (low, high) = self._origin(node.output), self._summaries[theirs], _covered(node.output)
            yield Finding(
                "saturation",
                name,
                f"{name!r} takes values from {summary.lows.min():.3g} to {summary.highs.max():.3g}, but its int8 "
                f"range is {low:.3g} to {high:.3g}. Prepare these samples and the calibration in the same way, or "
                "calibrate on samples like these.",
            )

    def _shared_scale(self, node: Node) -> Iterator[Finding]:
        theirs = self._quantized.get(node.output)
        if theirs is None or node.output.quantization is None:
            return
        step, name = node.output.quantization.scale, self._origin(node.output)
        cure = f"Keep it in float: give {', '.join(map(repr, self._users(node.output)))} the precision 'fp16'."
        summary = self._summaries[theirs]
        # Samples that merely stay far below the calibrated range share nothing.
        if summary.peak < step * int8.STEPS / 16:
            return
        if isinstance(node.op, ops.Concat):
            for part in filter(None, map(self._quantized.get, node.inputs)):
                peak = max(self._summaries[part].peak, part in self._holding_scores)
                if 0 < (steps := peak / step) < int8_hazards.FEWEST_STEPS_OF_A_PART / 4:
                    yield Finding(
                        "shared_scale",
                        name,
                        f"{name!r} joins values up to {summary.peak:.3g} with {self._links.label(part)}, which reaches "
                        f"{peak:.3g} and so keeps {steps:.2g} of int8's 255 steps. {cure}",
                    )
        steps = int8_hazards.median_of_live(np.maximum(-summary.lows, summary.highs)) / step
        # A concat's operand is judged with the concat, whose scale it was given.
        if steps < WIPED_OUT_STEPS and theirs not in self._holding_scores and not self._is_only_selected_from(theirs):
            yield Finding(
                "shared_scale",
                name,
                f"The channels of {name!r} share one scale: the largest reaches {summary.peak:.3g}, and the median "
                f"one keeps {steps:.2g} of int8's 255 steps. {cure}",
            )

    def _is_only_selected_from(self, theirs: Tensor) -> bool:
        reader = self._links.only_reader(theirs)
        return reader is not None and int8.selects(reader.op) and reader.output in self._summaries

    def _origin(self, tensor: Tensor) -> str:
        """The node that computed a tensor's values, or the input that brought them."""
        while (node := self._producers.get(tensor)) is not None:
            if not is_conversion(node) and not isinstance(node.op, ops.Transpose | ops.Reshape):
                return node.name
            tensor = node.inputs[0]
        return tensor.name

    def _users(self, tensor: Tensor) -> list[str]:
        """The source nodes that make or read a tensor, looking through the changes of layout that we added."""
        theirs = self._pairing.counterparts[tensor]
        nodes = [node for node in (self._links.producers.get(theirs), *self._links.readers(theirs)) if node]
        nodes += [reader for node in nodes if not node.sources for reader in self._links.readers(node.output)]
        return list(dict.fromkeys(node.name for node in nodes if node.sources))


def _covered(tensor: Tensor) -> tuple[float, float]:
    assert tensor.quantization is not None
    codes, scale, zero_point = np.iinfo(tensor.dtype), tensor.quantization.scale, tensor.quantization.zero_point
    return (codes.min - zero_point) * scale, (codes.max - zero_point) * scale
