"""From tvmc's ways of describing a target to our options."""

import fnmatch
import re
from collections.abc import Mapping
from typing import Any

import click

from tvm_ext import cpus

_CPUS = {
    "neon": ("neoverse-*", "cortex-a55", "cortex-a7[5-8]*", "cortex-a[57]??", "cortex-x*"),
    "avx512vnni": ("cascadelake", "icelake-*", "tigerlake", "*rapids", "znver[45]"),
    "avx2": ("core-avx2", "haswell", "broadwell", "skylake*", "alderlake", "znver[123]", "x86-64-v[34]"),
    "generic": ("x86-64", "x86-64-v2"),
}
"""The best of our instruction sets that each of LLVM's processors runs."""
_SETTINGS = {
    "mrvl": {"num_tiles", "quantize", "mcpu", "mattr", "arch", "wb_pin_ocm", "hw", "sim"},
    "llvm": {"mtriple", "mcpu", "mattr"},
}


def resolved(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options, with tvmc's turned into ours.

    Those are keys like "llvm_mcpu", and settings within the target: "mrvl -num_tiles=4, llvm -mcpu=neoverse-n2".
    """
    ours = {key: value for key, value in options.items() if not key.startswith(tuple(_SETTINGS))}
    settings = {key: value for key, value in options.items() if key not in ours and value is not None}
    if target := options["target"]:
        ours["target"] = ", ".join(_read(part, settings) for part in re.split(r",\s*(?=\w)", target))
    _read(f"mrvl {settings.get('mrvl_mattr', '')}", settings)
    implied = {
        "precision": settings.get("mrvl_quantize"),
        "tiles": click.INT(settings["mrvl_num_tiles"]) if "mrvl_num_tiles" in settings else None,
        "cpu": _cpu(settings.get("llvm_mtriple"), settings.get("llvm_mcpu")),
    }
    for name, value in implied.items():
        if value is not None:
            if ours[name] not in (None, value):
                raise click.UsageError(f"--{name} is {ours[name]}, but the target's settings make it {value}.")
            ours[name] = value
    return ours


def _read(part: str, settings: dict[str, str]) -> str:
    """Add the settings of one target to `settings`, and return its kind."""
    kind, *words = part.split() or [""]
    if kind not in _SETTINGS:
        raise click.UsageError(f'--target must be "mrvl, llvm" or "llvm"; got {kind!r}.')
    for word in words:
        name, _, value = word.lstrip("-").partition("=")
        if name not in _SETTINGS[kind]:
            raise click.UsageError(f"The {kind} target has no setting {word!r}.")
        settings[f"{kind}_{name}"] = value
    return kind


def _cpu(triple: str | None, processor: str | None) -> str | None:
    machine = triple and triple.partition("-")[0]
    if processor is None:
        if machine is None:
            return None
        names = ["generic", "avx2", "neon"]
    else:
        names = [name for name, known in _CPUS.items() if any(fnmatch.fnmatch(processor, each) for each in known)]
    for name in names:
        if machine in (None, cpus.named(name).machine) and "linux" in (triple or "linux"):
            return name
    asked = " on ".join(filter(None, [processor, triple]))
    raise click.UsageError(f"There is no instruction set for {asked}; give --cpu, one of {', '.join(cpus.NAMES)}.")
