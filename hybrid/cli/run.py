"""`hybrid run`"""

import pathlib
import timeit
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

import hybrid
from hybrid.analysis import units
from hybrid.cli import files, parameters

if TYPE_CHECKING:
    import numpy as np


@click.command("run")
@parameters.file
@parameters.input_options
@click.option("-o", "--outputs", type=parameters.PATH, help="The .npz file to write.")
@click.option("--map", "many", is_flag=True, help="The inputs hold many samples: run them all, on all cores.")
@click.option("--print-top", type=parameters.POSITIVE, metavar="N", help="Print the N best of the first output.")
@click.option("--print-time", is_flag=True, help="Print the time of a call, from NumPy inputs to NumPy results.")
@click.option("--repeat", type=parameters.POSITIVE, default=1, help="How many times to take the time.")
@click.option("--number", type=parameters.POSITIVE, default=1, help="Over how many calls each time is taken.")
@click.option("--profile", is_flag=True, help="Print the time of each layer, kernel and callback.")
@click.option("--trace", type=parameters.PATH, help="Write those times as a Chrome trace.")
@parameters.machine_options
@parameters.compile_options
@click.option("--end-to-end", is_flag=True, expose_value=False, hidden=True)
@click.option("--device", type=click.Choice(["cpu"]), expose_value=False, hidden=True)
def command(
    file: pathlib.Path,
    inputs: pathlib.Path | None,
    fill_mode: str,
    outputs: pathlib.Path | None,
    many: bool,
    print_top: int | None,
    print_time: bool,
    repeat: int,
    number: int,
    profile: bool,
    trace: pathlib.Path | None,
    **options: Any,
) -> None:
    """Run an archive, or an .onnx or .tflite file.

    This runs the archive's native code: use it only on archives that you trust.
    """
    from hybrid.archive.records import spell

    if many and (not inputs or profile or trace):
        raise click.UsageError("--map needs --inputs, and does not go with --profile or --trace.")
    files.check_distinct([outputs, trace], [file, inputs, options["calibration"]])
    model = files.open_model(file, **options)
    arrays = files.read_inputs(model, inputs, None if many else fill_mode)

    def run() -> Sequence["np.ndarray"]:
        results = model.map(arrays) if many else model.run(arrays)
        return results if isinstance(results, tuple | list) else [results]

    results = run()
    if outputs:
        files.write_arrays(outputs, _keyed(model, results))
    if print_time:
        _print_times([total / number for total in timeit.repeat(run, repeat=repeat, number=number)])
    if print_top and results:
        _print_top(results[0], print_top)
    if profile or trace:
        report = hybrid.profile(model, arrays)
        if trace:
            report.save_trace(trace)
        if profile:
            report.show()
    if not (outputs or print_time or print_top or profile or trace):
        for tensor, result in zip(model.outputs, results, strict=True):
            click.echo(f"{units.visible(tensor.name)}: {spell(result)}\n{result}")


def _keyed(model: "hybrid.Model", results: Sequence["np.ndarray"]) -> dict[str, "np.ndarray"]:
    """By the model's names, and by tvmc's too unless one of these would then mean two different outputs."""
    numbered = {f"output_{position}": result for position, result in enumerate(results)}
    if model.contents.members:  # Another compiler wrote the archive, and lost the names.
        return numbered
    own = {tensor.name: result for tensor, result in zip(model.outputs, results, strict=True)}
    return own if any(own[key] is not numbered[key] for key in own.keys() & numbered.keys()) else own | numbered


def _print_times(seconds: Sequence[float]) -> None:
    """In tvmc's layout, which scripts parse."""
    from hybrid.runtime.graph_module import BenchmarkResult

    result, names = BenchmarkResult.of(seconds), ("mean", "median", "max", "min", "std")
    click.echo("Execution time summary:")
    click.echo(" ".join(f"{name} (ms)".center(12) for name in names))
    click.echo(" ".join(f"{getattr(result, name) * 1000:^12.4f}" for name in names))
    click.echo("Measured on this machine.", err=True)


def _print_top(result: "np.ndarray", count: int) -> None:
    """As tvmc does: the indices, then the values, of the first row."""
    import numpy as np

    row = np.ravel(result[:1] if result.ndim > 1 else result)
    best = np.argsort(-row.astype(np.float64), kind="stable")[:count]
    click.echo(np.array2string(np.array([best, row[best]]), suppress_small=True, threshold=2 * count))
