"""`python -m benchmarks`: our speed beside that of other runtimes."""

import os
import pathlib
import re
import sys

import click

import hybrid
import hybrid.demo
from benchmarks import catalog, summary
from benchmarks.contest import Settings, WrongResultError, contest
from benchmarks.peers import PEERS
from hybrid.cli.parameters import SHAPES
from tvm_ext import cpus


@click.command(context_settings={"show_default": True})
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=pathlib.Path))
@click.option("--threads", "thread_counts", multiple=True, default=[1], help="Repeat it for a table at each count.")
@click.option(
    "--rules",
    "rule_sets",
    multiple=True,
    default=["extended"],
    type=click.Choice(["extended", "marvell"]),
    help="Repeat it for a column each.",
)
@click.option(
    "--target",
    "targets",
    multiple=True,
    default=["mrvl, llvm"],
    type=click.Choice(["mrvl, llvm", "llvm"]),
    help="Repeat it for a column each.",
)
@click.option("--cpu", type=click.Choice(cpus.NAMES), help="avx2 holds OpenVINO to AVX2 as well.")
@click.option("--peer", "peers", multiple=True, default=list(PEERS), type=click.Choice(list(PEERS)))
@click.option("--input-shapes", "shapes", type=SHAPES, help='For open sizes: "a:[1,3,224,224] b:[1,10]".')
@click.option("--rounds", default=15)
@click.option("--round-seconds", default=0.02)
def main(paths, thread_counts, rule_sets, targets, cpu, peers, shapes, rounds, round_seconds):
    """Time ONNX and TFLite files, or folders of them, in hybrid, ONNX Runtime, OpenVINO (f32) and LiteRT.

    Results are checked first: a float model in fp32 and timed in fp16, an int8 TFLite model bit for bit against
    TFLite Micro, and any other quantized model to 0.05 or to twice the difference between the peers. The runtimes then
    take turns, and each one's fastest round counts. With no path, the bundled model is timed. The exit status is 1 if
    a model fails.
    """
    if cpu == "avx2":
        os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    variants = {
        f"hybrid, {'llvm' if target == 'llvm' else rules}": {"rules": rules, "target": target, "cpu": cpu}
        for target in targets
        for rules in rule_sets
    }
    files = catalog.model_files(paths or [hybrid.demo.MODEL])
    if not files:
        raise click.UsageError("There is no .onnx or .tflite file among the paths.")

    failures = 0
    for threads in thread_counts:
        results = []
        for path in files:
            click.echo(f"Timing {path.name}", err=True)
            try:
                results.append(contest(path, Settings(variants, peers, threads, rounds, round_seconds, shapes)))
            except (hybrid.Error, WrongResultError) as error:
                click.echo(f"FAILED {path.name}: {error}")
                failures += 1
        if results:
            machine = f"{processor_name()}, cpu={cpus.for_this_machine(cpu).name}, threads={threads}"
            click.echo(f"\nMeasured µs for one call; {machine}.\n\n{summary.ratio_table(results)}")
        if results and len(variants) > 1:
            click.echo(f"\n{summary.variant_table(results)}")
    sys.exit(1 if failures else 0)


def processor_name() -> str:
    match = re.search(r"model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text())
    return match[1] if match else os.uname().machine


if __name__ == "__main__":
    main()
