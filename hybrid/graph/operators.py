"""The operators and their attributes. `hybrid.graph.interpreter` gives each one its meaning.

Images are NHWC. Axes are never negative. Floats are float32 or float16 in any mix. "Quantized" means int8 or uint8
with a `Quantization`, in TFLite Micro's arithmetic; an operator is quantized in all its data operands and its result
or in none, unless it says otherwise. An operator that says nothing of quantized values does not take them.
"""

# msgspec passes `frozen` on to subclasses, which mypy does not know.
# mypy: disable-error-code="misc"

from typing import Literal

import msgspec

Shape = tuple[int, ...]
Pair = tuple[int, int]


class Operator(msgspec.Struct, frozen=True, tag=True, kw_only=True):
    """The attributes of a node."""


class Clipping(Operator, kw_only=True):
    """An operator whose result is clamped to real bounds, such as 0 and 6 for ReLU6. None is no bound."""

    low: float | None = None
    high: float | None = None


class Windowed(Clipping, kw_only=True):
    strides: Pair = (1, 1)
    dilations: Pair = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)
    """Top, left, bottom, right."""


class Conv(Windowed):
    """x[N,H,W,C], constant weights[O,KH,KW,C/groups], constant bias[O]. Depthwise is `groups == C`.

    The bias is float32, or int32 at the scale of x times that of the weights. Quantized, this is convolution, bias,
    requantize with a multiplier and shift for each channel, and clip, as one operator.
    """

    groups: int = 1


class ConvTranspose(Windowed):
    """Operands as for `Conv`. Pixel (y, x) times tap (i, j) adds to (y * stride + i * dilation - top, likewise x).

    Padding crops the result; a negative bottom or right extends it.
    """

    groups: int = 1


class Dense(Clipping):
    """x[..., K], constant weights[O, K], constant bias[O] give [..., O]. Types as for `Conv`."""


class MatMul(Operator):
    """a[..., M, K] times b[..., K, N], of equal rank, with broadcast leading axes. May be quantized."""


class MaxPool(Windowed, kw_only=True):
    """Padding is ignored, and every window holds a real cell. Keeps its operand's quantization."""

    kernel: Pair


class AveragePool(Windowed, kw_only=True):
    """As `MaxPool`. Quantized, it rounds the mean of the raw values away from zero."""

    kernel: Pair
    count_padding: bool = False
    """Divide by the whole window. Floats only."""


class Reduce(Operator):
    """Reduces sorted `axes` to size 1. Floats and integers; quantized, mean and sum rescale, max and min do not."""

    kind: Literal["mean", "sum", "max", "min"]
    axes: tuple[int, ...]


class ArgReduce(Operator):
    """The first index of the extreme along `axis`, which is reduced to size 1. Any type in, any integer out."""

    kind: Literal["max", "min"]
    axis: int


class Softmax(Operator):
    """Of `beta * x` over the last axis. Quantized, the result has scale 1/256 and its type's least zero point."""

    beta: float = 1.0


class LayerNorm(Operator):
    """x[..., C], gamma[C], beta[C], over the last axis."""

    epsilon: float = 1e-5


class Lstm(Operator):
    """The recurrence of a float LSTM: gates[T,N,4H], constant weights[4H,H], h[N,H], c[N,H] give y[T,N,H], last c.

    `gates` is the input's projection, bias included. The order along 4H is input, forget, cell, output.
    """

    cell_limit: float | None = None
    """The bound on the magnitude of c."""


class QuantizedLstm(Operator):
    """TFLite Micro's LSTM: x[T,N,K], weights[4H,K], bias[4H], recurrent weights[4H,H], h[N,H], c[N,H] give y, last c.

    x, h and y[T,N,H] are int8, and y is quantized as h is. c is symmetric int16 with a power of two for its scale.
    Weights are symmetric int8 constants in the order of `Lstm`, and the bias is as for `Dense`.
    """

    cell_limit: float | None = None
    """The real bound on the magnitude of c."""


