"""Checks a graph from outside, so that the kernels generated for it stay inside their buffers."""

import numpy as np

from hybrid.graph import limits, signatures
from hybrid.graph.operators import Shape
from hybrid.graph.structure import Graph, Node, Tensor
from tvm_ext.errors import Error

DTYPES = frozenset(
    ("bool", "float16", "float32", "float64", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
)
_SCALES = float(np.finfo(np.float32).smallest_subnormal), float(np.finfo(np.float32).max)


def check(graph: Graph) -> None:
    """Raises an `Error` that names the first node or tensor that is wrong."""
    limits.check_node_count(len(graph.nodes))
    known: set[Tensor] = set()

    def define(tensor: Tensor) -> None:
        if tensor in known or tensor.data is not None:
            raise Error(f"Tensor {tensor.name!r} gets its value twice.")
        check_tensor(tensor)
        known.add(tensor)

    def use(tensor: Tensor) -> None:
        if tensor not in known:
            if tensor.data is None:
                raise Error(f"Tensor {tensor.name!r} is read before it has a value.")
            check_tensor(tensor)
            known.add(tensor)

    for tensor in graph.inputs:
        define(tensor)
    for node in graph.nodes:
        for tensor in node.inputs:
            use(tensor)
        for tensor in node.outputs:
            define(tensor)
        check_node(node)
    for tensor in graph.outputs:
        use(tensor)


def check_node(node: Node) -> None:
    """For a node whose tensors are each valid."""
    try:
        signatures.check(node.op, node.inputs, node.outputs)
    except Error as error:
        name = node.name if node.outputs else ""
        raise Error(f"Node {name!r} ({type(node.op).__name__}) is not valid: {str(error).rstrip('.')}.") from error


def check_type(name: str, shape: Shape, dtype: str) -> None:
    if dtype not in DTYPES:
        raise Error(f"Tensor {name!r} has the type {dtype!r}, which is not supported.")
    limits.check_shape(name, shape, np.dtype(dtype).itemsize)


def check_tensor(tensor: Tensor) -> None:
    check_type(tensor.name, tensor.shape, tensor.dtype)
    if complaint := _fault_in_data(tensor) or _fault_in_quantization(tensor):
        raise Error(f"Tensor {tensor.name!r} is not valid: {complaint}.")


def _fault_in_data(tensor: Tensor) -> str | None:
    if tensor.source_axes is not None and sorted(tensor.source_axes) != list(range(len(tensor.shape))):
        return f"{list(tensor.source_axes)} is no order of its axes"
    if tensor.data is None:
        return None
    if (tensor.data.shape, tensor.data.dtype) != (tensor.shape, tensor.dtype):
        return f"it holds {tensor.data.dtype}{list(tensor.data.shape)} in place of {tensor.dtype}{list(tensor.shape)}"
    if tensor.dtype == "bool" and tensor.data.view(np.uint8).max(initial=0) > 1:
        return "a bool is neither 0 nor 1"
    return None


def _fault_in_quantization(tensor: Tensor) -> str | None:
    if (quantization := tensor.quantization) is None:
        return None
    if "int" not in tensor.dtype:
        return f"{tensor.dtype} cannot be quantized"
    if not np.iinfo(tensor.dtype).min <= quantization.zero_point <= np.iinfo(tensor.dtype).max:
        return f"{tensor.dtype} cannot hold its zero point, {quantization.zero_point}"
    if not quantization.channel_scales:
        return None if _SCALES[0] <= quantization.scale <= _SCALES[1] else f"its scale is {quantization.scale}"
    if tensor.data is None or (len(quantization.channel_scales),) != tensor.shape[:1]:
        return "it must be a constant with one scale for each index of axis 0"
    # Converters give the scale 0 to a channel whose weights are all 0.
    wrong = [scale for scale in quantization.channel_scales if not 0 <= scale <= _SCALES[1]]
    return f"one of its scales is {wrong[0]}" if wrong else None
