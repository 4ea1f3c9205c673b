"""Small models of each kind that a device takes, and shortcuts for driving one."""

import contextlib
import functools
import io
import json
import pathlib
import struct
import tarfile
import tempfile

import numpy as np
import onnx
import pytest

import hybrid
from hybrid import mldev

LONG_NAME = "a_name_of_more_than_sixteen_bytes"
_GRAPHS = {
    "dense": "(float[1,16] x) => (float[1,16] y) { y = Gemm(x, w, b) }",
    "batched": "(float[4,16] x) => (float[4,16] y) { y = Gemm(x, w, b) }",
    "pair": """(float[1,16] p, float[1,16] q) => (float[1,16] y, float[1,16] s) {
        s = Add(q, p) y = Gemm(s, w, b) }""",
    "mixed": f"""(float[1,16] {LONG_NAME}, float[1] gain) => (float[1,16] y, float[1,1] top) {{
        h = Gemm({LONG_NAME}, w, b) s = Sigmoid(h) g = Mul(s, gain) y = Gemm(g, w, b)
        top = ReduceMax<axes=[1]>(g) }}""",
}


def source(graph, seed=0):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {_GRAPHS.get(graph, graph)}')
    generator = np.random.default_rng(seed)
    for name, shape in ("w", (16, 16)), ("b", (16,)):
        values = generator.normal(0, 0.3, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


@functools.cache
def model(kind):
    """The kind "mixed" has an LLVM layer between two MRVL layers, "host" is LLVM alone, and the rest are PACKED."""
    if kind == "int8":
        samples = np.random.default_rng(0).uniform(-1, 3, (32, 16)).astype(np.float32)
        return hybrid.compile(source("dense"), precision="int8", calibration=samples)
    if kind == "host":
        return hybrid.compile(source("mixed"), target="llvm")
    return hybrid.compile(source(kind), rules="extended" if kind == "pair" else "marvell")


@functools.cache
def archive(kind):
    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "model.tar")
        model(kind).save(path)
        return path.read_bytes()


def members(raw):
    with tarfile.open(fileobj=io.BytesIO(raw)) as tar:
        return {info.name: tar.extractfile(info).read() for info in tar}


def tar(files, mode="w"):
    """`files` is a dict or a list of pairs."""
    stream = io.BytesIO()
    with tarfile.open(None, mode, stream) as packed:
        for name, data in files.items() if isinstance(files, dict) else files:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            packed.addfile(info, io.BytesIO(data))
    return stream.getvalue()


def reshapes(layers=1, *, inputs=1, outputs=1, shape=(2,), dtype="float32", attrs=None):
    """A legacy archive whose layers all do nothing to its first input."""
    nodes = [{"op": "null", "name": f"x{i}", "inputs": []} for i in range(inputs)]
    call = {"func_name": "__nop", "num_inputs": "1", "num_outputs": "1", "flatten_data": "0", **(attrs or {})}
    nodes += [{"op": "tvm_op", "name": "reshape_nop", "attrs": call, "inputs": [[0, 0, 0]]}] * layers
    graph = {
        "nodes": nodes,
        "arg_nodes": list(range(inputs)),
        "heads": [[len(nodes) - 1, 0, 0]] * outputs,
        "node_row_ptr": list(range(len(nodes) + 1)),
        "attrs": {
            "shape": ["list_shape", [list(shape)] * len(nodes)],
            "dltype": ["list_str", [dtype] * len(nodes)],
            "storage_id": ["list_int", [*range(inputs), *[0] * layers]],
        },
    }
    library, params = members(archive("host"))["mod.so"], struct.pack("<4Q", 0xF7E58D4F05049CB7, 0, 0, 0)
    return tar({"mod.so": library, "mod.json": json.dumps(graph).encode(), "mod.params": params})


def started(driver="ml_cn10k", args="", *, queue_pairs=1, nb_desc=64, cb=None, **options):
    device = mldev.Device(driver, args, **options)
    device.configure(nb_queue_pairs=queue_pairs)
    for qp_id in range(queue_pairs):
        device.queue_pair_setup(qp_id, nb_desc, cb)
    device.start()
    return device


def running(device, source):
    """Load and start a model, given as a kind or as anything that `model_load` takes."""
    model_id = device.model_load(model(source) if isinstance(source, str) else source)
    device.model_start(model_id)
    return model_id


def finish(device, ops, qp_id=0):
    assert device.enqueue_burst(qp_id, ops) == len(ops), [op.cause for op in ops]
    assert device.dequeue_burst(qp_id, len(ops), wait_s=30) == ops
    return ops


def run_one(device, model_id):
    return finish(device, [device.op_alloc(model_id)])[0]


def infer(device, model_id, arrays, qp_id=0):
    """The dequantized outputs for one record."""
    op = device.op_alloc(model_id)
    packed = device.model_info_get(model_id).io_layout == mldev.IoLayout.PACKED
    device.io_quantize(model_id, b"".join(array.tobytes() for array in arrays) if packed else arrays, op.input)
    finish(device, [op], qp_id)
    assert op.status == mldev.OpStatus.SUCCESS, device.op_error_get(op)
    return device.io_dequantize(model_id, op.output)


def random_inputs(compiled, seed=0):
    generator = np.random.default_rng(seed)
    return [
        generator.normal(0, 1 if "float" in tensor.dtype else 40, tensor.shape).astype(tensor.dtype)
        for tensor in compiled.inputs
    ]


def expected(compiled, arrays):
    return compiled.run({tensor.name: array for tensor, array in zip(compiled.inputs, arrays, strict=True)})


def bits(arrays):
    return [(array.dtype, array.shape, array.tobytes()) for array in arrays]


def xstats(device, model_id=None):
    """By name: the device's, or a model's."""
    which = (mldev.XstatsMode.DEVICE,) if model_id is None else (mldev.XstatsMode.MODEL, model_id)
    return {
        name: value for (_, name), value in zip(device.xstats_names_get(*which), device.xstats_get(*which), strict=True)
    }


def dumped(device, key):
    """The values of all the dump's fields of that name."""
    pairs = (line.split(" : ") for line in device.dump().splitlines() if " : " in line)
    return [value for name, value in pairs if name.strip() == key]


def pagemasks(device):
    return [line.rpartition("0x")[2] for line in device.dump().splitlines() if line.startswith("tile =")]


@contextlib.contextmanager
def fails(code, match=None):
    with pytest.raises(OSError, match=match) as caught:
        yield
    assert isinstance(caught.value, hybrid.Error)
    assert caught.value.errno == code, caught.value
