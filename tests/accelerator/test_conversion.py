"""The driver's conversions: as mldev's routines, and as the generated kernels of the built-in callbacks."""

import errno

import numpy as np
import pytest

from hybrid import mldev
from hybrid.accelerator.conversion import dequantize_graph, quantize_graph
from hybrid.archive.layer_binary import Port
from hybrid.graph.serialization import encode
from hybrid.lowering.programs import load_programs
from tests.support.mldev import fails
from tvm_ext import cpus

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]


@pytest.fixture(scope="module")
def vectors(shared):
    """What DPDK's own routines give."""
    return dict(np.load(shared / "vectors/mldev_conversions.npz"))


def assert_same_bits(got, wanted):
    """Any NaN matches any NaN."""
    got, bits = np.asarray(got), f"u{wanted.itemsize}"
    assert got.dtype == wanted.dtype
    np.testing.assert_array_equal(np.where(np.isnan(got) & np.isnan(wanted), wanted, got).view(bits), wanted.view(bits))


@pytest.mark.parametrize("name", INTEGERS)
def test_integer_routines_equal_dpdks(vectors, name):
    parameters = vectors[f"{name}_scale"], vectors[f"{name}_zero_point"]
    for key, routine in ("q", f"io_float32_to_{name}"), ("dq", f"io_{name}_to_float32"):
        rows = map(getattr(mldev, routine), vectors[f"{name}_{key}_in"], *parameters)
        assert_same_bits(list(rows), vectors[f"{name}_{key}_expected"])


def test_float_routines_equal_dpdks(vectors):
    half_in, half_out = vectors["float16_dq_in"].view(np.float16), vectors["float16_q_expected"].view(np.float16)
    assert_same_bits(mldev.io_float32_to_float16(vectors["float16_q_in"]), half_out)
    assert_same_bits(mldev.io_float16_to_float32(half_in), vectors["float16_dq_expected"])
    rounded = mldev.io_float32_to_bfloat16(vectors["bfloat16_q_in"]), vectors["bfloat16_q_expected"]
    assert_same_bits(*((bits.astype(np.uint32) << 16).view(np.float32) for bits in rounded))
    assert_same_bits(mldev.io_bfloat16_to_float32(vectors["bfloat16_dq_in"]), vectors["bfloat16_dq_expected"])


@pytest.mark.parametrize("cpu", cpus.available(), ids=lambda cpu: cpu.name)
def test_generated_kernels_equal_dpdks(vectors, cpu):
    for key in "q", "dq":
        cases = [
            (name, float(vectors[f"{name}_scale"][row]), int(vectors[f"{name}_zero_point"][row]), row)
            for name in INTEGERS
            for row in (range(8) if name == "int8" else (0, 2, 7))
        ]
        inputs, wanted = (
            [*(vectors[f"{name}_{key}_{part}"][row] for name, _, _, row in cases), vectors[f"float16_{key}_{part}"]]
            for part in ("in", "expected")
        )
        halves = wanted if key == "q" else inputs
        halves[-1] = halves[-1].view(np.float16)
        ports = [
            Port("x", x.shape, "float32", *case[:3]) for x, case in zip(inputs, [*cases, ("float16",)], strict=True)
        ]
        [program] = load_programs(
            [encode(quantize_graph(ports, "driver") if key == "q" else dequantize_graph(ports))], cpu
        )
        for got, right in zip(program.run(inputs), wanted, strict=True):
            assert_same_bits(got, right)


def test_ties_go_away_from_zero_after_the_zero_point_is_added():
    values = [0.5, 2.5, -0.5, 0.49999997, -200, np.inf, 3e9, np.nan]
    assert mldev.io_float32_to_int8(values).tolist() == [1, 3, -1, 0, -127, 127, 127, 0]
    assert mldev.io_float32_to_int8([0.5], 1.0, -3).tolist() == [-3]


def test_wide_unsigned_types_have_their_full_range():
    assert mldev.io_float32_to_uint32([2.0**31]).tolist() == [2**31]
    assert mldev.io_float32_to_uint64([2.0**63]).tolist() == [2**63]
    assert mldev.io_uint32_to_float32([1], 0.5, 3).tolist() == [-1.0]


@pytest.mark.parametrize(
    ("routine", "given"),
    [
        (mldev.io_float32_to_int8, ([],)),
        (mldev.io_float32_to_float16, ([],)),
        (mldev.io_float32_to_int8, ([1.0], 0.0)),
        (mldev.io_int8_to_float32, ([1], 0.0)),
        (mldev.io_float32_to_uint8, ([1.0], 1.0, -1)),
        (mldev.io_int8_to_float32, ([200],)),
        (mldev.io_int8_to_float32, ([1.5],)),
        (mldev.io_float32_to_int8, (None,)),
    ],
)
def test_routines_check_their_arguments(routine, given):
    with fails(errno.EINVAL):
        routine(*given)
