"""Turns ONNX's dequantize, float operator, quantize into one quantized operator.

TFLite's own quantize operators round ties away from zero, and are left alone. Whatever has no quantized form here
stays in float between its dequantize and quantize.
"""

import dataclasses

import numpy as np
from msgspec.structs import replace

from hybrid.compiler.simplify import quantized_constants
from hybrid.compiler.simplify.matching import is_clipped, same_encoding
from hybrid.compiler.simplify.rewriting import Rewriter, graph_pass, sources_of
from hybrid.graph import Node, Quantization, Tensor, ops
from hybrid.graph.byte_functions import BYTES

_MAX_DISTANCE = 8


@graph_pass
def fuse_qdq(edit: Rewriter, node: Node) -> Tensor | None:
    if node.op != ops.Quantize("even") or node.output.dtype not in BYTES:
        return None
    return _Fusion(edit, [node], ops.Clip()).result(node.inputs[0], node.output)


@dataclasses.dataclass
class _Fusion:
    edit: Rewriter
    behind: list[Node]
    """The quantize node, and any clip before it."""
    clip: ops.Clip

    def result(self, real: Tensor, result: Tensor) -> Tensor | None:
        """Emits what gives `result`, the quantized form of `real`, without floats."""
        producer = self.edit.sole_producer(real)
        if producer is None or isinstance(producer.op, ops.Dequantize):
            q = self._operand(real, result)
            return q and self._emit(self.clip, [q], result, [])
        op, x = producer.op, producer.inputs[0]
        if isinstance(op, ops.Clip) and len(self.behind) == 1:
            return _Fusion(self.edit, [producer, *self.behind], op).result(x, result)
        if (found := self._quantized(producer, result)) is None:
            return None
        op, inputs = found
        if not is_clipped(self.clip):
            return self._emit(op, inputs, result, [producer])
        if isinstance(op, ops.Clipping) and not is_clipped(op):
            return self._emit(replace(op, low=self.clip.low, high=self.clip.high), inputs, result, [producer])
        (unclipped,) = self.edit.add(Node(op, tuple(inputs), (_like(result, result),), producer.sources))
        return self._emit(self.clip, [unclipped], result, [])

    def _emit(self, op: ops.Operator, inputs: list[Tensor], result: Tensor, merged: list[Node]) -> Tensor:
        return self.edit.add(Node(op, tuple(inputs), (result,), sources_of([*merged, *self.behind])))[0]

    def _operand(self, real: Tensor, result: Tensor, distance: int = _MAX_DISTANCE) -> Tensor | None:
        """The 8-bit tensor that `real` was dequantized from."""
        if real.data is not None:
            return quantized_constants.operand(real, result.dtype)
        producer = self.edit.producer(real)
        if not producer or not distance:
            return None
        if isinstance(producer.op, ops.Dequantize):
            return producer.inputs[0] if producer.inputs[0].dtype in BYTES else None
        if isinstance(producer.op, ops.Reshape | ops.Transpose | ops.Slice | ops.MaxPool) and not is_clipped(
            producer.op
        ):
            q = self._operand(producer.inputs[0], result, distance - 1)
            return q and self.edit.add(Node(producer.op, (q,), (_like(q, real),), producer.sources))[0]
        return None

    def _quantized(self, node: Node, result: Tensor) -> tuple[ops.Operator, list[Tensor]] | None:
        """A float node's operator and operands in 8 bits."""
        op = node.op
        count = len(node.inputs) if isinstance(op, ops.Binary | ops.MatMul | ops.Concat) else 1
        operands = [q for real in node.inputs[:count] if (q := self._operand(real, result))]
        if len(operands) < count:
            return None
        x = operands[0]
        match op:
            case ops.Conv() | ops.ConvTranspose() | ops.Dense():
                parameters = quantized_constants.weights_and_bias(x, *node.inputs[1:])
                return parameters and (op, [x, *parameters])
            case ops.Binary(kind="add" | "sub" | "mul") | ops.MatMul() | ops.Reduce(kind="mean" | "sum"):
                return op, operands
            case ops.Softmax() if result.quantization == Quantization(1 / 256, np.iinfo(result.dtype).min):
                return op, operands
            case ops.AveragePool():
                return _average_pool(op, x, result)
            case ops.Resize() if not same_encoding(x, result) and any(at % 1 for at in (*op.rows, *op.columns)):
                return None
            case ops.Pad() if not np.isfinite(op.value):
                return None
            case ops.Movement() | ops.MaxPool() | ops.Reduce() | ops.Binary(kind="max" | "min"):
                return op, [*(self._requantized(q, result) for q in operands), *node.inputs[count:]]
        return None

    def _requantized(self, q: Tensor, like: Tensor) -> Tensor:
        with self.edit.unattributed():
            return q if same_encoding(q, like) else self.edit.emit_into(_like(like, q), ops.Clip(), [q])


def _average_pool(op: ops.AveragePool, x: Tensor, result: Tensor) -> tuple[ops.Operator, list[Tensor]] | None:
    """The quantized pool can neither rescale nor count padding. A depthwise convolution does both."""
    is_padded = any(op.padding)
    if same_encoding(x, result) and not (is_padded and op.count_padding):
        return replace(op, count_padding=False), [x]
    if is_padded and not op.count_padding:
        return None
    if not is_padded and not is_clipped(op) and op.kernel == x.shape[1:3]:
        return ops.Reduce("mean", (1, 2)), [x]
    conv = ops.Conv(
        x.shape[3], strides=op.strides, dilations=op.dilations, padding=op.padding, low=op.low, high=op.high
    )
    return conv, [x, *quantized_constants.averaging(op.kernel, x.shape[3])]


def _like(encoding: Tensor, shaped: Tensor) -> Tensor:
    return Tensor("", shaped.shape, encoding.dtype, encoding.quantization)
