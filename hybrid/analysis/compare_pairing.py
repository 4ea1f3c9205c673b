"""Lines a compiled model's tensors up with those of its float source."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np

from hybrid.compiler.layers import joined
from hybrid.compiler.prepared import clip_operands, unfused
from hybrid.graph import Graph, Node, Tensor, interpreter, ops
from hybrid.graph.network import Network
from tvm_ext.errors import Error


@dataclasses.dataclass(frozen=True)
class Pairing:
    source: Graph
    """As it was imported, with every tensor that the user's file names."""
    reference: Graph
    """The source in the compiled model's layouts."""
    compiled: Graph
    """All layers and the conversions between them. It has no nodes if some layer is ready code."""
    counterparts: Mapping[Tensor, Tensor]
    """The reference's tensor for each compiled one that has one."""

    @classmethod
    def of(cls, network: Network, source: Graph, *, traceable: bool) -> "Pairing":
        from hybrid.compiler.simplify import simplify

        compiled = joined(network) if traceable else Graph(network.inputs, network.outputs, (), state=network.state)
        names, clips = {tensor.name for node in compiled.nodes for tensor in node.outputs}, clip_operands(source)
        reference, nodes = simplify(source), list[Node]()
        for node in reference.nodes:
            halves = unfused(node, clips)
            nodes += halves if halves[0].output.name in names else [node]
        reference = dataclasses.replace(reference, nodes=tuple(nodes))
        ends: dict[Tensor, Tensor] = {}
        for side in ("inputs", "outputs"):
            ours, theirs = getattr(compiled, side), getattr(reference, side)
            if _shapes(ours) != _shapes(theirs):
                raise Error(f"The model's {side} have the shapes {_shapes(ours)}, the reference's {_shapes(theirs)}.")
            ends |= {a: b for a, b in zip(ours, theirs, strict=True) if b.data is None}
        return cls(source, reference, compiled, _matched(compiled, reference, ends))

    def reference_inputs(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """The model's inputs as the reference takes them: a quantized model may have a float one."""
        triples = zip(arrays, self.compiled.inputs, self.reference.inputs, strict=True)
        return [reencoded(*triple) for triple in triples]


def _shapes(tensors: Iterable[Tensor]) -> list[list[int]]:
    return [list(tensor.shape) for tensor in tensors]


def _matched(compiled: Graph, reference: Graph, ends: Mapping[Tensor, Tensor]) -> dict[Tensor, Tensor]:
    """Compiling keeps a tensor's name and shape. Where those are not unique, the name of its node decides."""
    alike: dict[object, list[tuple[Node, Tensor]]] = {}
    for node in reference.nodes:
        for tensor in node.outputs:
            alike.setdefault((tensor.name, tensor.shape, tensor.source_axes), []).append((node, tensor))
    found = {tensor: ends[tensor] for tensor in compiled.inputs}
    for node in compiled.nodes:
        if is_conversion(node) and node.inputs[0] in found:
            found[node.output] = found[node.inputs[0]]
            continue
        for tensor in node.outputs:
            candidates = alike.get((tensor.name, tensor.shape, tensor.source_axes), [])
            if len(candidates) > 1:
                candidates = [(n, t) for n, t in candidates if (n.sources, type(n.op)) == (node.sources, type(node.op))]
            if len(candidates) == 1:
                found[tensor] = candidates[0][1]
    return {**found, **ends}


def is_conversion(node: Node) -> bool:
    """Whether the compiler added the node only to hold the same values in another type."""
    converts = node.op == ops.Clip() or isinstance(node.op, ops.Quantize | ops.Dequantize | ops.Cast | ops.Reshape)
    return converts and not node.sources and node.inputs[0].shape == node.output.shape


def real(array: np.ndarray, tensor: Tensor) -> np.ndarray:
    """What a tensor's values stand for, in float32."""
    values = array.astype(np.float32, copy=False)
    if tensor.quantization is None:
        return values
    return (values - np.float32(tensor.quantization.zero_point)) * np.float32(tensor.quantization.scale)


def reencoded(array: np.ndarray, held_by: Tensor, wanted: Tensor) -> np.ndarray:
    if (held_by.dtype, held_by.quantization) == (wanted.dtype, wanted.quantization):
        return array
    op = ops.Quantize() if wanted.quantization else ops.Cast()
    node = Node(op, (Tensor("", wanted.shape, "float32"),), (wanted,))
    return interpreter.evaluate(node, [real(array, held_by)])[0]
