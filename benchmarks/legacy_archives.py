"""Times archives of TVM 0.19 here and in its own graph executor, from NumPy in to NumPy out, with equal threads.

    HYBRID_TVM19_PYTHON=... python -m benchmarks.legacy_archives FOLDER

FOLDER holds each NAME.tar beside its inputs, NAME.io.npz.
"""

import functools
import math
import pathlib
import time

import click
import numpy as np
import rich
import rich.table
from onnx import TensorProto, helper

import hybrid
from benchmarks.rounds import least_times_us
from benchmarks.tvm19 import Tvm19, tvm19

_ROUNDS, _ROUND_US = 9, 20_000
_TVM_SPINS_S = 0.25
"""For how long TVM's workers keep a core busy after a run."""


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=pathlib.Path))
def main(folder: pathlib.Path) -> None:
    table = rich.table.Table("archive", "threads", "hybrid, us", "TVM 0.19, us", "ratio", title="Measured, least round")
    for threads in (1, 2):
        with tvm19(threads) as peer:
            for archive in sorted(folder.glob("*.tar*")):
                description = hybrid.inspect(archive)
                if description.machine == "x86_64" and all(layer.kind == "llvm" for layer in description.layers):
                    ours_us, theirs_us = _compare(archive, peer, threads)
                    figures = (f"{figure:.2f}" for figure in (ours_us, theirs_us, theirs_us / ours_us))
                    table.add_row(archive.name, str(threads), *figures)
    rich.print(table)
    rich.print(f"ONNX Runtime on one ReLU: {_one_node_us():.2f} us")


def _compare(archive: pathlib.Path, peer: Tvm19, threads: int) -> tuple[float, float]:
    with np.load(archive.with_name(f"{archive.name.partition('.')[0]}.io.npz")) as case:
        inputs = {key.removeprefix("in:"): case[key] for key in case if key.startswith("in:")}
    model = hybrid.load(archive, threads=threads)
    for ours, theirs in zip(model.run(inputs), peer.run(archive, inputs), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    call = functools.partial(model, *(inputs[each.name] for each in model.inputs))
    calls = math.ceil(_ROUND_US / peer.time_us(archive, inputs, 3))
    ours_us = theirs_us = math.inf
    for _ in range(_ROUNDS):
        theirs_us = min(theirs_us, peer.time_us(archive, inputs, calls))
        time.sleep(_TVM_SPINS_S if threads > 1 else 0)
        ours_us = min(ours_us, least_times_us({"hybrid": call}, rounds=1)["hybrid"])
    return ours_us, theirs_us


def _one_node_us() -> float:
    import onnxruntime

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 32]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return least_times_us({"relu": functools.partial(session.run, None, {"x": np.ones((1, 32), np.float32)})})["relu"]


if __name__ == "__main__":
    main()