BinaryKind = Literal[
    "add", "sub", "mul", "div", "floor_div", "pow", "max", "min", "prelu", "equal", "less", "less_equal", "and", "or"
]


class Binary(Clipping):
    """With NumPy's broadcasting, on floats, integers of one type, or bools. Comparisons give bool.

    Integer `div` truncates, and integer division by zero gives 0. `pow` and `prelu` take floats only. Quantized:
    add, sub and mul, which rescale, and max and min, whose operands and result share one quantization.
    """

    kind: BinaryKind


UnaryKind = Literal[
    "neg", "abs", "not", "floor", "ceil", "round", "sqrt", "rsqrt", "reciprocal", "exp", "log", "erf", "tanh",
    "sigmoid", "silu", "gelu", "gelu_tanh", "hard_sigmoid", "hard_swish", "leaky_relu",
]  # fmt: skip


class Unary(Operator):
    """On floats; neg and abs on integers too, and `not` on bools. `round` takes ties to even.

    `hard_sigmoid` is clip(alpha * x + beta, 0, 1), and `leaky_relu` has the slope alpha. Quantized, it is a table:
    TFLite Micro's where that defines one for these quantizations, else dequantize, apply, quantize.
    """

    kind: UnaryKind
    alpha: float = 0.0
    beta: float = 0.0


class Clip(Clipping):
    """ReLU and its kin, on any number. Quantized, it rescales first, so with no bounds it is a requantize."""


class Table(Operator):
    """8-bit x and a constant table[256] of the result's type give table[x - least value of x's type]."""


class Quantize(Operator):
    """Float to the result's quantization, dividing in float32 and saturating. NaN gives the zero point.

    "away" (TFLite) and "even" (ONNX) round x / scale, then add the zero point. The driver adds first, rounds ties
    away, turns NaN into 0 and takes any integer type; "driver" saturates signed types at -max, "driver_full" at min.
    """

    rounding: Literal["away", "even", "driver", "driver_full"] = "away"


class Dequantize(Operator):
    """(float32(q) - float32(zero_point)) * float32(scale), from any integer type."""


class Cast(Operator):
    """To the result's type, ignoring quantization. Floats truncate and saturate, NaN gives 0, and integers wrap."""


class Where(Operator):
    """condition, a, b, with broadcasting."""


class Movement(Operator):
    """An operator that only moves values of any type. Its data operands and result share type and quantization.

    Floats may differ in width.
    """


class Reshape(Movement):
    """To the result's shape."""


class Expand(Movement):
    """Broadcast to the result's shape."""


class Transpose(Movement):
    axes: tuple[int, ...]


class Slice(Movement):
    """Along each axis, as many elements as the result has, from `starts` in `steps`, which may be negative."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]


class Concat(Movement):
    axis: int


class Pad(Movement):
    """Adds `before` and `after` cells to each axis. `value` is real: quantized, 0 is the zero point."""

    before: tuple[int, ...]
    after: tuple[int, ...]
    value: float = 0.0


class Gather(Movement):
    """`np.take(data, indices, axis)`. A negative index counts from the end; one outside the axis is an error."""

    axis: int


class Resize(Movement):
    """x[N,H,W,C], read at the given source coordinates, which lie inside the image, with bilinear interpolation.

    Whole coordinates make it a nearest-neighbour resize. Quantized, fractions are rounded to 1/1024, and the
    weighted sum of the raw values rounds away from zero.
    """

    rows: tuple[float, ...]
    columns: tuple[float, ...]


class Foreign(Operator):
    """Any other operator, as an ONNX model with fixed shapes whose inputs and outputs are the node's, in order."""

    op_type: str
    model: bytes
    fallback_reason: str = ""
    """Why ONNX's reference runs it instead of code from TVM. Empty until TVM has refused it or been found wrong."""
