"""Seeded random graphs over all operators. Values are computed as a graph grows, so that its ranges suit them."""

import dataclasses
import math
import random
import typing

import numpy as np

from hybrid.graph import Graph, Node, Quantization, Tensor, constant, interpreter, ops, validation
from tvm_ext.errors import Error

FLOATS, QUANTIZED = ("fp32", "fp16"), ("int8", "uint8")
INTEGERS = ("plain int8", "plain uint8", "plain int16", "plain int32", "plain uint32", "plain int64")
REALS = (*FLOATS, *QUANTIZED)
NUMBERS = (*REALS, *INTEGERS)
ENCODINGS = (*NUMBERS, "bool")
FAMILIES = ("int8", "fp32", "int8", "fp16", "uint8", "mixed", "integers")

_DTYPES = {"fp32": "float32", "fp16": "float16"} | {name: name.split()[-1] for name in ENCODINGS[2:]}
_CHANNELS = (1, 1, 2, 3, 3, 4, 5, 7, 8, 10, 12, 15, 16, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 80, 96, 130, 200, 257)
_MOST_VALUES = 60_000
_LARGEST_REUSED = 200


def random_graph(seed, family=None, operators=None, nodes=None):
    """A graph and one set of inputs. `family` is one of `FAMILIES`, and `operators` are keys of `OPERATORS`."""
    builder = _Builder(seed, family or FAMILIES[seed % len(FAMILIES)])
    names = list(operators or (*OPERATORS, *("conv", "depthwise", "dense", "binary", "unary") * 3))
    count = nodes or builder.random.randint(1, 7)
    while len(builder.nodes) < count:
        try:
            OPERATORS[builder.random.choice(names)](builder)
        except _Unfit:
            continue
    return builder.finish()


def encoding(tensor):
    if tensor.quantization or tensor.dtype == "bool":
        return tensor.dtype
    return {"float32": "fp32", "float16": "fp16"}.get(tensor.dtype, f"plain {tensor.dtype}")


class _Unfit(Exception):
    """The random choices gave no valid node, or too large a one."""


