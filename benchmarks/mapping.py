"""`python -m benchmarks.mapping`: `model.map` on all cores beside a loop of calls on one."""

import pathlib
import timeit
from collections.abc import Sequence

import click
import numpy as np

import hybrid
import hybrid.demo
from benchmarks import catalog, summary
from benchmarks.contest import random_inputs
from benchmarks.rounds import least_times_us
from hybrid.runtime.threads import thread_count

_MOST_BYTES = 200 << 20


def _row(path: pathlib.Path, threads: int | None, seconds: float, rounds: int) -> list[str]:
    serial = hybrid.compile(path, shapes=catalog.shapes_of(path), threads=1)
    parallel = serial.reopened(serial.contents, threads=thread_count(threads))
    inputs = random_inputs(serial)
    call_seconds = min(timeit.repeat(lambda: serial.run(inputs), number=1, repeat=5))
    count = max(16, min(int(seconds / call_seconds), _MOST_BYTES // sum(array.nbytes for array in inputs.values())))
    stacks = {name: np.repeat(array[None], count, 0) for name, array in inputs.items()}
    calls = list(zip(*stacks.values(), strict=True))
    items = calls if len(stacks) > 1 else [call[0] for call in calls]
    runs = {
        "loop": lambda: [serial(*call) for call in calls],
        "array": lambda: parallel.map(stacks),
        "iterable": lambda: parallel.map(iter(items)),
    }
    loop, array, iterable = (us / count for us in least_times_us(runs, rounds).values())
    return [path.name, str(count), f"{loop:.2f}", f"{array:.2f}", f"{loop / array:.2f}x", f"{loop / iterable:.2f}x"]


@click.command(context_settings={"show_default": True})
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=pathlib.Path))
@click.option("--threads", type=int, help="For map; all cores by default.")
@click.option("--seconds", default=0.1, help="About how long one loop over the samples takes.")
@click.option("--rounds", default=9)
def main(paths: Sequence[pathlib.Path], threads: int | None, seconds: float, rounds: int) -> None:
    """Time ONNX and TFLite files, or folders of them. With no path, the bundled model is timed."""
    rows = [_row(path, threads, seconds, rounds) for path in catalog.model_files(paths or [hybrid.demo.MODEL])]
    table = summary.markdown(["Model", "Samples", "Loop", "map", "Gain", "Gain on an iterable"], rows)
    click.echo(f"Measured µs for one sample.\n\n{table}")


if __name__ == "__main__":
    main()
