"""Matrix products. Those with constant weights become `Dense` when the graph is simplified."""

from hybrid.graph import Tensor
from hybrid.importers.onnx.source_node import SourceNode, converts, demand, expect


@converts("MatMul")
def matmul(node: SourceNode, a: Tensor, b: Tensor) -> Tensor:
    expect(a.is_float and a.size and b.size)
    build = node.build
    columns = build.reshape(b, (*b.shape, 1)) if len(b.shape) == 1 else b
    return build.reshape(build.matmul(build.with_rank(a, 2), columns), node.shape)


@converts("Gemm")
def gemm(node: SourceNode, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    expect(a.is_float and a.size and b.size)
    demand(a.shape and len(b.shape) == 2, "the operands of Gemm must be matrices")
    build, alpha, beta = node.build, node.get("alpha"), node.get("beta")
    if node.get("transA") and (rank := len(a.shape)) > 1:
        a = build.transpose(a, (*range(rank - 2), rank - 1, rank - 2))
    b = build.transpose(b, (1, 0)) if node.get("transB") else b
    product = build.reshape(build.matmul(build.with_rank(a, 2), b), node.shape)
    if alpha != 1:
        product = build.binary("mul", product, alpha)
    if c is None or beta == 0:
        return product
    return build.binary("add", product, c if beta == 1 else build.binary("mul", c, beta))