class _Builder:
    def __init__(self, seed, family):
        self.random, self.generator = random.Random(seed), np.random.default_rng(seed)
        self.family = {"mixed": ENCODINGS, "integers": (*INTEGERS, "bool")}.get(family, (family,))
        self.nodes, self.values, self.reusable = [], {}, []

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def encoding(self, allowed):
        """One of the family if possible. Now and then an operator that takes none of those joins in all the same."""
        if not (preferred := [name for name in allowed if name in self.family]) and (
            self.family == ("fp32",) or self.chance(0.7)
        ):
            raise _Unfit
        return self.random.choice(preferred or allowed)

    def shape(self, rank=None):
        rank = self.pick(0, 1, 2, 2, 3, 3, 4, 4, 4, 4, 5) if rank is None else rank
        if rank == 4:
            sizes = (self.pick(1, 1, 1, 2, 3), *(self.pick(1, 2, 3, 5, 7, 8, 11, 14, 19, 33) for _ in range(2)))
        else:
            sizes = tuple(self.pick(1, 1, 2, 3, 4, 7, 13) for _ in range(rank - 1))
        return (*sizes, self.pick(*_CHANNELS))[:rank]

    def quantization(self, dtype, low=-2.0, high=2.0):
        """Mostly one that covers the range, and sometimes one far too fine or coarse, or with a lopsided zero."""
        least, low, high = np.iinfo(dtype).min, min(low, 0), max(high, 0)
        scale = max(high - low, 1e-6) / 255
        zero_point = least + round(-low / scale)
        if self.chance(0.2):
            scale *= 2 ** self.pick(self.random.uniform(-3, 3), self.random.uniform(-14, 14))
        if self.chance(0.1):
            scale = 2.0 ** round(math.log2(scale))
        if self.chance(0.2):
            zero_point = least + self.pick(0, 1, 127, 128, 254, 255)
        return Quantization(float(np.float32(scale)), int(zero_point))

    def array(self, shape, dtype, quantized=False):
        if math.prod(shape) > 4 * _MOST_VALUES:
            raise _Unfit
        if dtype == "bool":
            return np.asarray(self.generator.random(shape) < 0.5)
        if dtype.startswith("float"):
            values = self.generator.normal(0, self.pick(0.5, 1, 1, 3), shape)
            return np.asarray(np.round(2 * values) / 2 if self.chance(0.2) else values, dtype)
        limits = np.iinfo(dtype)
        if self.chance(0.1):
            return np.asarray(self.generator.choice(np.array([limits.min, limits.max], dtype), shape))
        low, high = (limits.min, limits.max) if quantized or self.chance(0.3) else (max(limits.min, -9), 9)
        return np.asarray(self.generator.integers(low, high, shape, dtype, endpoint=True))

    def fresh(self, shape, kind, *, fixed=False, like=None, data=None):
        """A new input, or a constant if `fixed`."""
        dtype = _DTYPES[kind]
        quantization = like.quantization if like else self.quantization(dtype) if kind in QUANTIZED else None
        data = self.array(shape, dtype, kind in QUANTIZED) if data is None else np.asarray(data, dtype)
        tensor = Tensor(f"t{len(self.values)}", tuple(shape), dtype, quantization, data if fixed else None)
        self.values[tensor] = data
        return tensor

    def operand(self, allowed, rank=None, least_rank=0):
        """Mostly the latest tensor that fits, so that chains form; else an earlier one or a new input."""
        fitting = [
            t
            for t in self.reusable
            if encoding(t) in allowed and rank in (None, len(t.shape)) and len(t.shape) >= least_rank
        ]
        if fitting and self.chance(0.92):
            return fitting[-1] if self.chance(0.75) else self.random.choice(fitting)
        if len(shape := self.shape(rank)) < least_rank or math.prod(shape) > _MOST_VALUES:
            raise _Unfit
        return self.fresh(shape, self.encoding(allowed))

    def partner(self, x, shape, *, same_quantization=False):
        """A second operand of the same kind as `x`."""
        kind = self.result_encoding(x)
        fitting = [
            t
            for t in (*self.reusable, x)
            if (t.shape, encoding(t)) == (tuple(shape), kind)
            and (t.quantization == x.quantization or not same_quantization)
        ]
        if fitting and self.chance(0.6):
            return self.random.choice(fitting)
        return self.fresh(shape, kind, fixed=self.chance(0.5), like=x if same_quantization else None)

    def result_encoding(self, x):
        return self.pick(*FLOATS) if x.is_float and len(self.family) > 1 else encoding(x)

    def bounds(self, x):
        if encoding(x) not in REALS:
            return {}
        low, high = self.pick(
            (None, None), (None, None), (0.0, None), (0.0, None), (0.0, 6.0), (-1.0, 1.0), (None, 0.3)
        )
        return {"low": low, "high": high}

    def add(self, op, inputs, *shapes, kind=None, quantization=None, keeps_quantization=False):
        """Appends a node. Its results are of the first operand's kind, unless `kind` says otherwise."""
        if any(not 0 < math.prod(shape) <= _MOST_VALUES or min(shape, default=1) < 1 for shape in shapes):
            raise _Unfit
        kind, name = kind or self.result_encoding(inputs[0]), f"n{len(self.nodes)}"
        if keeps_quantization:
            quantization = inputs[0].quantization
        provisional = quantization or (Quantization(1.0) if kind in QUANTIZED else None)
        outputs = tuple(Tensor(f"{name}:{i}", tuple(s), _DTYPES[kind], provisional) for i, s in enumerate(shapes))
        self.append(op, inputs, outputs, chooses_quantization=provisional and not quantization)

    def append(self, op, inputs, outputs, *, chooses_quantization=False):
        node = Node(op, tuple(inputs), outputs, (f"n{len(self.nodes)}",))
        try:
            validation.check_node(node)
        except Error as error:
            raise _Unfit from error
        if chooses_quantization:
            quantization = self.quantization(node.output.dtype, *self._real_range(node))
            node = dataclasses.replace(node, outputs=(dataclasses.replace(node.output, quantization=quantization),))
        results = interpreter.evaluate(node, [self.values[t] if t.data is None else t.data for t in inputs])
        if any(array.dtype == np.float16 and np.isinf(array).any() for array in results):
            raise _Unfit
        self.nodes.append(node)
        self.values.update(zip(node.outputs, results, strict=True))
        for tensor in (*inputs, *node.outputs):
            if tensor.data is None and tensor not in self.reusable and self._is_tame(tensor):
                self.reusable.append(tensor)

    def _is_tame(self, tensor):
        if tensor.quantization:
            return tensor.dtype in QUANTIZED
        return not tensor.is_float or np.abs(self.values[tensor]).max() <= _LARGEST_REUSED

    def _real_range(self, node):
        """The range of what the node would give in floats."""
        arrays = [_real(t, self.values[t] if t.data is None else t.data) for t in node.inputs]
        if isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.Dense):
            of_weights = node.inputs[1].quantization
            arrays[2] *= node.inputs[0].quantization.scale * np.float32(of_weights.channel_scales or of_weights.scale)
        if not isinstance(node.op, ops.Quantize | ops.Table | ops.Cast):
            result = Tensor("", node.output.shape, "float32")
            arrays = interpreter.evaluate(Node(node.op, tuple(map(constant, arrays)), (result,)), arrays)
        finite = arrays[0][np.abs(arrays[0]) < 1e6]
        return float(finite.min(initial=0)), float(finite.max(initial=0))

    def finish(self):
        made = [tensor for node in self.nodes for tensor in node.outputs]
        read = dict.fromkeys(tensor for node in self.nodes for tensor in node.inputs)
        inputs = tuple(tensor for tensor in read if tensor.data is None and tensor not in made)
        outputs = tuple(tensor for tensor in made if tensor not in read or self.chance(0.15))
        source_ops = {node.name: type(node.op).__name__ for node in self.nodes}
        graph = Graph(inputs, outputs, tuple(self.nodes), source_ops, tuple(tensor.name for tensor in outputs))
        return graph, [self.values[tensor] for tensor in inputs]


