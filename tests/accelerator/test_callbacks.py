import ctypes
import errno
import gc
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hybrid
from hybrid import demo
from hybrid.accelerator.device import CallbackTable, Device
from hybrid.runtime.executor import Executor
from tests.support import networks

PACKED = (
    np.int8([3, 4, 2, 127, -128]).tobytes()
    + np.int16([1, -2, 300]).tobytes()
    + np.float16([1, 0.1, -2, 65504]).tobytes()
)
"""x / 0.5 + 3 with ties away from zero, a copy, and a rounding to fp16."""
ECHOED = [[[0, 0.5, -0.5, 62, -65.5]], [1, -2, 300], [[1, float(np.float16(0.1))], [-2, 65504]]]


@pytest.fixture
def echo():
    return networks.echo()


def lists(arrays):
    return [array.tolist() for array in arrays]


def wrapped_quantize(layer, tensors, qbuffer):
    layer.quantize(tensors, qbuffer)


def wrapped_dequantize(layer, qbuffer, tensors):
    layer.dequantize(qbuffer, tensors)


def negating_quantize(layer, tensors, qbuffer):
    layer.quantize([-np.from_dlpack(tensor) for tensor in tensors], qbuffer)


class AtByteOffset:
    """A DLPack tensor whose `data` points 24 bytes before its first element."""

    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, **_):
        capsule = self.array.__dlpack__()
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        words = (ctypes.c_uint64 * 6).from_address(
            pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        )
        words[0], words[5] = words[0] - 24, words[5] + 24
        return capsule


def test_tensors_are_packed_in_order(echo):
    (layer,), seen = echo.layers, []
    assert [(t.qtype, t.offset, t.scale, t.zero_point) for t in layer.inputs] == [
        ("int8", 0, 0.5, 3),
        ("int16", 5, 1, 0),
        ("float16", 11, 1, 0),
    ]
    assert lists(echo(*networks.echo_inputs())) == ECHOED
    echo.register(dequantize=lambda layer, qbuffer, tensors: seen.append(qbuffer.tobytes()))
    echo(*networks.echo_inputs())
    assert seen == [PACKED]


def test_the_built_in_callbacks_honour_a_byte_offset(echo):
    (layer,), qbuffer = echo.layers, np.zeros(len(PACKED), np.uint8)
    layer.quantize([AtByteOffset(array) for array in networks.echo_inputs()], qbuffer)
    assert qbuffer.tobytes() == PACKED
    results = [np.zeros_like(array) for array in networks.echo_inputs()]
    layer.dequantize(qbuffer, [AtByteOffset(array) for array in results])
    assert lists(results) == ECHOED


def test_a_python_callback_takes_dlpack_tensors_and_changes_the_result(echo):
    echo.register(quantize=negating_quantize)
    assert echo(*networks.echo_inputs())[1].tolist() == [-1, 2, -300]
    echo.register(dequantize=wrapped_dequantize)
    assert echo(*networks.echo_inputs())[1].tolist() == [-1, 2, -300], "an omitted callback stays"
    echo.register(quantize=None)
    assert lists(echo(*networks.echo_inputs())) == ECHOED


@pytest.mark.parametrize("precision", ["int8", "fp16", "fp32"])
def test_callbacks_that_wrap_the_built_in_ones_change_no_bit(precision):
    images = demo.samples()[0][:20]
    model = hybrid.compile(demo.MODEL, precision=precision, calibration=images if precision == "int8" else None)
    plain = model.map(images)
    model.register(quantize=wrapped_quantize, dequantize=wrapped_dequantize)
    assert model.map(images).tobytes() == plain.tobytes()
    assert model(images[:1]).tobytes() == plain[0].tobytes()


def test_a_wrapped_conversion_still_reports_its_overflow(echo):
    echo.register(quantize=wrapped_quantize)
    a, b, c = networks.echo_inputs()
    with pytest.raises(hybrid.Error, match="layer 'echo' overflows"):
        echo(a, b, c * 2)


def test_a_tensor_and_its_qbuffer_lie_apart_even_if_their_types_are_equal():
    def quantize(layer, tensors, qbuffer):
        qbuffer[:] = 0
        qbuffer[:] = tensors[0].view(np.uint8).ravel()

    model = networks.affine()
    model.register(quantize=quantize)
    assert model(np.ones((1, 4), np.float32)).tolist() == [[4] * 4]


def test_callbacks_belong_to_one_model_and_are_pickled_with_it(echo):
    other = networks.echo()
    echo.register(quantize=negating_quantize)
    assert lists(other(*networks.echo_inputs())) == ECHOED
    assert pickle.loads(pickle.dumps(echo))(*networks.echo_inputs())[1].tolist() == [-1, 2, -300]


