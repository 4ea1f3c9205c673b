"""One model file, checked and then timed in each runtime: the whole model, from NumPy inputs to NumPy results."""

import dataclasses
import functools
import pathlib
from collections.abc import Mapping, Sequence

import numpy as np

import hybrid
from benchmarks import catalog, peers
from benchmarks.rounds import least_times_us

FLOAT_TOLERANCE = 1e-3
QUANTIZED_TOLERANCE = 5e-2
"""The peers round quantized values differently from each other, and from TFLite Micro."""
SETTLE_SECONDS = 0.05


@dataclasses.dataclass(frozen=True)
class Settings:
    variants: Mapping[str, Mapping[str, str | None]]
    """Options of `hybrid.compile` by column heading. The ratios are those of the first."""
    peers: Sequence[str]
    threads: int
    rounds: int
    round_seconds: float
    shapes: Mapping[str, tuple[int, ...]] | None


@dataclasses.dataclass(frozen=True)
class Result:
    name: str
    group: str
    error: float
    ours_us: Mapping[str, float]
    peers_us: Mapping[str, float]


class WrongResultError(Exception):
    """Our results differ from the peers', so timing them would mean nothing."""


def contest(path: pathlib.Path, settings: Settings) -> Result:
    compile_with = functools.partial(
        hybrid.compile, path, shapes=settings.shapes or catalog.shapes_of(path), threads=settings.threads
    )
    models = {name: compile_with(**options) for name, options in settings.variants.items()}
    first = next(iter(models.values()))
    quantized = "int8" in first.precision.values()
    inputs = random_inputs(first)
    rivals = peers.open_peers(path, inputs, settings.threads)

    if path.suffix == ".tflite" and all(array.dtype == np.int8 for array in inputs.values()):
        references, tolerance = [peers.exact_results(path, inputs, len(first.outputs))], 0.0
    else:
        references = [run() for run in rivals.values()]
        if not references:
            raise WrongResultError("no other runtime reads it, so there is nothing to check against")
        if quantized and path.suffix == ".tflite":
            # Before an arg max, one step of rounding moves a result far. Only these kernels round as we do.
            references.append(peers.litert(path, inputs, 1, reference_kernels=True)())
        tolerance = QUANTIZED_TOLERANCE if quantized else FLOAT_TOLERANCE
    checked = (
        models.values()
        if quantized
        else (compile_with(**{**options, "precision": "fp32"}) for options in settings.variants.values())
    )
    # The nearest peer decides, because one may stray: LiteRT quantizes the activations of a dynamic-range model.
    error = max(min(error_of(model.run(inputs), expected) for expected in references) for model in checked)
    if not error <= tolerance:
        raise WrongResultError(f"the error is {error:.2g}, and at most {tolerance:g} is allowed")

    ours = {name: functools.partial(model, *inputs.values()) for name, model in models.items()}
    rivals = {name: run for name, run in rivals.items() if name in settings.peers}
    settle_seconds = SETTLE_SECONDS if settings.threads > 1 else 0
    times = least_times_us(ours | rivals, settings.rounds, settings.round_seconds, settle_seconds)
    ours_us, peers_us = ({name: times[name] for name in runs} for runs in (ours, rivals))
    return Result(path.stem, catalog.group_of(path, quantized), error, ours_us, peers_us)


def random_inputs(model: "hybrid.Model") -> dict[str, np.ndarray]:
    generator = np.random.default_rng(0)
    inputs = {}
    for port in model.inputs:
        dtype = np.dtype(port.dtype)
        if dtype.kind == "f":
            values = generator.random(port.shape)
        elif dtype.itemsize == 1:
            values = generator.integers(0, 256, port.shape)
        else:
            values = np.ones(port.shape)  # Valid as a token, a mask and a segment.
        inputs[port.name] = np.asarray(values, order="C").astype(dtype)
    return inputs


def error_of(results: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> float:
    """The largest difference, divided by the largest expected magnitude or by 1."""
    pairs = [(a.astype(np.float64), b.astype(np.float64)) for a, b in zip(results, expected, strict=True)]
    return float(np.max([np.abs(a - b).max() / max(1, np.abs(b).max()) for a, b in pairs]))
