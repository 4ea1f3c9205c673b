"""What ops compute: the same bits as `Model`."""

import concurrent.futures
from errno import EINVAL, ENOTSUP

import numpy as np
import pytest

import hybrid
from hybrid import demo, mldev
from hybrid.archive.contents import Contents
from hybrid.graph import Graph, Node, Tensor, constant, ops
from hybrid.graph.network import Layer, Network
from tests.support.marvell_binaries import marvell_binary
from tests.support.mldev import archive, bits, expected, fails, finish, infer, model, random_inputs, running


@pytest.mark.parametrize("kind", ["dense", "batched", "pair", "int8", "mixed", "host"])
def test_an_archive_gives_the_bits_of_its_model(device, kind):
    model_id = running(device, archive(kind))
    for seed in range(5):
        inputs = random_inputs(model(kind), seed)
        assert bits(infer(device, model_id, inputs, seed % 2)) == bits(expected(model(kind), inputs))


@pytest.mark.parametrize("kind", ["dense", "batched", "pair", "int8"])
def test_so_does_its_bare_layer(device, kind):
    inputs = random_inputs(model(kind))
    model_id = running(device, mldev.export_layer(model(kind)))
    assert bits(infer(device, model_id, inputs)) == bits(expected(model(kind), inputs))


def test_so_does_the_bundled_model(device):
    compiled, image = hybrid.compile(demo.MODEL), demo.samples()[0][:1]
    assert bits(infer(device, running(device, compiled), [image])) == bits([compiled(image)])


@pytest.mark.parametrize("name", ["mlp", "cnn", "multi_io", "reshape_nops", "alias_outputs", "mrvl_described"])
def test_so_do_archives_from_tvm(device, shared, name):
    path = shared / f"archives/{name}.tar"
    loaded = hybrid.load(path)
    inputs = random_inputs(loaded)
    assert bits(infer(device, running(device, path), inputs)) == bits(expected(loaded, inputs))


@pytest.mark.parametrize(("name", "layout"), [("ad01_int8", "PACKED"), ("kws_ref_model", "SPLIT")])
def test_so_do_quantized_sources_which_report_their_real_scales(device, shared, name, layout):
    import tflite

    path = shared / f"models/{name}.tflite"
    compiled, graph = hybrid.compile(path), tflite.Model.GetRootAs(path.read_bytes()).Subgraphs(0)
    model_id = running(device, compiled)
    info, inputs = device.model_info_get(model_id), random_inputs(compiled)
    assert info.io_layout.name == layout
    for io, index in (info.input_info[0], graph.Inputs(0)), (info.output_info[0], graph.Outputs(0)):
        stated = graph.Tensors(index).Quantization()
        assert (io.type, io.scale, io.zero_point) == (mldev.IoType.INT8, stated.Scale(0), stated.ZeroPoint(0))
    assert bits(infer(device, model_id, inputs)) == bits(expected(compiled, inputs))


@pytest.mark.parametrize("kind", ["pair", "batched", "int8"])
def test_several_batches_are_records_in_a_row(device, kind):
    model_id = running(device, kind)
    records = [random_inputs(model(kind), seed) for seed in range(3)]
    op = device.op_alloc(model_id, 3 * device.model_info_get(model_id).min_batches)
    for row, inputs in zip(op.input[0].array.reshape(3, -1), records, strict=True):
        device.io_quantize(model_id, np.concatenate(inputs, axis=None), row)
    finish(device, [op])
    for row, inputs in zip(op.output[0].array.reshape(3, -1), records, strict=True):
        assert bits(device.io_dequantize(model_id, row)) == bits(expected(model(kind), inputs))


@pytest.mark.parametrize("kind", ["dense", "mixed"])
def test_overflow_gives_infinities_where_a_model_raises(device, kind):
    inputs = random_inputs(model(kind))
    inputs[-1][...] = 60_000 if kind == "dense" else 1e9
    with pytest.raises(hybrid.Error, match="overflow"):
        expected(model(kind), inputs)
    assert not np.isfinite(infer(device, running(device, kind), inputs)[0]).all()


@pytest.mark.parametrize(("kind", "errcode"), [("llvm", 0x15), ("mrvl", 0x81)])
def test_a_bad_index_fails_the_op(device, kind, errcode):
    index, y = Tensor("index", (1,), "int32"), Tensor("y", (1, 16), "float32")
    node = Node(ops.Gather(0), (constant(np.eye(16, dtype=np.float32)), index), (y,))
    layer = Layer("gather", kind, Graph((index,), (y,), (node,)), (index,), (y,))
    op = device.op_alloc(running(device, hybrid.Model(Contents.of(Network((index,), (y,), ("y",), (layer,), ())))))
    op.input[0].array[0] = 16
    assert finish(device, [op])[0].impl_opaque == errcode