def _real(tensor, array):
    if (quantization := tensor.quantization) is None:
        return array.astype(np.float32)
    scales = np.reshape(quantization.channel_scales or quantization.scale, (-1, *[1] * (array.ndim - 1)))
    return ((array.astype(np.float64) - quantization.zero_point) * scales).astype(np.float32).reshape(array.shape)


def _weights_and_bias(b, x, shape):
    spread = 1 / math.sqrt(math.prod(shape[1:]))
    if x.is_float:
        weights = b.array(shape, "float32") * spread
        return constant(weights.astype(_DTYPES[b.result_encoding(x)])), constant(b.array(shape[:1], "float32"))
    scale = float(np.float32(spread / 64))
    if x.dtype == "uint8":
        quantization = Quantization(scale, b.pick(0, 128, 255, b.random.randrange(256)))
    elif b.chance(0.25):
        quantization = Quantization(scale, b.pick(0, 0, 0, b.random.randrange(-128, 128)))
    else:
        exponents = b.generator.uniform(b.pick(-2, -2, -2, -30), 1, shape[0])
        quantization = Quantization(scale, 0, tuple((scale * 2**exponents).astype(np.float32).tolist()))
    reach = b.pick(1, 2**10, 2**14, 2**14, 2**30)
    bias = b.generator.integers(-reach, reach, shape[0], np.int32)
    return constant(b.array(shape, x.dtype, quantized=True), quantization=quantization), constant(bias)


