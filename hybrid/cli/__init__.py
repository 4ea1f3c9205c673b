"""The command line. Each command is a module with a `command`, imported when it is asked for."""

import importlib
import io
import sys

import click

from hybrid.analysis.units import visible
from tvm_ext.errors import Error

COMMANDS = ("demo", "compile", "run", "inspect", "bench", "test-mldev")


class _Refusal(click.ClickException):
    exit_code = 4  # As in tvmc.


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return importlib.import_module(f"hybrid.cli.{name.replace('-', '_')}").command if name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (Error, OSError, MemoryError) as error:
            if ctx.params["verbose"] or isinstance(error, BrokenPipeError):  # click ends quietly on a closed pipe.
                raise
            message = str(error) or "There is not enough memory."
            raise _Refusal("\n".join(map(visible, message.split("\n")))) from error


@click.group("hybrid", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.option("-v", "--verbose", is_flag=True, help="Show the traceback of an error.")
@click.version_option(package_name="hybrid-mvtvm")
def main(verbose: bool) -> None:
    """Compile and run models that are split between an emulated Marvell ML accelerator and the host."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names can hold letters that the terminal's encoding lacks.
