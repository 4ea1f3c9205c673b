"""The constant side of a convolution, and its image, as the kernels take them."""

import dataclasses
from collections.abc import Callable

import numpy as np

from hybrid.lowering.schedule import code_shift
from hybrid.lowering.views import View
from tvm_ext.codegen.isa import InstructionSet
from tvm_ext.codegen.kernels.products import Arithmetic
from tvm_ext.codegen.kernels.staging import Image


@dataclasses.dataclass(frozen=True)
class Source:
    """[..., H, W, C] with adjacent channels."""

    view: View
    zero_point: int = 0
    """As the view holds it."""

    @property
    def image(self) -> Image:
        height, width, channels = self.view.shape[-3:]
        return Image(self.view.access, height, width, channels, self.zero_point)

    def map(self, change: Callable[[View], View]) -> "Source":
        return Source(change(self.view), self.zero_point)


@dataclasses.dataclass(frozen=True)
class Filters:
    weights: np.ndarray
    """[O, KH, KW, C / groups]: floats, or integers without their zero point."""
    bias: np.ndarray
    groups: int = 1

    def arithmetic(self, isa: InstructionSet) -> Arithmetic:
        if self.weights.dtype.kind == "f":
            return Arithmetic.FLOATS
        fits_bytes = self.weights.min() >= -128 and self.weights.max() <= 127
        return Arithmetic.BYTES if isa.dot_bytes_type and fits_bytes else Arithmetic.WORDS

    def joined(self, count: int) -> "Filters":
        """Each `count` groups as one, with zero weights between them."""
        outputs, *kernel, depth = self.weights.shape
        wide = np.zeros((outputs, *kernel, count, depth), self.weights.dtype)
        wide[np.arange(outputs), :, :, np.arange(outputs) // (outputs // self.groups) % count] = self.weights
        return Filters(wide.reshape(outputs, *kernel, -1), self.bias, self.groups // count)

    def staged_zero_point(self, isa: InstructionSet, source: Source) -> int:
        """Only the byte product takes activations with their zero point."""
        if self.arithmetic(isa) is not Arithmetic.BYTES:
            return 0
        return source.zero_point + code_shift(source.view.dtype, Arithmetic.BYTES.activation_type(isa))

    def initial_sums(self, isa: InstructionSet, source: Source) -> np.ndarray:
        """The bias, less what the staged zero point adds."""
        if zero_point := self.staged_zero_point(isa, source):
            return (self.bias - zero_point * self.weights.sum((1, 2, 3), np.int64)).astype(np.int32)
        return self.bias.astype(self.arithmetic(isa).sum_type)


def sum_range(weights: np.ndarray, low: int, high: int) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest sum of each integer filter, over activations in low..high, or padding."""
    low, high, taps = min(low, 0), max(high, 0), weights.reshape(len(weights), -1)
    positive = np.maximum(taps, 0).sum(1, np.int64)
    negative = taps.sum(1, np.int64) - positive
    return low * positive + high * negative, high * positive + low * negative


def as_lanes(weights: np.ndarray, arithmetic: Arithmetic) -> np.ndarray:
    """Joins the last axis, which holds the factors of one instruction's lane, into one element."""
    if arithmetic is Arithmetic.FLOATS:
        return weights[..., 0]
    return np.ascontiguousarray(weights, np.int8 if arithmetic is Arithmetic.BYTES else np.int16).view(np.int32)[..., 0]
