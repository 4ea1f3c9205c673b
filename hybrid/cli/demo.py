"""`hybrid demo`"""

import pathlib
import tempfile

import click

import hybrid


@click.command("demo")
def command() -> None:
    """Compile and run the bundled digit classifier."""
    from hybrid import demo
    from hybrid.analysis import terminal, timing, units
    from hybrid.analysis.sections import Facts, Table

    click.echo(f"Compiling {demo.MODEL.name}, saving it as a TVM archive and loading that.\n")
    with tempfile.TemporaryDirectory() as folder:
        archive = pathlib.Path(folder, "digits.tar")
        hybrid.compile(demo.MODEL).save(archive)
        model = hybrid.load(archive)
    console = terminal.console()
    explanation = hybrid.explain(model)
    shown = [
        section
        for section in explanation.sections()
        if isinstance(section, Facts)
        or (isinstance(section, Table) and section.rows in (explanation.layers, explanation.host_groups))
    ]
    console.print(terminal.renderable(explanation.title, shown), "")

    images, labels = demo.samples()
    right = int((model.map(images).argmax(axis=1) == labels).sum())
    speed = timing.measure(model, {"image": images[:1]}, seconds=0.2)
    accuracy = f"{right} of {len(labels)} held-out digits ({units.percent(right / len(labels))})"
    console.print(terminal.renderable("Results (measured)", [Facts({"Accuracy": accuracy}), *speed.sections()]))
