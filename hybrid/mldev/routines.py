"""The 20 conversion routines that need no device. Each takes an array of its source type and gives a new one."""

from collections.abc import Callable

import numpy as np

from hybrid.accelerator import conversion
from hybrid.archive.layer_binary import Port
from hybrid.graph import interpreter
from hybrid.mldev.buffers import as_array
from hybrid.mldev.checks import NUMBERS, integer, invalid


def _values(values: object, dtype: str) -> np.ndarray:
    """Plain numbers and other widths of the same kind are converted. Integers must fit."""
    array = as_array(np.array(values) if isinstance(values, (list, tuple, *NUMBERS)) else values)
    if not array.size:
        raise invalid("There are no elements to convert.")
    kinds = "fiu" if dtype == "float32" else "f" if dtype == "float16" else "iu"
    with np.errstate(all="ignore"):
        if array.dtype.kind not in kinds or (kinds == "iu" and (array.astype(dtype) != array).any()):
            raise invalid(f"Expected {dtype} values, got {array.dtype} values that are not.")
        return array.astype(dtype, copy=False)


def _port(array: np.ndarray, qtype: str, scale: float, zero_point: int) -> list[Port]:
    if not isinstance(scale, NUMBERS):
        raise invalid(f"scale must be a number, got {scale!r}.")
    limits = np.iinfo(qtype)
    zero_point = integer("zero_point", zero_point, limits.min, limits.max)
    return [Port("values", array.shape, "float32", qtype, float(scale), zero_point)]


def _integer_routines(qtype: str) -> tuple[Callable[..., np.ndarray], Callable[..., np.ndarray]]:
    def quantize(values: object, scale: float = 1.0, zero_point: int = 0) -> np.ndarray:
        """`x / scale + zero_point`, rounded with ties away from zero. A signed type saturates at -max; NaN gives 0."""
        array = _values(values, "float32")
        return interpreter.run(conversion.quantize_graph(_port(array, qtype, scale, zero_point), "driver"), [array])[0]

    def dequantize(values: object, scale: float = 1.0, zero_point: int = 0) -> np.ndarray:
        """`(q - zero_point) * scale`, in float32."""
        array = _values(values, qtype)
        return interpreter.run(conversion.dequantize_graph(_port(array, qtype, scale, zero_point)), [array])[0]

    quantize.__name__ = quantize.__qualname__ = f"io_float32_to_{qtype}"
    dequantize.__name__ = dequantize.__qualname__ = f"io_{qtype}_to_float32"
    return quantize, dequantize


io_float32_to_int8, io_int8_to_float32 = _integer_routines("int8")
io_float32_to_uint8, io_uint8_to_float32 = _integer_routines("uint8")
io_float32_to_int16, io_int16_to_float32 = _integer_routines("int16")
io_float32_to_uint16, io_uint16_to_float32 = _integer_routines("uint16")
io_float32_to_int32, io_int32_to_float32 = _integer_routines("int32")
io_float32_to_uint32, io_uint32_to_float32 = _integer_routines("uint32")
io_float32_to_int64, io_int64_to_float32 = _integer_routines("int64")
io_float32_to_uint64, io_uint64_to_float32 = _integer_routines("uint64")


def io_float32_to_float16(values: object) -> np.ndarray:
    """Rounds to the nearest, ties to even. Overflow gives infinity."""
    with np.errstate(all="ignore"):
        return _values(values, "float32").astype(np.float16)


def io_float16_to_float32(values: object) -> np.ndarray:
    return _values(values, "float16").astype(np.float32)


def io_float32_to_bfloat16(values: object) -> np.ndarray:
    """Rounds as for float16. NumPy has no bfloat16, so the result is its bits, as uint16."""
    import ml_dtypes

    with np.errstate(all="ignore"):
        return _values(values, "float32").astype(ml_dtypes.bfloat16).view(np.uint16)


def io_bfloat16_to_float32(values: object) -> np.ndarray:
    """From the bits, as uint16."""
    import ml_dtypes

    return _values(values, "uint16").view(ml_dtypes.bfloat16).astype(np.float32)
