"""The Fourier transform, and the few operators that take its complex result."""

import dataclasses
from collections.abc import Callable

import numpy as np

from hybrid.graph import Tensor, constant
from hybrid.importers.tflite.builder import Builder, need, with_size
from hybrid.importers.tflite.call import Call

_LONGEST_TRANSFORM = 4096
"""The transform is a matrix product, whose weights grow with the square of its length."""


@dataclasses.dataclass(frozen=True)
class Complex:
    """Our graph has no complex type, so such a tensor is two."""

    real: Tensor
    imaginary: Tensor


REARRANGING = frozenset(("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "GATHER", "PAD"))
"""The operators that can be applied to each part of their first operand."""


def _magnitude(build: Builder, x: Complex) -> Tensor:
    squares = [build.binary("mul", part, part) for part in (x.real, x.imaginary)]
    return build.unary("sqrt", build.binary("add", *squares))


TO_REAL: dict[str, Callable[[Builder, Complex], Tensor]] = {
    "COMPLEX_ABS": _magnitude,
    "REAL": lambda build, x: x.real,
    "CAST": lambda build, x: x.real,
    "IMAG": lambda build, x: x.imaginary,
}

KINDS = ("RFFT2D", *TO_REAL)


def real_transform(build: Builder, call: Call) -> Complex:
    """RFFT2D: over the last two axes, which are first cut or padded with zeros to the given lengths."""
    x, (height, width) = call.real(), call.integers(1, 2)
    need(len(x.shape) >= 2, "its operand must have at least rank 2")
    need(min(height, width) > 0, "its lengths must be positive")
    need(max(height, width) <= _LONGEST_TRANSFORM, f"its length is past the limit of {_LONGEST_TRANSFORM:,}")
    rank = len(x.shape)
    x = build.narrow(build.narrow(x, rank - 2, 0, height), rank - 1, 0, width)
    real, imaginary = (build.dense(x, part) for part in _waves(width // 2 + 1, x.shape[-1], width))
    if height == 1:
        return Complex(real, imaginary)
    swapped = with_size(tuple(range(rank - 1)), rank - 2, rank - 1, rank - 2)
    real, imaginary = build.transpose(real, swapped), build.transpose(imaginary, swapped)
    cosines, sines = _waves(height, x.shape[-2], height)
    return Complex(
        build.transpose(build.binary("sub", build.dense(real, cosines), build.dense(imaginary, sines)), swapped),
        build.transpose(build.binary("add", build.dense(real, sines), build.dense(imaginary, cosines)), swapped),
    )


def _waves(frequencies: int, samples: int, length: int) -> tuple[Tensor, Tensor]:
    """The real and imaginary parts of the transform's matrix."""
    angles = np.outer(np.arange(frequencies), np.arange(samples)) * (-2 * np.pi / length)
    return constant(np.cos(angles).astype(np.float32)), constant(np.sin(angles).astype(np.float32))
