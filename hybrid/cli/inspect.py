"""`hybrid inspect`"""

import pathlib
from typing import TYPE_CHECKING, Any

import click

import hybrid
from hybrid.cli import files, parameters

if TYPE_CHECKING:
    from hybrid.archive.contents import Contents


@click.command("inspect")
@parameters.file
@parameters.as_json
@click.option("--explain", is_flag=True, help="Show the partition: where each node runs, and why.")
@click.option(
    "--html",
    type=parameters.PATH,
    is_flag=False,
    flag_value="report.html",
    help="Write the whole report as one file that works offline; alone, it writes report.html.",
)
@parameters.compile_options
def command(file: pathlib.Path, as_json: bool, explain: bool, html: pathlib.Path | None, **options: Any) -> None:
    """Show what an archive holds, running none of its code.

    It may be built for any CPU. An .onnx or .tflite file is partitioned first.
    """
    from hybrid.analysis.inventory import Inventory

    if html and html.exists() and html.suffix not in (".html", ".htm"):  # As in `--html *.tar`.
        raise hybrid.Error(f"'{html}' is no HTML file, and would be overwritten by the report.")
    contents = _contents(file, options)
    inventory = Inventory.of(contents)
    if html:
        from hybrid.analysis import markup

        files.write_text(html, markup.page(file.name, [hybrid.explain(contents), hybrid.estimate(contents), inventory]))
        click.echo(f"Wrote {html}.", err=True)
    if as_json or explain or not html:
        files.print_report(hybrid.explain(contents) if explain else inventory, as_json)


def _contents(file: pathlib.Path, options: dict[str, Any]) -> "Contents":
    if not files.is_source(file):
        files.refuse_for_archive(file, options)
        return hybrid.inspect(file)
    from hybrid.archive.contents import Contents
    from hybrid.compiler import compile_network

    return Contents.of(compile_network(file, **files.compile_keywords(options)))  # A report needs no machine code.
