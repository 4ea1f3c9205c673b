"""A run in which every step, and every kernel of ours, is timed."""

import dataclasses

from hybrid.runtime.context import Context, Phase


@dataclasses.dataclass(frozen=True)
class Event:
    """Measured nanoseconds from the start of the run. The kernels of a step are laid end to end from its start."""

    layer: str
    step: Phase
    label: str
    sources: tuple[str, ...]
    start_ns: int
    end_ns: int


def run_timed(context: Context) -> tuple[int, list[Event]]:
    """The result of the context's table, and an event for each kernel, or for each step that has none."""
    runners = {index: stage.runner for index, stage in enumerate(context.stages) if stage.runner}
    try:
        clocks = {index: runner.start_clocks() for index, runner in runners.items()}
        result, step_times = context.table.run_timed()
        kernel_times = {index: times.tolist() for index, times in clocks.items()}
    finally:
        for runner in runners.values():
            runner.stop_clocks()
    events, step_start = [], 0
    for index, (stage, step_ns) in enumerate(zip(context.stages, map(int, step_times), strict=True)):
        parts = [(stage.label, (), step_ns)] if stage.layer else []
        if stage.program and stage.program.plan.calls:
            calls = zip(stage.program.plan.calls, kernel_times[index], strict=True)
            parts = [(call.label, call.sources, ns) for call, ns in calls]  # type: ignore[misc]
        start = step_start
        for label, sources, ns in parts:
            events.append(Event(stage.layer, stage.phase, label, sources, start, start + ns))
            start += ns
        step_start += step_ns
    return result, events
