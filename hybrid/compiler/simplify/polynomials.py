"""Reads a few sums and products as one polynomial, so that a formula is recognised however it is bracketed."""

import collections
import dataclasses
import math
from collections.abc import Mapping

from hybrid.compiler.simplify.matching import float_kind, scalar
from hybrid.compiler.simplify.rewriting import Rewriter
from hybrid.graph import Node, Tensor, ops

Monomial = tuple[Tensor, ...]
_DEPTH = 5
_MAX_TERMS = 4
_TOLERANCE = 5e-4
"""Coefficients may have been stored in float16, or typed with four digits."""


@dataclasses.dataclass(frozen=True)
class Polynomial:
    terms: Mapping[Monomial, float]
    nodes: tuple[Node, ...] = ()
    """The nodes that compute it."""

    @property
    def variables(self) -> list[Tensor]:
        return list(dict.fromkeys(tensor for term in self.terms for tensor in term))

    def equals(self, terms: Mapping[Monomial, float], tolerance: float = _TOLERANCE) -> bool:
        return len(terms) == len(self.terms) and all(
            math.isclose(self.terms.get(_sorted(term), 0), factor, rel_tol=tolerance) for term, factor in terms.items()
        )


def of_node(edit: Rewriter, node: Node, depth: int = _DEPTH) -> Polynomial | None:
    """A node's result in terms of the tensors that others read too, and of those that are no sum or product."""
    kind = node.op.kind if isinstance(node.op, ops.Binary) and node.output.is_float else None
    if kind not in ("add", "sub", "mul", "div") or (kind == "div" and not scalar(node.inputs[1])):
        return None
    a, b = (of_tensor(edit, tensor, depth - 1) for tensor in node.inputs)
    terms: dict[Monomial, float] = collections.defaultdict(float)
    if kind in ("add", "sub"):
        terms.update(a.terms)
        for term, factor in b.terms.items():
            terms[term] += factor if kind == "add" else -factor
    else:
        for left, first in a.terms.items():
            for right, second in b.terms.items():
                terms[_sorted(left + right)] += first * second if kind == "mul" else first / second
    return Polynomial(dict(terms), (*a.nodes, *b.nodes, node)) if len(terms) <= _MAX_TERMS else None


def of_tensor(edit: Rewriter, tensor: Tensor, depth: int = _DEPTH) -> Polynomial:
    if (value := scalar(tensor)) is not None:
        return Polynomial({(): value})
    producer = edit.sole_producer(tensor) if depth else None
    found = of_node(edit, producer, depth) if producer and float_kind(producer) else None
    return found or Polynomial({(tensor,): 1.0})


def _sorted(term: Monomial) -> Monomial:
    return tuple(sorted(term, key=id))
