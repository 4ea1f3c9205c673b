"""What the tests print. Colours appear only on a terminal."""

from collections.abc import Mapping

import click

from hybrid.mldev import Device, XstatsMode
from hybrid.mldev.tool.records import Totals

RULE = "-" * 80
_COLOURS = {"Passed": "green", "Success": "green", "Failed": "red", "Unsupported": "yellow"}


def verdict(subject: str, word: str) -> None:
    click.echo(f"{subject}: {click.style(word, fg=_COLOURS[word])}")


def result(word: str) -> None:
    verdict("Result", word)


def error(function: str, text: str) -> None:
    click.secho(f"error: {function}() {text}", fg="red", err=True)


def device_stats(device: Device) -> None:
    _xstats(device, "Device Statistics", XstatsMode.DEVICE, -1)


def model_stats(device: Device, model_id: int) -> None:
    _xstats(device, f"Model Statistics: {device.model_info_get(model_id).name}", XstatsMode.MODEL, model_id)


def timing(totals: Totals) -> None:
    _figures(
        {
            "Average End-to-End Latency (ns)": totals.latency_ns // totals.inferences,
            "Average Throughput (inferences / second)": totals.inferences * 10**9 // totals.wall_ns,
        }
    )


def _xstats(device: Device, title: str, mode: XstatsMode, model_id: int) -> None:
    click.echo(f"\n{RULE}\n {title}\n{RULE}")
    names = [name for _, name in device.xstats_names_get(mode, model_id)]
    _figures(dict(zip(names, device.xstats_get(mode, model_id), strict=True)))


def _figures(values: Mapping[str, int]) -> None:
    click.echo("".join(f" {name:<64} = {value}\n" for name, value in values.items()) + RULE)
