"""The functions of `Unary` on plain values."""

import math
from collections.abc import Callable

import numpy as np

from hybrid.graph import ops


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _erf(x: np.ndarray) -> np.ndarray:
    return np.fromiter(map(math.erf, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


_FUNCTIONS: dict[ops.UnaryKind, Callable[[np.ndarray], np.ndarray]] = {
    "neg": np.negative,
    "abs": np.abs,
    "not": np.logical_not,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": lambda x: 1 / x,
    "exp": np.exp,
    "log": np.log,
    "erf": _erf,
    "tanh": np.tanh,
    "sigmoid": sigmoid,
    "silu": lambda x: x * sigmoid(x),
    "gelu": lambda x: 0.5 * x * (1 + _erf(x * math.sqrt(0.5))),
    "gelu_tanh": lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
}


def apply(op: ops.Unary, x: np.ndarray) -> np.ndarray:
    if op.kind == "hard_sigmoid":
        return np.clip(op.alpha * x + op.beta, 0, 1)
    if op.kind == "leaky_relu":
        return np.where(x < 0, op.alpha * x, x)
    return _FUNCTIONS[op.kind](x)
