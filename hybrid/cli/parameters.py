"""Options that several commands share."""

import pathlib
import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from tvm_ext import cpus

_Command = TypeVar("_Command", bound=Callable[..., Any])


class _Shapes(click.ParamType):
    """tvmc's form. A name may hold colons, dots, slashes and spaces."""

    name = "shapes"
    _ENTRY = re.compile(r"[\s,]*([^\s,].*?):\s*\[\s*(-?\d+(?:\s*,\s*-?\d+)*)?\s*,?\s*\]")

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> dict[str, Any]:
        entries = self._ENTRY.findall(value)
        if not entries or self._ENTRY.sub("", value).strip() or any(":[" in name for name, _ in entries):
            self.fail(f'expected the form "a:[1,3,224,224] b:[1,10]", got {value!r}.', param, ctx)
        shapes = {name: tuple(int(size) for size in sizes.split(",") if size) for name, sizes in entries}
        if len(shapes) < len(entries):
            self.fail(f"{value!r} names an input twice.", param, ctx)
        return shapes


SHAPES = _Shapes()
PATH = click.Path(path_type=pathlib.Path, readable=False)
POSITIVE = click.IntRange(min=1)

file = click.argument("file", type=PATH)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")


def _together(*options: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


compile_options = _together(
    click.option("--input-shapes", "shapes", type=SHAPES, help='For open sizes: "a:[1,3,224,224] b:[1,10]".'),
    click.option(
        "--precision",
        type=click.Choice(["int8", "fp16", "fp32"]),
        help="Of the accelerator's layers.  [default: int8 where the model is quantized, else fp16]",
    ),
    click.option("--calibration", type=PATH, help="Samples for int8: a .npy file, or a .npz file by input name."),
    click.option("--target", help='"mrvl, llvm", or "llvm" for the host alone.  [default: mrvl, llvm]'),
    click.option(
        "--rules", type=click.Choice(["marvell", "extended"]), help="What may be offloaded.  [default: marvell]"
    ),
    click.option("--host", multiple=True, help="A node or operator type to keep on the host. Can be repeated."),
    click.option("--tiles", "--target-mrvl-num_tiles", type=click.Choice([1, 2, 4, 8]), help="[default: 8]"),
)
"""Named as the keywords of `hybrid.compile`."""

machine_options = _together(
    click.option("--cpu", type=click.Choice(cpus.NAMES), help="The instruction set.  [default: this machine's best]"),
    click.option("--threads", type=POSITIVE, help="[default: every core]"),
)

input_options = _together(
    click.option("-i", "--inputs", type=PATH, help="A .npz file by input name, or a .npy file for the only input."),
    click.option(
        "--fill-mode",
        type=click.Choice(["zeros", "ones", "random"]),
        default="random",
        help="The values of inputs that are not given.",
    ),
)
