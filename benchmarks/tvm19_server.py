"""Runs in a Python that has TVM 0.19. Each line of input is a call, as JSON, and each line of output its result."""

import functools
import json
import os
import pathlib
import sys
import tarfile
import tempfile
import timeit

os.environ["TOPHUB_LOCATION"] = "NONE"

import numpy as np
import tvm
from tvm import relay
from tvm.contrib import graph_executor

MEMBERS = ("mod.so", "mod.json", "mod.params")


def build(source: str, archive: str, target: str, constants: str | None) -> None:
    """From ONNX, TFLite or Relay text. `constants` is an .npz file of values for some of its parameters."""
    module, params = _import(pathlib.Path(source))
    with tvm.transform.PassContext(opt_level=3):
        factory = relay.build(module, target, params=dict(np.load(constants)) if constants else params)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(archive, "w") as tar:
        library, graph, weights = (pathlib.Path(folder, name) for name in MEMBERS)
        factory.get_lib().export_library(str(library))
        graph.write_text(factory.get_graph_json())
        weights.write_bytes(relay.save_param_dict(factory.get_params()))
        for path in library, graph, weights:
            tar.add(path, path.name)


def run(archive: str, inputs: str, outputs: str) -> None:
    np.savez(outputs, *_call(_executor(archive), dict(np.load(inputs))))


def time_us(archive: str, inputs: str, calls: int) -> float:
    call = functools.partial(_call, _executor(archive), dict(np.load(inputs)))
    call()
    return timeit.timeit(call, number=calls) / calls * 1e6


def _import(source: pathlib.Path) -> tuple[object, dict[str, object]]:
    if source.suffix == ".onnx":
        import onnx

        return relay.frontend.from_onnx(onnx.load(source))
    if source.suffix == ".tflite":
        import tflite

        return relay.frontend.from_tflite(tflite.Model.GetRootAsModel(source.read_bytes(), 0))
    return relay.fromtext(source.read_text()), {}


@functools.cache
def _executor(archive: str) -> graph_executor.GraphModule:
    with tempfile.TemporaryDirectory() as folder, tarfile.open(archive) as tar:
        library, graph, weights = (tar.extractfile(name).read() for name in MEMBERS)  # type: ignore[union-attr]
        pathlib.Path(folder, "mod.so").write_bytes(library)
        executor = graph_executor.create(graph.decode(), tvm.runtime.load_module(f"{folder}/mod.so"), tvm.cpu())
    executor.load_params(weights)
    return executor


def _call(executor: graph_executor.GraphModule, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    for name, array in inputs.items():
        executor.set_input(name, array)
    executor.run()
    return [executor.get_output(index).numpy() for index in range(executor.get_num_outputs())]


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        try:
            answer = {"result": {"build": build, "run": run, "time_us": time_us}[name](*arguments)}  # type: ignore[operator]
        except Exception as error:
            answer = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(answer), file=answers, flush=True)
