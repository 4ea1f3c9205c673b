"""`python -m benchmarks.startup`: the time to compile, the time of a warm start, and a run's peak memory."""

import json
import os
import pathlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

import click

import hybrid.demo
from benchmarks import catalog, summary

_COMPILE = """
import json, sys, time
start = time.perf_counter()
import hybrid
model = hybrid.compile(sys.argv[1], **json.loads(sys.argv[3]))
compiled = time.perf_counter()
model.save(sys.argv[2])
print(compiled - start, time.perf_counter() - compiled)
"""
_RUN = """
import re, sys
import numpy, hybrid
model = hybrid.load(sys.argv[1])
model(*(numpy.zeros(tensor.shape, tensor.dtype) for tensor in model.inputs))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], "tvm" in sys.modules)
"""


def _in_new_process(script: str, cache: str, *arguments: object) -> tuple[float, list[str]]:
    """The seconds from its start to its exit, and the words that it prints."""
    command, environment = (
        [sys.executable, "-c", script, *map(str, arguments)],
        os.environ | {"HYBRID_CACHE_DIR": cache},
    )
    start = time.perf_counter()
    printed = subprocess.check_output(command, env=environment, text=True)
    return time.perf_counter() - start, printed.split()


@click.command(context_settings={"show_default": True})
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=pathlib.Path))
@click.option("--rules", default="marvell", type=click.Choice(["marvell", "extended"]))
@click.option("--starts", default=5, help="Warm starts, of which the fastest counts.")
def main(paths: Sequence[pathlib.Path], rules: str, starts: int) -> None:
    """Measure ONNX and TFLite files, or folders of them. With no path, the bundled model is measured.

    Compiling is timed in a new process with an empty cache, imports included. A warm start is a whole process that
    loads the saved archive and gives one result.
    """
    rows = []
    for path in catalog.model_files(paths or [hybrid.demo.MODEL]):
        with tempfile.TemporaryDirectory() as folder:
            archive, cache = f"{folder}/model.tar", f"{folder}/cache"
            options = json.dumps({"shapes": catalog.shapes_of(path), "rules": rules})
            compile_seconds, save_seconds = map(float, _in_new_process(_COMPILE, cache, path, archive, options)[1])
            seconds, (peak_kib, has_tvm) = min(_in_new_process(_RUN, cache, archive) for _ in range(starts))
        times = f"{compile_seconds:.2f}", f"{save_seconds:.2f}", f"{seconds:.3f}"
        rows.append([path.name, *times, f"{int(peak_kib) * 1024 / 1e6:.0f}", has_tvm])
    headings = ["Model", "Compile, s", "Save, s", "Warm start, s", "Its peak memory, MB", "It imports TVM"]
    click.echo(f"Measured.\n\n{summary.markdown(headings, rows)}")


if __name__ == "__main__":
    main()
