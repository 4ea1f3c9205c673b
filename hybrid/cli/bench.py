"""`hybrid bench`"""

import math
import pathlib
from typing import Any

import click

from hybrid.cli import files, parameters


@click.command("bench")
@parameters.file
@parameters.input_options
@click.option("--seconds", default=1.0, help="How long to time calls.")
@parameters.as_json
@parameters.machine_options
@parameters.compile_options
def command(
    file: pathlib.Path, inputs: pathlib.Path | None, fill_mode: str, seconds: float, as_json: bool, **options: Any
) -> None:
    """Time an archive, or an .onnx or .tflite file.

    It measures one call, from NumPy inputs to NumPy results, and the throughput of many samples. This runs the
    archive's native code.
    """
    from hybrid.analysis import timing

    if not 0 < seconds < math.inf:
        raise click.UsageError(f"--seconds must be a positive number; got {seconds}.")
    model = files.open_model(file, **options)
    files.print_report(timing.measure(model, files.read_inputs(model, inputs, fill_mode), seconds), as_json)