def _window(b, x):
    """A kernel size and the attributes of a `Windowed` operator."""
    kernel = b.pick((1, 1), (1, 1), (3, 3), (3, 3), (2, 2), (5, 5), (b.random.randint(1, 7), b.random.randint(1, 7)))
    strides = b.pick((1, 1), (1, 1), (1, 1), (2, 2), (b.random.randint(1, 4), b.random.randint(1, 4)))
    dilations = (b.random.randint(1, 3), b.random.randint(1, 3)) if b.chance(0.2) else (1, 1)
    total = [(size - 1) * dilation for size, dilation in zip(kernel, dilations, strict=True)]
    same = (*(size // 2 for size in total), *(size - size // 2 for size in total))
    padding = b.pick(same, same, (0, 0, 0, 0), tuple(b.random.randint(0, 3) for _ in range(4)))
    return kernel, {"strides": strides, "dilations": dilations, "padding": padding, **b.bounds(x)}


def _slid_shape(op, x, kernel, channels):
    sizes = []
    for i in (0, 1):
        span, padding = (kernel[i] - 1) * op.dilations[i] + 1, op.padding[i] + op.padding[2 + i]
        if isinstance(op, ops.ConvTranspose):
            sizes.append((x.shape[1 + i] - 1) * op.strides[i] + span - padding)
        else:
            sizes.append((x.shape[1 + i] + padding - span) // op.strides[i] + 1)
    return x.shape[0], *sizes, channels


def _conv(b, operator=ops.Conv, grouping="none"):
    x = b.operand(REALS, 4)
    kernel, attributes = _window(b, x)
    channels, groups, results = x.shape[3], 1, b.pick(*_CHANNELS)
    if grouping == "depthwise":
        groups, results = channels, channels * b.pick(1, 1, 1, 1, 2, 3)
    elif grouping == "any":
        groups = b.pick(*(n for n in range(1, channels + 1) if channels % n == 0))
        results = groups * b.pick(1, 2, 3, 8, 17)
    if operator is ops.ConvTranspose and b.chance(0.3):
        attributes["padding"] = (*attributes["padding"][:2], -b.pick(0, 1, 2), -b.pick(0, 1, 2))
    op = operator(groups=groups, **attributes)
    constants = _weights_and_bias(b, x, (results, *kernel, channels // groups))
    b.add(op, (x, *constants), _slid_shape(op, x, kernel, results))


def _dense(b):
    x, results = b.operand(REALS, least_rank=1), b.pick(*_CHANNELS)
    b.add(ops.Dense(**b.bounds(x)), (x, *_weights_and_bias(b, x, (results, x.shape[-1]))), (*x.shape[:-1], results))


def _mat_mul(b):
    x, columns = b.operand(REALS, least_rank=2), b.pick(*_CHANNELS)
    leading = tuple(b.pick(size, size, 1) if size > 1 else b.pick(1, 1, 3) for size in x.shape[:-2])
    shape = (*np.broadcast_shapes(x.shape[:-2], leading), x.shape[-2], columns)
    b.add(ops.MatMul(), (x, b.partner(x, (*leading, x.shape[-1], columns))), shape)


def _pool(b, operator):
    x = b.operand(REALS, 4)
    kernel, attributes = (x.shape[1:3], {}) if b.chance(0.2) else _window(b, x)
    if operator is ops.AveragePool:
        attributes["count_padding"] = x.is_float and b.chance(0.4)
    op = operator(kernel=kernel, **attributes)
    b.add(op, (x,), _slid_shape(op, x, kernel, x.shape[3]), keeps_quantization=True)


def _reduce(b):
    x, kind = b.operand(NUMBERS, least_rank=1), b.pick("mean", "mean", "sum", "max", "min")
    rank = len(x.shape)
    axes = (
        (1, 2)
        if rank == 4 and b.chance(0.4)
        else tuple(sorted(b.random.sample(range(rank), b.pick(1, rank, 1 + rank // 2))))
    )
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    b.add(ops.Reduce(kind, axes), (x,), shape, keeps_quantization=kind in ("max", "min"))


def _arg_reduce(b):
    x = b.operand(ENCODINGS, least_rank=1)
    axis = b.random.randrange(len(x.shape))
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    b.add(ops.ArgReduce(b.pick("max", "min"), axis), (x,), shape, kind=b.pick("plain int32", "plain int64"))


def _softmax(b):
    x = b.operand(REALS, least_rank=1)
    quantization = x.quantization and Quantization(1 / 256, int(np.iinfo(x.dtype).min))
    b.add(ops.Softmax(b.pick(1.0, 1.0, 0.125, 2.5)), (x,), x.shape, quantization=quantization)


def _layer_norm(b):
    x = b.operand(FLOATS, least_rank=1)
    b.add(ops.LayerNorm(b.pick(1e-5, 1e-3)), (x, *(b.partner(x, x.shape[-1:]) for _ in range(2))), x.shape)


def _lstm(b):
    steps, batch, width = b.pick(1, 2, 6), b.pick(1, 1, 3), b.pick(*_CHANNELS[:-3])
    gates = b.fresh((steps, batch, 4 * width), b.encoding(FLOATS))
    weights, _ = _weights_and_bias(b, gates, (4 * width, width))
    state = [b.partner(gates, (batch, width)) for _ in range(2)]
    b.add(ops.Lstm(), (gates, weights, *state), (steps, batch, width), (batch, width))


def _quantized_lstm(b):
    steps, batch, depth, width = b.pick(1, 2, 6), b.pick(1, 1, 3), b.pick(*_CHANNELS), b.pick(*_CHANNELS[:-3])
    x, h = b.fresh((steps, batch, depth), b.encoding(("int8",))), b.fresh((batch, width), "int8")
    c = b.fresh(
        (batch, width), "plain int16", like=Tensor("", (), "int16", Quantization(2.0 ** -b.pick(9, 11, 12, 15)))
    )
    (weights, bias), (recurrent, _) = (_weights_and_bias(b, x, (4 * width, size)) for size in (depth, width))
    outputs = (dataclasses.replace(h, name="y", shape=(steps, batch, width)), dataclasses.replace(c, name="last"))
    b.append(ops.QuantizedLstm(cell_limit=b.pick(None, 1.0, 10.0)), (x, weights, bias, recurrent, h, c), outputs)


def _broadcastable(b, shape):
    """A shape that broadcasts with `shape`."""
    mixed = tuple(b.pick(size, 1) if size > 1 else b.pick(1, 1, 3) for size in shape)
    return b.pick(shape, shape, shape, shape[-1:], (), mixed, mixed[1:])


def _binary(b):
    kind = b.pick(*typing.get_args(ops.BinaryKind), *("add", "mul") * 4)
    compares, selects = kind in ("equal", "less", "less_equal"), kind in ("max", "min")
    allowed = ("bool",) if kind in ("and", "or") else FLOATS if kind in ("pow", "prelu") else NUMBERS
    x = b.operand((*FLOATS, *INTEGERS) if compares or "div" in kind else allowed)
    operands = [x, b.partner(x, _broadcastable(b, x.shape), same_quantization=selects)]
    b.random.shuffle(operands)
    op, shape = ops.Binary(kind, **({} if compares else b.bounds(x))), np.broadcast_shapes(*(t.shape for t in operands))
    b.add(op, operands, shape, kind="bool" if compares else None, keeps_quantization=selects)


def _unary(b):
    kind = b.pick(*typing.get_args(ops.UnaryKind))
    x = b.operand(("bool",) if kind == "not" else NUMBERS if kind in ("neg", "abs") else REALS)
    standard = {"sigmoid": Quantization(1 / 256, -128), "tanh": Quantization(1 / 128, 0)}.get(kind)
    quantization = standard if encoding(x) == "int8" and b.chance(0.6) else None
    coefficients = {"hard_sigmoid": (b.pick(0.2, 1 / 6), 0.5), "leaky_relu": (b.pick(0.01, 0.3, 1.5, -0.2),)}
    b.add(ops.Unary(kind, *coefficients.get(kind, ())), (x,), x.shape, quantization=quantization)


def _clip(b):
    x = b.operand(NUMBERS)
    kind = b.pick(*QUANTIZED) if x.quantization and b.chance(0.2) else None
    b.add(ops.Clip(**(b.bounds(x) or {"low": b.pick(0.0, None), "high": 5.0})), (x,), x.shape, kind=kind)


def _table(b):
    x = b.operand((*QUANTIZED, *INTEGERS[:2]))
    table = b.fresh((256,), b.pick(encoding(x), encoding(x), *ENCODINGS), fixed=True)
    b.add(ops.Table(), (x, table), x.shape, kind=encoding(table), quantization=table.quantization)


def _quantize(b):
    x, rounding = b.operand(FLOATS), b.pick("away", "even", "driver", "driver_full")
    if rounding.startswith("driver") and len(b.family) > 1 and b.chance(0.3):
        b.add(ops.Quantize(rounding), (x,), x.shape, kind=b.pick(*INTEGERS), quantization=Quantization(2.0**-14))
    else:
        b.add(ops.Quantize(rounding), (x,), x.shape, kind=b.encoding(QUANTIZED))


def _dequantize(b):
    x = b.operand(QUANTIZED)
    b.add(ops.Dequantize(), (x,), x.shape, kind=b.pick(*FLOATS))


def _cast(b):
    x = b.operand(ENCODINGS)
    b.add(ops.Cast(), (x,), x.shape, kind=b.encoding((*FLOATS, *INTEGERS, "bool")))


def _where(b):
    x = b.operand(ENCODINGS)
    masks = [t for t in b.reusable if t.dtype == "bool" and t.shape == x.shape]
    condition = masks[-1] if masks else b.fresh(_broadcastable(b, x.shape), "bool", fixed=b.chance(0.3))
    operands = (condition, x, b.partner(x, b.pick(x.shape, x.shape[-1:], ()), same_quantization=True))
    shape = np.broadcast_shapes(*(tensor.shape for tensor in operands))
    b.add(ops.Where(), operands, shape, kind=b.result_encoding(x), quantization=x.quantization)


def _moved(b, op, operands, shape):
    b.add(op, operands, shape, keeps_quantization=True)


def _reshape(b):
    x = b.operand(ENCODINGS)
    shape, rest = [], x.size
    for _ in range(b.pick(0, 1, 1, 2, 3, 3, 3)):
        shape.append(b.pick(*(n for n in range(1, min(rest, 300) + 1) if rest % n == 0)))
        rest //= shape[-1]
    _moved(b, ops.Reshape(), (x,), (rest, *shape) if b.chance(0.5) else (*sorted(shape), rest))


def _expand(b):
    x = b.operand(ENCODINGS)
    shape = [size if size > 1 else b.pick(1, 2, 5, 17) for size in x.shape]
    _moved(b, ops.Expand(), (x,), (2, *shape) if len(shape) < 4 and b.chance(0.5) else shape)


def _transpose(b):
    x = b.operand(ENCODINGS, least_rank=2)
    axes = tuple(b.random.sample(range(len(x.shape)), len(x.shape)))
    axes = b.pick(axes, (0, 2, 3, 1), (0, 3, 1, 2)) if len(axes) == 4 else axes
    _moved(b, ops.Transpose(axes), (x,), [x.shape[axis] for axis in axes])


def _slice(b):
    x, parts = b.operand(ENCODINGS, least_rank=1), []
    for size in x.shape:
        start, step = (0, 1) if b.chance(0.5) else (b.random.randrange(size), b.pick(1, 1, 2, 3, -1, -2))
        most = len(range(start, size if step > 0 else -1, step))
        parts.append((start, step, b.pick(most, most, b.random.randint(1, most))))
    starts, steps, shape = zip(*parts, strict=True)
    _moved(b, ops.Slice(starts, steps), (x,), shape)


def _concat(b):
    x = b.operand(ENCODINGS, least_rank=1)
    axis = b.pick(len(x.shape) - 1, b.random.randrange(len(x.shape)))
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    sizes = [b.pick(x.shape[axis], x.shape[axis], 1, 3, 16) for _ in range(b.pick(0, 1, 1, 1, 2, 4))]
    parts = [x, *(b.partner(x, (*before, size, *after), same_quantization=True) for size in sizes)]
    b.random.shuffle(parts)
    _moved(b, ops.Concat(axis), parts, (*before, x.shape[axis] + sum(sizes), *after))


def _pad(b):
    x = b.operand(ENCODINGS, least_rank=1)
    padded = (1, 2) if len(x.shape) == 4 and b.chance(0.5) else range(len(x.shape))
    before, after = (tuple(b.pick(0, 0, 1, 3) * (axis in padded) for axis in range(len(x.shape))) for _ in range(2))
    shape = [sum(sizes) for sizes in zip(before, x.shape, after, strict=True)]
    _moved(b, ops.Pad(before, after, b.pick(0.0, 0.0, 1.0)), (x,), shape)


def _gather(b):
    x = b.operand(ENCODINGS, least_rank=1)
    axis, shape = b.random.randrange(len(x.shape)), b.pick((), (1,), (5,), (2, 9))
    data = b.generator.integers(-x.shape[axis], x.shape[axis], shape)
    indices = b.fresh(shape, b.pick("plain int32", "plain int64"), fixed=b.chance(0.5), data=data)
    _moved(b, ops.Gather(axis), (x, indices), (*x.shape[:axis], *shape, *x.shape[axis + 1 :]))


def _resize(b):
    x, nearest = b.operand(REALS, 4), b.chance(0.5)

    def coordinates(size):
        count = b.pick(2 * size, 2 * size, size, b.random.randint(1, 20))
        places = np.clip((np.arange(count) + 0.5) * size / count - 0.5, 0, size - 1)
        return tuple((np.round(places) if nearest else places).astype(np.float32).tolist())

    rows, columns = coordinates(x.shape[1]), coordinates(x.shape[2])
    _moved(b, ops.Resize(rows, columns), (x,), (x.shape[0], len(rows), len(columns), x.shape[3]))


def _foreign(b):
    from hybrid.importers.foreign import foreign_node

    x = b.operand(("fp32",), least_rank=1)
    b.add(foreign_node(b.pick("Sin", "Softsign", "Atan"), [x]).op, (x,), x.shape, kind="fp32")


OPERATORS = {
    "conv": _conv,
    "depthwise": lambda b: _conv(b, grouping="depthwise"),
    "grouped_conv": lambda b: _conv(b, grouping="any"),
    "conv_transpose": lambda b: _conv(b, ops.ConvTranspose, b.pick("none", "any")),
    "max_pool": lambda b: _pool(b, ops.MaxPool),
    "average_pool": lambda b: _pool(b, ops.AveragePool),
} | {
    grow.__name__[1:]: grow
    for grow in (
        _dense, _mat_mul, _reduce, _arg_reduce, _softmax, _layer_norm, _lstm, _binary, _unary, _clip, _table, _quantize,
        _dequantize, _cast, _where, _reshape, _expand, _transpose, _slice, _concat, _pad, _gather, _resize, _foreign,
        _quantized_lstm,
    )
}  # fmt: skip
