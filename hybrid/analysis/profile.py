"""`hybrid.profile`: measured time per layer, kernel and callback, on this machine."""

import dataclasses
import itertools
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from hybrid.analysis import units
from hybrid.analysis.grouping import grouped
from hybrid.analysis.inputs import filled
from hybrid.analysis.report import Report
from hybrid.analysis.sections import Column, Facts, Notes, Section, Table
from hybrid.archive.atomic_file import replacing
from hybrid.runtime.model import Model
from tvm_ext.errors import Error

if TYPE_CHECKING:
    from hybrid.runtime.executor import Event

CONVERSIONS = ("quantize", "dequantize")
MOST_RUNS, ENOUGH_SECONDS = 25, 0.5
COSTLY_SHARE = 0.2


@dataclasses.dataclass(frozen=True)
class Row:
    """A kernel or a callback. Its step is "quantize", "inference", "dequantize" or "host"."""

    layer: str
    step: str
    kernel: str
    nodes: tuple[str, ...]
    start_us: float
    measured_us: float


@dataclasses.dataclass(frozen=True)
class LayerRow:
    layer: str
    kind: str
    measured_us: float
    quantize_us: float | None
    dequantize_us: float | None


@dataclasses.dataclass(frozen=True)
class KernelRow:
    """All calls of one kind of kernel."""

    kernel: str
    calls: int
    measured_us: float
    share: float


@dataclasses.dataclass(frozen=True, repr=False)
class Profile(Report):
    title: ClassVar[str] = "Time on this machine (measured)"

    rows: tuple[Row, ...]
    layers: tuple[LayerRow, ...]
    kernels: tuple[KernelRow, ...]
    measured_us: float
    """The sum over the rows. A call from Python takes a little longer."""
    boundary_us: float
    """The part of it that the quantize and dequantize callbacks take."""
    cpu: str
    threads: int
    runs: int
    outputs: list[np.ndarray] = dataclasses.field(repr=False)

    def chrome_trace(self) -> dict[str, Any]:
        """The run in the Trace Event format, which Perfetto and chrome://tracing open."""
        spans = []
        for layer, rows in _layer_calls(self.rows):
            length_us = rows[-1].start_us + rows[-1].measured_us - rows[0].start_us
            spans.append({"name": layer, "cat": "layer", "ts": rows[0].start_us, "dur": length_us})
            spans += [
                {"name": r.kernel, "cat": r.step, "ts": r.start_us, "dur": r.measured_us, "args": {"nodes": r.nodes}}
                for r in rows
            ]
        return {"displayTimeUnit": "ns", "traceEvents": [{"ph": "X", "pid": 0, "tid": 0, **span} for span in spans]}

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        with replacing(path) as file:
            file.write(json.dumps(self.chrome_trace()).encode())

    def sections(self) -> Iterator[Section]:
        def part(time_us: float) -> str:
            return f"{units.duration(time_us)} ({units.percent(time_us / (self.measured_us or 1))})"

        host_us = _total(self.rows, "host")
        facts = {
            "Measured": units.duration(self.measured_us),
            "Emulated accelerator": part(_total(self.rows, "inference")),
            "Host": part(host_us),
            "Boundaries": part(self.boundary_us),
            "Method": f"median of {units.plural(self.runs, 'run')}, {self.cpu}, {units.plural(self.threads, 'thread')}",
        }
        yield Facts(facts)
        if self.boundary_us > COSTLY_SHARE * self.measured_us:
            crossings = sum(row.step in CONVERSIONS for row in self.rows)
            cost = f"{crossings} conversions at boundaries take {part(self.boundary_us)}."
            yield Notes("Advice", [f"{cost} explain says which nodes cut the model."])
        yield Table("By kind of kernel", _KERNEL_COLUMNS, self.kernels)
        yield Table("By layer", _LAYER_COLUMNS, self.layers)
        yield Table("Kernels and callbacks, in order", _COLUMNS, self.rows)


_TIME = Column("Measured", "measured_us", units.duration, bar=True)
_KERNEL_COLUMNS = (Column("Kernel", "kernel"), Column("Calls", "calls"), _TIME, Column("Share", "share", units.percent))
_LAYER_COLUMNS = (
    Column("Layer", "layer"),
    Column("Side", "kind"),
    _TIME,
    Column("In quantize", "quantize_us", units.duration),
    Column("In dequantize", "dequantize_us", units.duration),
)
_COLUMNS = (
    Column("Layer", "layer"),
    Column("Step", "step"),
    Column("Kernel", "kernel"),
    _TIME,
    Column("Nodes", "nodes", units.listing),
)


def profile(model: Model, inputs: Any = None) -> Profile:
    """Run the model several times, and report the median run.

    `inputs` is an array, a tuple of arrays or a dict by name. Without it, they are random.
    """
    if not isinstance(model, Model):
        raise Error(f"Expected the result of hybrid.compile or load; got {type(model).__name__}.")
    if inputs is None:
        inputs = filled(model.inputs)
    elif not isinstance(inputs, Mapping | tuple | list):
        inputs = (inputs,)
    outputs, _ = model.executor.profile(inputs)  # Also warms the caches.
    runs, deadline = list[tuple[Row, ...]](), time.perf_counter() + ENOUGH_SECONDS
    while not runs or (len(runs) < MOST_RUNS and time.perf_counter() < deadline):
        runs.append(_rows(model.executor.profile(inputs)[1]))
    rows = sorted(runs, key=_total)[len(runs) // 2]
    return Profile(
        rows=rows,
        layers=_by_layer(rows),
        kernels=_by_kernel(rows),
        measured_us=_total(rows),
        boundary_us=_total(rows, *CONVERSIONS),
        cpu=model.cpu,
        threads=model.threads,
        runs=len(runs),
        outputs=outputs,
    )


def _rows(events: Sequence["Event"]) -> tuple[Row, ...]:
    return tuple(
        Row(
            layer=event.layer,
            step=event.step,
            kernel=f"{event.step} callback" if event.step in CONVERSIONS else event.label,
            nodes=tuple(event.sources),
            start_us=(event.start_ns - events[0].start_ns) / 1000,
            measured_us=(event.end_ns - event.start_ns) / 1000,
        )
        for event in events
    )


def _total(rows: Sequence[Row], *steps: str) -> float:
    return sum(row.measured_us for row in rows if not steps or row.step in steps)


def _layer_calls(rows: Sequence[Row]) -> list[tuple[str, list[Row]]]:
    """Only neighbouring rows belong together: in TVM's archives, layers can share a name."""
    return [(layer, list(members)) for layer, members in itertools.groupby(rows, lambda row: row.layer)]


def _by_layer(rows: Sequence[Row]) -> tuple[LayerRow, ...]:
    return tuple(
        LayerRow(layer, "llvm", _total(members), None, None)
        if members[0].step == "host"
        else LayerRow(layer, "mrvl", _total(members), _total(members, "quantize"), _total(members, "dequantize"))
        for layer, members in _layer_calls(rows)
    )


def _by_kernel(rows: Sequence[Row]) -> tuple[KernelRow, ...]:
    whole_us = _total(rows) or 1
    kinds = [
        KernelRow(kernel, len(calls), _total(calls), _total(calls) / whole_us)
        for kernel, calls in grouped(rows, lambda row: row.kernel).items()
    ]
    return tuple(sorted(kinds, key=lambda kind: -kind.measured_us))
