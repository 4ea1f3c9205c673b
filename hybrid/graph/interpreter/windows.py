"""The cells that a convolution or a pool reads."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hybrid.graph import ops


def windows(op: ops.Windowed, x: np.ndarray, kernel: ops.Shape, fill: float = 0) -> np.ndarray:
    """A view [N, OH, OW, KH, KW, C] of x[N, H, W, C] padded with `fill`."""
    top, left, bottom, right = op.padding
    if any(op.padding):
        x = np.pad(x, ((0, 0), (top, bottom), (left, right), (0, 0)), constant_values=fill)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, op.dilations, strict=True)]
    view = np.moveaxis(sliding_window_view(x, spans, axis=(1, 2)), 3, 5)  # type: ignore[call-overload]
    return view[:, :: op.strides[0], :: op.strides[1], :: op.dilations[0], :: op.dilations[1]]
