"""Builds a list of nodes from NumPy-like calls, working out shapes and folding whatever is constant."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from hybrid.graph import Node, Tensor, constant, interpreter, limits, ops
from hybrid.graph.operators import Shape
from tvm_ext.errors import Error

_COMPARISONS = ("equal", "less", "less_equal")


@dataclasses.dataclass(frozen=True, eq=False)
class Dequantized(Tensor):
    """A float constant that the source stores in 8 bits: every value is a whole multiple of its scale."""

    scales: np.ndarray = dataclasses.field(kw_only=True, repr=False)
    """Broadcastable to the data."""


def rearranged(tensor: Tensor, move: Callable[[np.ndarray], np.ndarray]) -> Tensor:
    """A constant with its elements moved by a NumPy function."""
    assert tensor.data is not None
    data = move(tensor.data)
    if isinstance(tensor, Dequantized):
        scales = (
            tensor.scales.reshape(()) if tensor.scales.size == 1 else move(np.broadcast_to(tensor.scales, tensor.shape))
        )
        return Dequantized("", data.shape, tensor.dtype, data=data, scales=scales)
    return constant(data, quantization=tensor.quantization)


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    """The transposition that undoes this one."""
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def permuted(values: Sequence[int], axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(values[axis] for axis in axes)


def replaced(values: Sequence[int], axis: int, value: int) -> tuple[int, ...]:
    return (*values[:axis], value, *values[axis + 1 :])


def broadcast_shape(tensors: Iterable[Tensor]) -> Shape:
    shapes = [tensor.shape for tensor in tensors]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise Error(f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast") from None


class Builder:
    """New tensors have no name. A call that would change nothing returns its operand."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.sources: tuple[str, ...] = ()
        """What the nodes that are emitted from now on will list."""

    @contextlib.contextmanager
    def unattributed(self) -> Iterator[None]:
        """For nodes that do no source node's work, such as the changes of layout around a convolution."""
        sources, self.sources = self.sources, ()
        try:
            yield
        finally:
            self.sources = sources

    def add(self, node: Node) -> tuple[Tensor, ...]:
        """The node's results. If they are empty or it reads no variable, it is dropped and they are constants."""
        for tensor in node.outputs:
            limits.check_shape(tensor.name or node.name, tensor.shape, np.dtype(tensor.dtype).itemsize)
        arrays = [tensor.data for tensor in node.inputs if tensor.data is not None]
        if not any(tensor.size for tensor in node.outputs):
            results = [np.empty(tensor.shape, tensor.dtype) for tensor in node.outputs]
        elif len(arrays) == len(node.inputs):
            results = interpreter.evaluate(node, arrays)
        else:
            self.nodes.append(node)
            return node.outputs
        return tuple(dataclasses.replace(t, data=data) for t, data in zip(node.outputs, results, strict=True))

    def emit(
        self, op: ops.Operator, inputs: Sequence[Tensor], shape: Sequence[int], dtype: str | None = None
    ) -> Tensor:
        """One node with one result, which has the first operand's type and quantization unless `dtype` is given."""
        first = inputs[0]
        result = Tensor("", tuple(shape), dtype or first.dtype, None if dtype else first.quantization)
        return self.emit_into(result, op, inputs)

    def emit_into(self, result: Tensor, op: ops.Operator, inputs: Sequence[Tensor]) -> Tensor:
        return self.add(Node(op, tuple(inputs), (result,), self.sources))[0]

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if tuple(shape) == x.shape:
            return x
        if math.prod(shape) != x.size:
            raise Error(f"{list(x.shape)} cannot be reshaped to {list(shape)}")
        if x.data is not None:
            limits.check_shape(x.name, shape, x.data.itemsize)
            return rearranged(x, lambda data: data.reshape(shape))
        return self.emit(ops.Reshape(), [x], shape)

    def with_rank(self, x: Tensor, rank: int) -> Tensor:
        """With leading axes of size 1, as broadcasting adds them."""
        return self.reshape(x, (1,) * (rank - len(x.shape)) + x.shape)

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        if list(axes) == sorted(axes):
            return x
        if x.data is not None:
            return rearranged(x, lambda data: data.transpose(axes))
        return self.emit(ops.Transpose(tuple(axes)), [x], permuted(x.shape, axes))

    def expand(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if math.prod(shape) == x.size:
            return self.reshape(x, shape)
        return self.emit(ops.Expand(), [self.with_rank(x, len(shape))], shape)

    def slice(self, x: Tensor, ranges: dict[int, range]) -> Tensor:
        """`ranges` holds the indices to keep along some of the axes."""
        kept = [ranges.get(axis, range(size)) for axis, size in enumerate(x.shape)]
        if kept == [range(size) for size in x.shape]:
            return x
        op = ops.Slice(tuple(r.start for r in kept), tuple(r.step if len(r) > 1 else 1 for r in kept))
        return self.emit(op, [x], [len(r) for r in kept])

    def split(self, x: Tensor, axis: int, sizes: Iterable[int]) -> list[Tensor]:
        parts, start = [], 0
        for size in sizes:
            parts.append(self.slice(x, {axis: range(start, start + size)}))
            start += size
        return parts

    def pick(self, x: Tensor, axis: int, index: int) -> Tensor:
        """One index of an axis, which is dropped."""
        return self.reshape(self.slice(x, {axis: range(index, index + 1)}), x.shape[:axis] + x.shape[axis + 1 :])

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        filled = [part for part in parts if part.shape[axis]] or parts[:1]
        if len(filled) == 1:
            return filled[0]
        return self.emit(ops.Concat(axis), filled, replaced(parts[0].shape, axis, sum(p.shape[axis] for p in parts)))

    def stack(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return self.concat([self.reshape(p, (*p.shape[:axis], 1, *p.shape[axis:])) for p in parts], axis)

    def gather(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        return self.emit(ops.Gather(axis), [x, indices], x.shape[:axis] + indices.shape + x.shape[axis + 1 :])

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        """The result is never quantized."""
        return x if x.dtype == dtype and not x.quantization else self.emit(ops.Cast(), [x], x.shape, dtype)

    def unary(self, kind: ops.UnaryKind, x: Tensor, alpha: float = 0.0, beta: float = 0.0) -> Tensor:
        return self.emit(ops.Unary(kind, alpha, beta), [x], x.shape)

    def clip(self, x: Tensor, low: float | None, high: float | None) -> Tensor:
        return x if low is None and high is None else self.emit(ops.Clip(low=low, high=high), [x], x.shape)

    def binary(self, kind: ops.BinaryKind, a: Tensor, b: Tensor | float) -> Tensor:
        if not isinstance(b, Tensor):
            b = constant(np.array(b, a.dtype))
        dtype = "bool" if kind in _COMPARISONS else None
        return self.emit(ops.Binary(kind), [a, b], broadcast_shape([a, b]), dtype)

    def where(self, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return self.emit(ops.Where(), [condition, a, b], broadcast_shape([condition, a, b]), a.dtype)

    def reduce(self, op: ops.Reduce, x: Tensor) -> Tensor:
        return self.emit(op, [x], [1 if axis in op.axes else size for axis, size in enumerate(x.shape)])

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """Of operands with at least two axes."""
        rank = max(len(a.shape), len(b.shape))
        a, b = self.with_rank(a, rank), self.with_rank(b, rank)
        leading = [m if n == 1 else n for m, n in zip(a.shape[:-2], b.shape[:-2], strict=True)]
        if a.shape[-1] != b.shape[-2] or any(m not in (1, n) for m, n in zip(a.shape, leading, strict=False)):
            raise Error(f"matrices of shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
        return self.emit(ops.MatMul(), [a, b], (*leading, a.shape[-2], b.shape[-1]))
