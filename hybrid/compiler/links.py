"""Who produces and who reads each tensor of a graph."""

import functools
from collections.abc import Sequence

from hybrid.graph import Graph, Node, Tensor, ops

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


class Links:
    def __init__(self, graph: Graph) -> None:
        self.nodes = graph.nodes
        self.producers = graph.producers()
        self.outputs = set(graph.outputs)
        self._consumers = graph.consumers()

    def readers(self, tensor: Tensor) -> Sequence[Node]:
        return self._consumers.get(tensor, ())

    def only_reader(self, tensor: Tensor) -> Node | None:
        readers = self.readers(tensor)
        return readers[0] if len(readers) == 1 and tensor not in self.outputs else None

    def label(self, tensor: Tensor) -> str:
        """What a message calls a tensor, in quotes. A nameless one goes by its node, or by what it was made from."""
        while not tensor.name and (node := self.producers.get(tensor)):
            if node.sources or not node.inputs:
                return repr(node.name)
            tensor = node.inputs[0]
        return repr(tensor.name)

    @functools.cached_property
    def left_in_nchw(self) -> set[Tensor]:
        """The tensors that we hold in NHWC and TVM does not.

        TVM transposes only for a convolution or a pool. An elementwise result has the layout of its first operand,
        and a concat is in NHWC only if all its operands are.
        """
        found: set[Tensor] = set()
        for node in self.nodes:
            operands = [tensor for tensor in node.inputs if tensor.data is None]
            if isinstance(node.op, ops.Binary | ops.Unary | ops.Clip | ops.Pad | ops.Concat):
                if not found.isdisjoint(operands if isinstance(node.op, ops.Concat) else operands[:1]):
                    found.add(node.output)
            elif not node.sources and node.op == ops.Transpose(TO_NHWC):
                found.add(node.output)
        return found

    def returns_to_nchw(self, node: Node) -> bool:
        """Whether TVM takes one of the node's operands back to NCHW, which only the host can do."""
        if not isinstance(node.op, ops.Binary):
            return False
        if node.output in self.left_in_nchw:
            return any(tensor.data is None and tensor not in self.left_in_nchw for tensor in node.inputs)
        # With one pixel, our own return to NCHW is a reshape.
        producer = self.producers.get(node.inputs[1])
        return producer is not None and is_layout_change(producer) and producer.output.shape[2:] == (1, 1)


def is_layout_change(node: Node) -> bool:
    """Whether it is a transpose or a reshape that we added."""
    return not node.sources and isinstance(node.op, ops.Transpose | ops.Reshape)
