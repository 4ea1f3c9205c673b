"""Other runtimes, each as a function of no arguments that runs a file on NumPy inputs and returns new arrays."""

import functools
import os
import pathlib
import sys
from collections.abc import Callable, Mapping, Sequence

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# OpenVINO reports every import unless this module is absent.
sys.modules["openvino_telemetry"] = None

Inputs = Mapping[str, np.ndarray]
Run = Callable[[], Sequence[np.ndarray]]


def onnxruntime(path: pathlib.Path, inputs: Inputs, threads: int) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return functools.partial(session.run, None, inputs)


def openvino(path: pathlib.Path, inputs: Inputs, threads: int) -> Run:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    if model.is_dynamic():
        model.reshape({name: list(array.shape) for name, array in inputs.items()})
    # Left to itself, OpenVINO computes in bf16 on a CPU that has it.
    options = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True).to_tuple()


def litert(path: pathlib.Path, inputs: Inputs, threads: int, *, reference_kernels: bool = False) -> Run:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_REF if reference_kernels else OpResolverType.AUTO
    interpreter = Interpreter(str(path), num_threads=threads, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    feeds = [(port["index"], inputs[port["name"]]) for port in interpreter.get_input_details()]
    outputs = [port["index"] for port in interpreter.get_output_details()]

    def run() -> list[np.ndarray]:
        for index, array in feeds:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run


PEERS = {"onnxruntime": onnxruntime, "openvino": openvino, "litert": litert}
READERS = {".onnx": ("onnxruntime", "openvino"), ".tflite": ("litert", "openvino")}


def open_peers(path: pathlib.Path, inputs: Inputs, threads: int) -> dict[str, Run]:
    """Every peer that runs this file. The others say why not on standard error."""
    runs = {}
    for name in READERS[path.suffix]:
        try:
            runs[name] = PEERS[name](path, inputs, threads)
        except (RuntimeError, ValueError) as error:
            print(f"{name} refuses {path.name}: {' '.join(str(error).split())[-120:]}", file=sys.stderr)
    return runs


def exact_results(path: pathlib.Path, inputs: Inputs, output_count: int) -> list[np.ndarray]:
    """The results of TFLite Micro, which defines our int8 arithmetic. It is an oracle, and is never timed."""
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_file(str(path), arena_size=64 << 20)
    for index, array in enumerate(inputs.values()):
        interpreter.set_input(array, index)
    interpreter.invoke()
    return [interpreter.get_output(index) for index in range(output_count)]
