"""Our own small graph: static shapes, NHWC, and a NumPy meaning for every operator."""

from hybrid.graph import operators as ops
from hybrid.graph.structure import Graph, Node, Precision, Quantization, State, Tensor, constant

__all__ = ["Graph", "Node", "Precision", "Quantization", "State", "Tensor", "constant", "ops"]
