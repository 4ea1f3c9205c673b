"""What a test is asked to do, what it counts, and how it fails."""

import dataclasses
import pathlib
from typing import NamedTuple

from tvm_ext.errors import Error


class Files(NamedTuple):
    """One model of an inference test."""

    model: pathlib.Path
    input: pathlib.Path
    output: pathlib.Path
    reference: pathlib.Path | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    test: str
    socket_id: int
    models: tuple[pathlib.Path, ...]
    filelist: tuple[Files, ...]
    repetitions: int
    burst_size: int
    queue_pairs: int
    queue_size: int
    tolerance: float
    """In percent, and not negative."""
    quantized_io: bool
    stats: bool
    debug: bool


class Totals(NamedTuple):
    inferences: int
    failures: int
    latency_ns: int
    """Summed over the inferences."""
    wall_ns: int


class Failure(Error):
    """A test went wrong, though no call did."""
