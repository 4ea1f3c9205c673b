"""Rewrites a layer's float graph so that each node computes in the precision that was chosen for it."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from hybrid.compiler import int8
from hybrid.compiler.half_range import beyond_half
from hybrid.compiler.rules import WEIGHTED
from hybrid.graph import Graph, Node, Precision, Quantization, Tensor, ops


def to_half(graph: Graph) -> Graph:
    """A float32 layer in fp16, its inputs and outputs included. Nodes that fp16 cannot hold stay as they are."""
    unsafe = beyond_half(graph, {})
    precisions: dict[Node, Precision] = {node: "fp32" if node in unsafe else "fp16" for node in graph.nodes}
    return with_precisions(graph, precisions, None, converts_boundary=True)


def with_precisions(
    graph: Graph, precisions: Mapping[Node, Precision], ranges: int8.Ranges | None, *, converts_boundary: bool
) -> Graph:
    """The graph with narrower tensors. "fp32" leaves a node as it is, and so does "int8" if it is quantized already.

    With `converts_boundary`, float32 inputs and outputs take the type in which they are used or made, since the
    driver converts them. Otherwise they keep theirs.
    """
    rewriter = _Rewriter(precisions, ranges)
    readers = graph.consumers()

    def is_converted(tensor: Tensor) -> bool:
        return converts_boundary and tensor.dtype == "float32"

    inputs = tuple(rewriter.receive(t, readers.get(t, [])) if is_converted(t) else t for t in graph.inputs)
    for node in graph.nodes:
        rewriter.add(node)
    outputs = tuple(rewriter.made(t) if is_converted(t) else rewriter.real(t, t.dtype) for t in graph.outputs)
    return dataclasses.replace(graph, inputs=inputs, outputs=outputs, nodes=tuple(rewriter.nodes))


class _Rewriter:
    def __init__(self, precisions: Mapping[Node, Precision], ranges: int8.Ranges | None) -> None:
        self.nodes: list[Node] = []
        self._precisions = precisions
        self._ranges = ranges
        self._made: dict[Tensor, Tensor] = {}
        self._converted: dict[tuple[Tensor, str | Quantization], Tensor] = {}

    @property
    def ranges(self) -> int8.Ranges:
        assert self._ranges is not None, "only calibrated nodes are given int8"
        return self._ranges

    def made(self, tensor: Tensor) -> Tensor:
        """The new graph's tensor, in the type that its producer gives it."""
        return self._made.get(tensor, tensor)

    def receive(self, tensor: Tensor, readers: list[Node]) -> Tensor:
        """An input, in the narrowest type that serves all its readers."""
        if readers and all(map(self._is_calibrated, readers)):
            self._made[tensor] = int8.encoded(tensor, self.ranges.quantization(tensor))
        elif all(self._precisions[node] == "fp16" or self._is_calibrated(node) for node in readers):
            self._made[tensor] = dataclasses.replace(tensor, dtype="float16")
        return self.made(tensor)

    def add(self, node: Node) -> None:
        if self._is_calibrated(node):
            new = self._in_int8(node)
        elif self._precisions[node] == "fp16":
            new = self._in_half(node)
        else:
            inputs = tuple(self.real(tensor, tensor.dtype) for tensor in node.inputs)
            new = Node(node.op, inputs, tuple(map(dataclasses.replace, node.outputs)), node.sources)
        self.nodes.append(new)
        self._made.update(zip(node.outputs, new.outputs, strict=True))

    def real(self, tensor: Tensor, dtype: str) -> Tensor:
        """The tensor's values, dequantized to `dtype` if it is we who quantized them."""
        made = self.made(tensor)
        if not (tensor.is_float and made.quantization):
            return made
        if (tensor, dtype) not in self._converted:
            result = self._converted[tensor, dtype] = dataclasses.replace(tensor, dtype=dtype)
            self.nodes.append(Node(ops.Dequantize(), (made,), (result,)))
        return self._converted[tensor, dtype]

    def _quantized(self, tensor: Tensor, quantization: Quantization | None = None) -> Tensor:
        """The tensor in int8: with the given quantization, or else with the one that it has or is best for it."""
        made = self.made(tensor)
        if not tensor.is_float:
            return made
        quantization = quantization or made.quantization or self.ranges.quantization(tensor)
        if made.quantization == quantization:
            return made
        if (tensor, quantization) not in self._converted:
            result = self._converted[tensor, quantization] = int8.encoded(tensor, quantization)
            if tensor.data is None:
                self.nodes.append(Node(ops.Clip() if made.quantization else ops.Quantize(), (made,), (result,)))
        return self._converted[tensor, quantization]

    def _is_calibrated(self, node: Node) -> bool:
        return self._precisions[node] == "int8" and node.output.is_float

    def _in_half(self, node: Node) -> Node:
        def operand(position: int, tensor: Tensor) -> Tensor:
            is_bias = position == 2 and isinstance(node.op, WEIGHTED)
            if tensor.data is None or tensor.dtype != "float32" or is_bias:
                return self.real(tensor, "float16")
            if (tensor, "float16") not in self._converted:
                half = dataclasses.replace(tensor, dtype="float16", data=tensor.data.astype(np.float16))
                self._converted[tensor, "float16"] = half
            return self._converted[tensor, "float16"]

        inputs = tuple(operand(*item) for item in enumerate(node.inputs))
        outputs = tuple(dataclasses.replace(t, dtype="float16") if t.dtype == "float32" else t for t in node.outputs)
        return Node(node.op, inputs, outputs, node.sources)

    def _in_int8(self, node: Node) -> Node:
        op, quantization = int8.operator(node), self.ranges.quantization(node.output)
        inputs: tuple[Tensor, ...]
        if isinstance(op, WEIGHTED):
            x = self._quantized(node.inputs[0])
            inputs = (x, *int8.weights_and_bias(node, x, quantization, self.ranges.channel_means(node.inputs[0])))
        elif int8.imposes_quantization(op):
            inputs = tuple(self._quantized(tensor, quantization) for tensor in node.inputs)
        else:
            inputs = tuple(map(self._quantized, node.inputs))
            if int8.keeps_quantization(op) and inputs[0].quantization:
                quantization = inputs[0].quantization
        return Node(op, inputs, (int8.encoded(node.output, quantization),), node.sources)