def test_dlpack_tensors_and_plain_bytes_serve_as_buffers(device):
    class Exporter:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    model_id, [x] = running(device, "dense"), random_inputs(model("dense"))
    source, target, result = mldev.aligned_buffer(32), mldev.aligned_buffer(128), bytearray(64)
    device.io_quantize(model_id, Exporter(x), memoryview(source))
    finish(device, [mldev.Op(model_id, 1, [Exporter(source)], [mldev.BuffSeg(target)])])
    device.io_dequantize(model_id, target.tobytes(), result)
    assert result == model("dense")(x).tobytes() and not target[32:].any()


def test_conversion_may_work_in_place(device):
    model_id, [x] = device.model_load(model("dense")), random_inputs(model("dense"))
    block = x.copy().view(np.uint8)
    device.io_quantize(model_id, block, block)
    assert bits(device.io_dequantize(model_id, block, block)) == bits([x.astype(np.float16).astype(np.float32)])


@pytest.mark.parametrize(
    ("dbuffer", "qbuffer", "cause"),
    [
        (np.zeros(15, np.float32), None, "64 bytes, got 60"),
        (np.zeros(16), None, "float32 or bytes, got float64"),
        (np.zeros(32, np.float32)[::2], None, "compact"),
        (bytes(64), bytearray(31), "32 bytes, got 31"),
        (bytes(64), bytes(32), "read-only"),
        ([bytes(64)] * 2, None, "1 segment"),
        (None, None, "NoneType"),
    ],
)
def test_conversion_checks_its_buffers(device, dbuffer, qbuffer, cause):
    with fails(EINVAL, cause):
        device.io_quantize(device.model_load(model("dense")), dbuffer, qbuffer)


def test_marvells_layers_convert_by_their_metadata(device):
    inputs = [("float32", "int8", 4.0, (3, 0, 0, 0)), ("int16", "int16", 9.0, (1, 0, 0, 0))]
    model_id = device.model_load(marvell_binary(inputs=inputs))
    [packed] = device.io_quantize(model_id, np.float32([0.625, -100, 1]).tobytes() + np.int16(258).tobytes())
    assert packed.array.view(np.int8).tolist() == [3, -127, 4, 2, 1]
    assert device.io_dequantize(model_id, bytes([3, 255]))[0].tolist() == [1.5, 127.5]


@pytest.mark.parametrize("pair", [("float16", "int8"), ("int8", "float32")])
def test_other_pairs_of_types_are_not_supported(device, pair):
    model_id = device.model_load(marvell_binary(inputs=[(*pair, 1.0, (1, 1, 1, 1))], outputs=[(*pair, 1.0, (1,))]))
    for convert in device.io_quantize, device.io_dequantize:
        with fails(ENOTSUP):
            convert(model_id, bytes(4))


def test_callbacks_are_called_around_each_mrvl_layer_of_a_split_op(device):
    calls = []

    def quantize(layer, tensors, qbuffer):
        calls.append(("quantize", layer.index))
        layer.quantize(tensors, qbuffer)

    def dequantize(layer, qbuffer, tensors):
        calls.append(("dequantize", layer.index))
        layer.dequantize(qbuffer, tensors)

    with fails(ENOTSUP, "bypass"):
        device.model_register(device.model_load(model("dense")), quantize=quantize)
    model_id, inputs = device.model_load(model("mixed")), random_inputs(model("mixed"))
    device.model_register(model_id, quantize=quantize, dequantize=dequantize)
    device.model_start(model_id)
    assert bits(infer(device, model_id, inputs)) == bits(expected(model("mixed"), inputs))
    assert calls == [("quantize", 1), ("dequantize", 1), ("quantize", 2), ("dequantize", 2)]


def test_models_come_and_go_while_others_run(device):
    model_id, inputs = running(device, "dense"), random_inputs(model("dense"))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        results = pool.submit(lambda: [bits(infer(device, model_id, inputs)) for _ in range(300)])
        for _ in range(10):
            other = running(device, "mixed")
            device.model_stop(other)
            device.model_unload(other)
    assert results.result() == [bits(expected(model("dense"), inputs))] * 300


def test_each_op_of_a_stateful_model_starts_from_the_initial_state(device, shared):
    compiled = hybrid.compile(shared / "models/keras_lstm_mnist_ptq.tflite")
    model_id, inputs = running(device, compiled), random_inputs(compiled)
    assert compiled.network.state
    for _ in range(2):
        assert bits(infer(device, model_id, inputs)) == bits(expected(compiled, inputs))
