"""The importers' builder, made to check each node as it is added, since a TFLite file vouches for nothing."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from hybrid.graph import Node, Tensor, constant, limits, ops, signatures, validation
from hybrid.graph.operators import Shape
from hybrid.importers import builder
from hybrid.importers.builder import broadcast_shape
from tvm_ext.errors import Error

_FOLDED_GROWTH_BYTES = 1 << 22
"""A constant that is this much larger than what it is made from, widening aside, is left to be computed at run time."""

_LONGEST_COUNT = 1 << 24

MOST_ROUNDS = 10_000
"""For a loop or a recurrence that is unrolled."""


def need(condition: object, complaint: str) -> None:
    """Refuse the operator with a clause that can follow its name."""
    if not condition:
        raise Error(complaint)


def axis_within(axis: int, rank: int) -> int:
    """An axis that may count from the end, counted from the start."""
    need(-rank <= axis < rank, f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def with_size(shape: Shape, axis: int, *sizes: int) -> Shape:
    """A shape with none, one or several sizes in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


class Builder(builder.Builder):
    def __init__(self) -> None:
        super().__init__()
        # The body of a loop would otherwise make a new copy of its dequantized weights in each round.
        self._folded: dict[object, tuple[Tensor, ...]] = {}

    def add(self, node: Node) -> tuple[Tensor, ...]:
        for output in node.outputs:
            validation.check_tensor(output)
        signatures.check(node.op, node.inputs, node.outputs)
        limits.check_node_count(len(self.nodes) + 1)
        if any(tensor.data is None for tensor in node.inputs):
            return super().add(node)
        growth = node.output.size_bytes - 8 * sum(tensor.size_bytes for tensor in node.inputs)
        if growth > _FOLDED_GROWTH_BYTES or isinstance(node.op, ops.Windowed):
            self.nodes.append(node)
            return node.outputs
        key = (node.op, node.inputs, node.output.shape, node.output.dtype, node.output.quantization)
        if key not in self._folded:
            self._folded[key] = super().add(node)
        return self._folded[key]

    def apply(
        self, op: ops.Operator, inputs: Sequence[Tensor], shape: Sequence[int], like: Tensor | None = None
    ) -> Tensor:
        """The result of one operator, in the type and quantization of `like` or else of the first operand."""
        like = like or inputs[0]
        return self.emit_into(Tensor("", tuple(shape), like.dtype, like.quantization), op, inputs)

    def recur(self, op: ops.Operator, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """An LSTM's sequence and last cell state. Its operands begin with a sequence and end with its two states."""
        hidden, cell = inputs[-2:]
        sequence = Tensor("", (inputs[0].shape[0], *hidden.shape), hidden.dtype, hidden.quantization)
        return self.add(
            Node(op, tuple(inputs), (sequence, dataclasses.replace(cell, name="", data=None)), self.sources)
        )

    def foreign(
        self, op_type: str, inputs: Sequence[Tensor], attributes: Mapping[str, object] | None = None, results: int = 1
    ) -> list[Tensor]:
        """The results of an ONNX operator."""
        from hybrid.importers.foreign import foreign_node  # importing onnx would slow every other model down

        outputs = [op_type] * results
        return list(self.add(foreign_node(op_type, inputs, attributes or {}, outputs=outputs, sources=self.sources)))

    def rename(self, first_node: int, names: Mapping[Tensor, str]) -> dict[Tensor, Tensor]:
        """Renames tensors that the nodes from `first_node` on produce, and returns their replacements."""
        recent = self.nodes[first_node:]
        new = {t: dataclasses.replace(t, name=names[t]) for node in recent for t in node.outputs if t in names}
        self.nodes[first_node:] = [
            Node(n.op, tuple(new.get(t, t) for t in n.inputs), tuple(new.get(t, t) for t in n.outputs), n.sources)
            for n in recent
        ]
        return new

    def filled(self, shape: Sequence[int], value: float, dtype: str = "float32") -> Tensor:
        return self.expand(constant(np.array(value, dtype)), shape)

    def count(self, size: int, dtype: str = "int32") -> Tensor:
        """0, 1, ... size - 1."""
        need(0 <= size <= _LONGEST_COUNT, f"it counts to {size:,}; the limit is {_LONGEST_COUNT:,}")
        return constant(np.arange(size).astype(dtype))

    def cast_like(self, x: Tensor, like: Tensor) -> Tensor:
        """The same numbers in another type, or the same codes under another quantization."""
        same = (x.dtype, x.quantization) == (like.dtype, like.quantization)
        return x if same else self.apply(ops.Cast(), [x], x.shape, like)

    def real(self, x: Tensor) -> Tensor:
        """A quantized tensor as float32, and any other as it is."""
        return self.emit(ops.Dequantize(), [x], x.shape, "float32") if x.quantization else x

    def binary(self, kind: ops.BinaryKind, a: Tensor | float, b: Tensor | float) -> Tensor:
        """Either operand may be a number, which takes the other's type."""
        like = next(operand for operand in (a, b) if isinstance(operand, Tensor))
        return super().binary(kind, a if isinstance(a, Tensor) else self.filled((), a, like.dtype), b)

    def where(self, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return self.apply(ops.Where(), [condition, a, b], broadcast_shape([condition, a, b]), like=a)

    def reduce(self, op: ops.Reduce | ops.ArgReduce, x: Tensor, like: Tensor | None = None) -> Tensor:
        axes = op.axes if isinstance(op, ops.Reduce) else (op.axis,)
        return self.apply(op, [x], [1 if axis in axes else size for axis, size in enumerate(x.shape)], like)

    def dense(self, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
        """x[..., K] times weights[O, K], in floats."""
        need(len(weights.shape) == 2, f"its weights must have rank 2, found {list(weights.shape)}")
        bias = bias or self.filled(weights.shape[:1], 0)
        return self.emit(ops.Dense(), [x, weights, bias], (*x.shape[:-1], weights.shape[0]))

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """One size may be -1, which stands for the rest."""
        known = math.prod(size for size in shape if size != -1)
        return super().reshape(x, [x.size // max(known, 1) if size == -1 else size for size in shape])

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        need(sorted(axes) == list(range(len(x.shape))), f"{list(axes)} is no order of {len(x.shape)} axes")
        moved = [axis for axis in axes if x.shape[axis] != 1]
        return (
            self.reshape(x, [x.shape[axis] for axis in axes]) if moved == sorted(moved) else super().transpose(x, axes)
        )

    def index(self, x: Tensor, slices: Sequence[slice]) -> Tensor:
        """As NumPy slices the leading axes."""
        need(len(slices) <= len(x.shape), f"it slices {len(slices)} axes of a tensor of rank {len(x.shape)}")
        return self.slice(x, {axis: range(x.shape[axis])[part] for axis, part in enumerate(slices)})

    def narrow(self, x: Tensor, axis: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
        return self.index(x, [*[slice(None)] * axis, slice(start, stop, step)])

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        need(len({len(part.shape) for part in parts}) == 1, "the tensors that it joins differ in rank")
        return super().concat(parts, axis_within(axis, len(parts[0].shape)))

    def pad(self, x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0.0) -> Tensor:
        shape = [sum(sizes) for sizes in zip(before, x.shape, after, strict=False)]
        return self.emit(ops.Pad(tuple(before), tuple(after), value), [x], shape) if any((*before, *after)) else x
