"""TVM's code for foreign nodes: its results against ONNX Runtime's, and what it does with hostile values."""

import ctypes

import numpy as np
import onnxruntime
import pytest

from hybrid.graph import Tensor, constant
from hybrid.importers.foreign import foreign_node
from hybrid.lowering.foreign import compile_foreign
from tests.support.guards import guarded
from tvm_ext import cpus
from tvm_ext.codegen.linker import link
from tvm_ext.errors import Error
from tvm_ext.native.library import Library
from tvm_ext.plan import Status

random = np.random.default_rng(0)


def floats(*shape):
    return random.standard_normal(shape).astype(np.float32)


def fixed(values, dtype=None):
    return constant(np.array(values, dtype))


def node_of(op_type, operands, attributes=(), results=1):
    tensors = [Tensor("x", x.shape, x.dtype.name) if isinstance(x, np.ndarray) else x for x in operands]
    node = foreign_node(op_type, tensors, dict(attributes), outputs=["y"] * results, opset=20)
    return node, [x for x in operands if isinstance(x, np.ndarray)]


def run(node, arrays, at_end=True):
    """Between guard pages, so that any stray access ends the process."""
    region = compile_foreign(node, cpus.for_this_machine(), "kernel")
    library = Library(link(region.objects))
    inputs = [guarded(x.shape, x.dtype, at_end=at_end, values=x) for x in arrays]
    results = [guarded(tensor.shape, tensor.dtype, at_end=at_end) for tensor in node.outputs]
    workspace = guarded((region.workspace_bytes,), np.uint8, at_end=at_end)
    operands = np.array([x.ctypes.data for x in (*inputs, *results)], np.uintp)
    kernel = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_uint64] * 4)(library.address("kernel"))
    return results, kernel(operands.ctypes.data, 0, 1, workspace.ctypes.data)


CASES = {
    "constant weights": ("Conv", [floats(1, 2, 4, 5, 11), constant(floats(3, 2, 2, 3, 3))], {"pads": [1] * 6}),
    "several steps": ("LRN", [floats(1, 7, 3, 9)], {"size": 3}),
    "reduction by rows": ("Einsum", [floats(3, 7), floats(7, 19)], {"equation": "ij,jk->ik"}),
    "libm": ("Sin", [100 * floats(37)]),
    "bools": ("IsInf", [np.array([1, np.inf, -np.inf], np.float32)], {"detect_negative": 0}),
    "cubes": ("LpPool", [floats(1, 2, 9)], {"kernel_shape": [2], "p": 3}),
    "doubles": ("Gather", [random.random((2, 5, 3)), np.array([[4, -2]])], {"axis": -2}),
    "negative indices": ("GatherElements", [floats(3, 4), np.array([[-1, 0], [-4, 3]])], {"axis": 1}),
    "batched rows": ("GatherND", [floats(2, 3, 4), np.array([[[1], [-3]], [[2], [0]]])], {"batch_dims": 1}),
    "repeated targets": ("ScatterND", [floats(4, 3), np.array([[1], [-3]]), floats(2, 3)], {"reduction": "add"}),
    "scattered elements": ("ScatterElements", [floats(2, 5), np.array([[1, -1]]), floats(1, 2)], {"axis": 1}),
    "variable axis": ("CumSum", [floats(3, 4), np.array(-2)], {"exclusive": 1, "reverse": 1}),
    "ties in order": ("TopK", [random.integers(0, 9, (50, 3)).astype(np.float32), fixed([7])], {"axis": 0}, 2),
    "smallest": ("TopK", [floats(2, 9), fixed([9])], {"largest": 0}, 2),
    "sampling": ("GridSample", [floats(1, 2, 5, 6), floats(1, 3, 4, 2)]),
    "signs of remainders": ("Mod", [np.array([7, -7, 7, -7]), np.array([3, 3, -3, -3])]),
    "one hot": ("OneHot", [np.array([[0, -1], [5, 2]]), fixed(3), floats(2)], {"axis": 1}),
    "sequence lengths": ("ReverseSequence", [floats(4, 3), np.array([1, 4, 2])]),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_results_equal_onnx_runtimes_and_tvm_prints_nothing(case, capfd):
    node, arrays = node_of(*case)
    session = onnxruntime.InferenceSession(node.op.model)
    expected = session.run(None, {info.name: x for info, x in zip(session.get_inputs(), arrays, strict=True)})
    results, status = run(node, arrays)
    assert (status, *capfd.readouterr()) == (0, "", "")
    for result, value in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, value, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("index", [4, -5, 2**32, -(2**63)])
@pytest.mark.parametrize("op_type", ["Gather", "GatherND", "ScatterND"])
def test_a_bad_index_is_reported_and_touches_nothing(op_type, index):
    operands = [floats(4, 4), np.array([[0, index]]), *[floats(1)] * (op_type == "ScatterND")]
    assert run(*node_of(op_type, operands), at_end=index > 0)[1] == Status.BAD_INDEX


@pytest.mark.parametrize("mode", ["zeros", "border", "reflection"])
def test_wild_coordinates_stay_inside_the_image(mode):
    grid = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 3e9, 0, 0], np.float32).reshape(1, 2, 2, 2)
    [result], _ = run(*node_of("GridSample", [np.ones((1, 1, 3, 3), np.float32), grid], {"padding_mode": mode}))
    assert result[0, 0, 1, 1] == 1


@pytest.mark.parametrize("op_type", ["Div", "Mod"])
def test_integer_division_never_traps(op_type):
    [result], _ = run(*node_of(op_type, [np.array([5, -(2**63), 6]), np.array([0, -1, -1])]))
    assert result.tolist() == ([0, -(2**63), -6] if op_type == "Div" else [0, 0, 0])


def test_a_maximum_of_minus_infinity_is_minus_infinity():
    node = node_of(
        "MaxPool", [np.full((1, 1, 2, 2, 2), -np.inf, np.float32)], {"kernel_shape": [2] * 3, "pads": [1] * 6}
    )
    assert np.isneginf(run(*node)[0][0]).all()


@pytest.mark.parametrize("cpu", cpus.CPUS, ids=lambda cpu: f"{cpu.machine}-{cpu.name}")
def test_several_nodes_link_into_one_library_for_every_cpu(cpu):
    nodes = [node_of(*CASES[name])[0] for name in ("libm", "negative indices", "repeated targets")]
    image = link([code for i, node in enumerate(nodes) for code in compile_foreign(node, cpu, f"k{i}").objects])
    assert b"k2\0" in image and b"TVM" not in image


def test_an_operator_that_tvm_lacks_is_an_error():
    with pytest.raises(Error, match=r"y: TVM cannot compile it .*Det"):
        compile_foreign(node_of("Det", [floats(2, 2)])[0], cpus.for_this_machine(), "kernel")
