"""Foreign nodes, which mean what ONNX's reference computes."""

import functools
from typing import Any

import numpy as np

from hybrid.graph import Node, ops
from tvm_ext.errors import Error


def reference(op: ops.Foreign, node: Node, *operands: np.ndarray) -> list[np.ndarray]:
    if op.op_type.startswith("relax."):  # ONNX cannot spell it, so it means what TVM's loops compute
        from tvm_ext.native.regions import run_model

        return run_model(op.model, operands, [(tensor.shape, tensor.dtype) for tensor in node.outputs])
    try:
        evaluator = _evaluator(op.model)
        results = evaluator.run(None, dict(zip(evaluator.input_names, operands, strict=True)))
        return [np.asarray(result).reshape(t.shape) for t, result in zip(node.outputs, results, strict=True)]
    except Exception as error:  # the reference raises whatever NumPy meets, such as an index outside its tensor
        raise Error(f"{node.name}: {op.op_type} failed: {' '.join(str(error).split())[:300]}") from error


@functools.lru_cache(maxsize=64)
def _evaluator(model: bytes) -> Any:
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(model)
