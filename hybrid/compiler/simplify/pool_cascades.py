"""Takes a large max pool from a smaller one of the same image: 9x9 is the 5x5 pool of the 5x5 pool."""

from hybrid.compiler.simplify.matching import same_encoding
from hybrid.compiler.simplify.rewriting import Rewriter, rewrite
from hybrid.graph import Graph, Node, Tensor, ops


def cascade_pools(graph: Graph) -> Graph:
    widest: dict[Tensor, tuple[int, Tensor]] = {}

    def cascade(edit: Rewriter, node: Node) -> Tensor | None:
        x = node.inputs[0]
        radius = node.op.kernel[0] // 2 if isinstance(node.op, ops.MaxPool) else 0
        if not radius or node.op != _centered(radius) or not same_encoding(x, node.output):
            return None
        covered, pooled = widest.get(x, (0, x))
        if covered >= radius:
            return None
        widest[x] = radius, node.output
        return edit.replace(node, _centered(radius - covered), [pooled])

    return rewrite(graph, cascade)


def _centered(radius: int) -> ops.MaxPool:
    return ops.MaxPool(kernel=(2 * radius + 1, 2 * radius + 1), padding=(radius, radius, radius, radius))