@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_reaches_the_caller_and_leaves_the_model_usable(echo, kind):
    troubles = [kind(), kind(), kind()]

    def quantize(layer, tensors, qbuffer):
        if troubles:
            raise troubles.pop()
        layer.quantize(tensors, qbuffer)

    echo.register(quantize=quantize)
    inputs = networks.echo_inputs()
    for run in lambda: echo(*inputs), lambda: echo.map([inputs]), lambda: echo.executor.profile(inputs):
        with pytest.raises(kind):
            run()
    assert lists(echo(*inputs)) == ECHOED


def test_a_callback_may_call_its_own_model_and_remove_itself():
    model, x, inner = networks.affine(), np.ones((1, 4), np.float32), []

    def quantize(layer, tensors, qbuffer):
        if not inner:
            inner.append(None)
            inner.append(model(-x).tolist())
            model.register(quantize=None)
            gc.collect()
        layer.quantize(tensors, qbuffer)

    model.register(quantize=quantize)
    assert model(x).tolist() == [[4] * 4] and inner == [None, [[0] * 4]]


def test_a_view_that_is_kept_outlives_the_model():
    model, kept = networks.affine(500_000), []
    model.register(quantize=lambda layer, tensors, qbuffer: kept.extend([np.from_dlpack(tensors[0]), qbuffer]))
    model(np.ones((1, 500_000), np.float32))
    del model
    gc.collect()
    for view in kept:
        view[...] = 7
        assert_array_equal(view, 7)


def test_only_a_function_can_be_registered(echo):
    with pytest.raises(hybrid.Error, match="dequantize must be a function or None, got int"):
        echo.register(quantize=negating_quantize, dequantize=1)
    assert lists(echo(*networks.echo_inputs())) == ECHOED


MISUSES = {
    "count": (lambda a, b, c: ([a, b], bytearray(19)), "takes 3 tensor"),
    "type": (lambda a, b, c: ([a, b.astype(np.int32), c], bytearray(19)), r"'b:0' is int16\[3\], got int32\[3\]"),
    "size": (lambda a, b, c: ([a[:, :4], b, c], bytearray(19)), r"got float32\[1, 4\]"),
    "strides": (lambda a, b, c: ([a, b, c.T], bytearray(19)), "must be compact"),
    "no tensor": (lambda a, b, c: ([a, b, None], bytearray(19)), "DLPack tensors"),
    "short qbuffer": (lambda a, b, c: ([a, b, c], bytearray(18)), "needs 19 bytes, got 18"),
    "read-only qbuffer": (lambda a, b, c: ([a, b, c], bytes(19)), "read-only"),
    "overlap": (lambda a, b, c: ([a, b, c], a), "outside the qbuffer"),
}


@pytest.mark.parametrize(("arguments", "message"), MISUSES.values(), ids=MISUSES)
def test_the_built_in_callback_refuses_what_the_driver_would_misread(echo, arguments, message):
    with pytest.raises(hybrid.Error, match=message) as caught:
        echo.layers[0].quantize(*arguments(*networks.echo_inputs()))
    assert caught.value.errno == errno.EINVAL


def errno_of(function, *arguments, **named):
    with pytest.raises(OSError) as caught:
        function(*arguments, **named)
    return caught.value.errno


def test_the_callbacks_for_loading_fail_as_the_drivers_do(echo):
    table, binary = CallbackTable(Device(), ["echo"]), echo.contents.binaries["echo"]
    assert errno_of(table.glow_layer_load, "other", binary) == errno_of(table.io_alloc, "echo") == errno.EINVAL
    assert table.glow_layer_load("echo", binary) == 0
    assert [(buffer.size_bytes, buffer.alignment) for buffer in table.io_alloc("echo")] == [(128, 128)] * 2
    assert errno_of(table.io_alloc, "echo") == errno.ENOMEM
    table.io_free("echo")
    table.glow_layer_unload("echo")
    assert errno_of(table.io_free, "echo") == errno_of(table.glow_layer_unload, "echo") == errno.EINVAL
    assert table.malloc("name", 100, 64).size_bytes == 100
    assert errno_of(table.malloc, "name", 1, 1) == errno.ENOMEM
    table.free("name")
    assert errno_of(table.free, "name") == errno.EINVAL


def test_models_share_the_slots_of_a_device_and_take_the_lowest(echo):
    device = Device(max_layers=2)
    first, second = Executor(echo.contents, device=device), Executor(echo.contents, device=device)
    assert errno_of(Executor, echo.contents, device=device) == errno.ENOSPC
    first.close()
    assert (Executor(echo.contents, device=device).layers["echo"].index, second.layers["echo"].index) == (0, 1)


def test_a_model_that_does_not_fit_gives_back_the_slots_that_it_took():
    device = Device(max_layers=1)
    assert errno_of(Executor, hybrid.compile(demo.MODEL).contents, device=device) == errno.ENOSPC
    assert not device.slots
