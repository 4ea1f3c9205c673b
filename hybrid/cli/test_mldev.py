"""`hybrid test-mldev`: DPDK's test tool for ML devices, on the emulated ones."""

import math
import pathlib
from typing import Any

import click

TESTS = ("device_ops", "model_ops", "inference_ordered", "inference_interleave")
MAX_MODELS = 8
_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=pathlib.Path)


class _Command(click.Command):
    """As in DPDK, `--` may end the device's options, and a mistake gives exit status 1."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            rest = super().parse_args(ctx, [argument for argument in args if argument != "--"])
            _check_together(ctx.params)
        except click.UsageError as error:
            raise click.ClickException(error.format_message()) from error
        return rest


def _check_together(given: dict[str, Any]) -> None:
    needed = {"device_ops": None, "model_ops": "models"}.get(given["test"], "filelist")
    if needed and not 1 <= len(given[needed]) <= MAX_MODELS:
        raise click.UsageError(
            f"{given['test']} takes 1 to {MAX_MODELS} models in --{needed}, got {len(given[needed])}."
        )
    if given["dev_id"] >= (devices := max(1, len(given["allow"]) + len(given["vdev"]))):
        raise click.UsageError(f"--dev_id must be below the number of devices, {devices}.")


def _models(ctx: click.Context, option: click.Parameter, text: str | None) -> tuple[object, ...]:
    return tuple(_EXISTING_FILE(path, option, ctx) for path in text.split(",")) if text else ()


def _filelists(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> list[list[object]]:
    lists: list[list[object]] = []
    for text in texts:
        paths = text.split(",")
        if len(paths) not in (3, 4) or not all(paths):
            raise click.BadParameter(f"expected MODEL,INPUT,OUTPUT[,REFERENCE], got {text!r}.")
        lists.append([*(_EXISTING_FILE(path, option, ctx) for path in paths[:2]), *map(pathlib.Path, paths[2:])])
    return lists


def _tolerance(ctx: click.Context, option: click.Parameter, percent: float) -> float:
    if math.isnan(percent):
        raise click.BadParameter("expected a number.")
    return abs(percent)


@click.command("test-mldev", cls=_Command)
@click.option("-a", "--allow", multiple=True, metavar="ADDRESS[,ARGS]", help="An accelerator; the default device.")
@click.option("--vdev", multiple=True, metavar="ml_mvtvm[,ARGS]", help="A CPU-only device.")
@click.option("-c", "-l", "cores", expose_value=False, help="DPDK's choice of cores, which has no effect.")
@click.option("--test", type=click.Choice(TESTS), default=TESTS[0])
@click.option("--dev_id", type=click.IntRange(0), default=0, help="Accelerators are numbered first.")
@click.option("--socket_id", type=click.IntRange(-1, 0), default=-1, help="-1 is any socket.")
@click.option("--models", callback=_models, metavar="A,B,...", help="The models of model_ops.")
@click.option(
    "--filelist",
    multiple=True,
    callback=_filelists,
    metavar="MODEL,INPUT,OUTPUT[,REFERENCE]",
    help="One model of an inference test, with its raw data files.",
)
@click.option("--repetitions", type=click.IntRange(1), default=1, help="Inferences for each model.")
@click.option("--burst_size", type=click.IntRange(1, 256), default=1, help="Ops in each enqueue and dequeue.")
@click.option("--queue_pairs", type=click.IntRange(1), default=1)
@click.option("--queue_size", type=click.IntRange(1), default=1, help="Descriptors in each queue pair.")
@click.option("--tolerance", default=0.0, callback=_tolerance, help="The deviation allowed, in percent.")
@click.option("--quantized_io", is_flag=True, help="The files hold quantized data.")
@click.option("--stats", is_flag=True, help="Print statistics, measured on this machine.")
@click.option("--debug", is_flag=True, help="Print the options, and keep the outputs that fail validation.")
@click.pass_context
def command(ctx: click.Context, allow: tuple[str, ...], vdev: tuple[str, ...], dev_id: int, **given: Any) -> None:
    """Test an emulated mldev device, as dpdk-test-mldev does."""
    from hybrid import mldev
    from hybrid.mldev import tool
    from hybrid.mldev.tool.records import Files, Options

    devices = [("ml_cn10k", text.partition(",")[2]) for text in allow] + [text.partition(",")[::2] for text in vdev]
    try:
        device = mldev.Device(*devices[dev_id]) if devices else mldev.Device()
    except OSError as error:
        raise click.ClickException(str(error)) from error
    if given["debug"]:
        for name, value in {"dev_id": dev_id, **dict(sorted(given.items()))}.items():
            click.echo(f"{name:>16} : {_spelled(value)}")
    given["filelist"] = tuple(Files(*paths) for paths in given["filelist"])
    ctx.exit(0 if tool.run(device, Options(**given)) else 1)


def _spelled(value: object) -> str:
    return ",".join(map(_spelled, value)) if isinstance(value, list | tuple) else str(value)
