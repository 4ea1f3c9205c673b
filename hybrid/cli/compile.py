"""`hybrid compile`"""

import pathlib
from typing import Any

import click

import hybrid
from hybrid.analysis import units
from hybrid.cli import files, parameters, tvmc_target
from tvm_ext import cpus


def _without_effect(*names: str, choices: list[str] | None = None) -> Any:
    """A flag of tvmc's that we accept, so that a script keeps working, though there is nothing for it to decide."""
    return click.option(*names, type=choices and click.Choice(choices), expose_value=False, hidden=True)


@click.command("compile")
@parameters.file
@click.option("-o", "--output", type=parameters.PATH, default="module.tar", help="The archive to write.")
@parameters.compile_options
@click.option("--cpu", type=click.Choice(cpus.NAMES), help="What mod.so is built for.  [default: generic]")
@click.option("--dump-offloads", type=parameters.PATH, help='Write where each node went, and why; "-" prints it.')
@click.option("--target-mrvl-mattr", "mrvl_mattr", help='As in tvmc: "hw -quantize=fp16 -num_tiles=4".')
@click.option("--target-llvm-mtriple", "llvm_mtriple", help="As in tvmc; chooses --cpu.")
@click.option("--target-llvm-mcpu", "llvm_mcpu", help="As in tvmc; chooses --cpu.")
@_without_effect("--target-mrvl-mcpu", choices=["cn10ka", "cnf10kb"])
@_without_effect("--target-llvm-mattr")
@_without_effect("--model-format", choices=["onnx", "tflite"])
@_without_effect("-f", "--output-format", choices=["so"])
@_without_effect("-O", "--opt-level", choices=["0", "1", "2", "3"])
@_without_effect("--module-name", choices=["default"])
@_without_effect("--desired-layout")
@_without_effect("--cross-compiler")
@_without_effect("--cross-compiler-options")
def command(file: pathlib.Path, output: pathlib.Path, dump_offloads: pathlib.Path | None, **options: Any) -> None:
    """Compile an ONNX or TFLite file to an archive."""
    files.check_distinct([output, dump_offloads], [file, options["calibration"]])
    options = tvmc_target.resolved(options)
    cpu = options.pop("cpu")
    model = hybrid.compile(file, **files.compile_keywords(options))
    model.save(output, cpu=cpu)
    if dump_offloads:
        files.write_text(dump_offloads, str(hybrid.explain(model)))
    layers = units.layer_counts(layer.kind for layer in model.layers)
    click.echo(f"Wrote {output} ({units.size(output.stat().st_size)}). Layers: {layers}.", err=True)
