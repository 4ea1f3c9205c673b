"""Fourier transforms, as products with a constant matrix. That is quick for the frame lengths of audio models."""

from collections.abc import Callable

import numpy as np

from hybrid.graph import Tensor, constant
from hybrid.importers.builder import inverse
from hybrid.importers.onnx.source_node import SourceNode, converts, expect

_LONGEST_TRANSFORM = 2048


def _transformed(node: SourceNode, x: Tensor, transform: Callable[[np.ndarray], np.ndarray]) -> Tensor:
    """x[..., length, parts] under a function of complex rows that is linear over the reals. Parts are 1 or 2."""
    *leading, length, parts = x.shape
    expect(x.size and length <= _LONGEST_TRANSFORM and parts in (1, 2))
    basis = np.kron(np.eye(length), np.array([[1], [1j]])[:parts])
    images = transform(basis)
    matrix = np.stack([images.real, images.imag] if np.iscomplexobj(images) else [images], -1)
    rows = node.build.reshape(x, (x.size // len(basis), len(basis)))
    product = node.scope.apply("MatMul", rows, constant(matrix.reshape(len(basis), -1).astype(x.dtype)))
    return node.build.reshape(product, (*leading, *matrix.shape[1:]))


@converts("DFT", any_type=True)
def _dft(node: SourceNode, x: Tensor, *_: Tensor) -> Tensor:
    rank, backwards, onesided = len(x.shape), node.get("inverse"), node.get("onesided")
    axis = node.axis(np.ravel(node.get("axis", -2))[0].item(), rank)
    size = x.shape[axis]
    [length] = node.get("dft_length", [2 * (size - 1) if backwards and onesided else size])
    expect(axis < rank - 1 and 0 < length <= _LONGEST_TRANSFORM)

    def transform(rows: np.ndarray) -> np.ndarray:
        if backwards:
            return np.fft.irfft(rows, length) if onesided else np.fft.ifft(rows, length)
        return np.fft.fft(rows, length)[:, : length // 2 + 1 if onesided else length]

    order = [*(other for other in range(rank - 1) if other != axis), axis, rank - 1]
    return node.build.transpose(_transformed(node, node.build.transpose(x, order), transform), inverse(order))


@converts("STFT", any_type=True)
def _stft(node: SourceNode, x: Tensor, _: Tensor, window: Tensor | None = None, *__: Tensor) -> Tensor:
    [step], [length] = node.get("frame_step"), node.get("frame_length", window.shape if window else [0])
    expect(len(x.shape) == 3 and step > 0 and 0 < length <= min(x.shape[1], _LONGEST_TRANSFORM))
    expect(window is None or window.shape == (length,))
    starts = np.arange(0, x.shape[1] - length + 1, step, dtype=np.int32)
    frames = node.scope.apply("Gather", x, constant(starts[:, None] + np.arange(length, dtype=np.int32)), axis=1)
    if window is not None:
        frames = node.scope.apply("Mul", frames, node.build.reshape(window, (length, 1)))
    kept = length // 2 + 1 if node.get("onesided") else length
    return _transformed(node, frames, lambda rows: np.fft.fft(rows)[:, :kept])
