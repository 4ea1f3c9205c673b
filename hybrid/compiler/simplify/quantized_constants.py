"""Recovers the 8-bit form of constants that the importer dequantized."""

import math

import numpy as np

from hybrid.compiler.simplify.matching import values_of
from hybrid.graph import Quantization, Tensor, constant
from hybrid.graph.operators import Pair
from hybrid.importers.builder import Dequantized

_INT32_MAX = 2**31 - 1
_ROOMY_BIAS = 2**30


def operand(real: Tensor, dtype: str) -> Tensor | None:
    """With one scale for the whole tensor."""
    if not isinstance(real, Dequantized) or not real.size or real.scales.min() != real.scales.max():
        return None
    return _encoded(real, np.asarray(real.scales.min()), dtype)


def weights_and_bias(x: Tensor, weights: Tensor, bias: Tensor) -> tuple[Tensor, Tensor] | None:
    """None unless the scales go by output channel and no sum can overflow int32."""
    if not isinstance(weights, Dequantized) or not x.quantization:
        return None
    scales = np.broadcast_to(weights.scales, weights.shape)[(slice(None), *[slice(1)] * (len(weights.shape) - 1))]
    if weights.scales.size > 1 and (weights.scales != scales).any():
        return None
    # A dead channel has such faint weights that its bias fills int32. Beside that bias, their last bits are nothing.
    excess = (
        np.abs(values_of(bias)).reshape(scales.shape) / (x.quantization.scale * scales.astype(np.float64)) / _ROOMY_BIAS
    )
    scales = (scales * np.exp2(np.ceil(np.log2(np.maximum(excess, 1))))).astype(np.float32)
    if (encoded := _encoded(weights, scales, "int8")) is None:
        return None
    steps = np.rint(bias.data / (x.quantization.scale * scales.ravel().astype(np.float64)))
    if not (np.abs(steps) + _largest_sums(encoded, np.abs(steps).max()) <= _INT32_MAX).all():
        return None
    return encoded, constant(steps.astype(np.int32), bias.name)


def averaging(kernel: Pair, channels: int) -> tuple[Tensor, Tensor]:
    """The weights and bias of a depthwise convolution that takes the mean of its window."""
    weights = constant(np.ones((channels, *kernel, 1), np.int8), quantization=Quantization(1 / math.prod(kernel)))
    return weights, constant(np.zeros(channels, np.int32))


def _encoded(real: Tensor, scales: np.ndarray, dtype: str) -> Tensor | None:
    """The source's zero points do not matter: any that brings the steps into range gives the same arithmetic."""
    if not 0 < scales.min() <= scales.max() < np.inf:
        return None
    steps, limits = np.rint(real.data / scales), np.iinfo(dtype)
    least, most = steps.min(initial=0), steps.max(initial=0)
    if not most - least <= limits.max - limits.min:
        return None
    zero_point = int(np.clip(0, limits.min - least, limits.max - most))
    per_channel = tuple(scales.ravel().tolist()) if scales.min() != scales.max() else ()
    quantization = Quantization(float(scales.flat[0]), zero_point, per_channel)
    return constant(np.asarray(steps + zero_point if zero_point else steps, dtype, order="C"), real.name, quantization)


def _largest_sums(weights: Tensor, bias_peak: float) -> np.ndarray | int:
    """A bound on each channel's sum of products: a rough one if that is enough, since the close one is slow."""
    assert weights.data is not None and weights.quantization
    rough = 255 * 255 * (weights.size // weights.shape[0])
    if rough + bias_peak <= _INT32_MAX:
        return rough
    steps = weights.data.reshape(weights.shape[0], -1).astype(np.int16) - weights.quantization.zero_point
    return 255 * np.abs(steps).sum(axis=1, dtype=np.int64)
