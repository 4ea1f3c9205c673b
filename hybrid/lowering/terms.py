"""Expressions for one element of a result. They become the formula that a kernel applies before it stores."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from hybrid.graph.byte_functions import is_one_number
from hybrid.lowering.views import View
from tvm_ext.codegen.kernels.formula import Formula, Step, working_type


def _binary(operation: str, *, swap: bool = False, dtype: str | None = None) -> Callable[..., Term]:
    def apply(self: Term, other: Term | ArrayLike) -> Term:
        arguments = (self.like(other), self) if swap else (self, self.like(other))
        return Term(operation, dtype or self.dtype, arguments)

    return apply


@dataclasses.dataclass(frozen=True, eq=False)
class Term:
    """A number or an array that is combined with a term takes its type, and broadcasts to the result's shape."""

    operation: str
    dtype: str
    arguments: tuple[Term, ...] = ()
    literal: float = 0
    source: View | None = None

    @staticmethod
    def root(dtype: str) -> Term:
        """What the kernel itself computes."""
        return Term("root", dtype)

    @staticmethod
    def load(source: View) -> Term:
        return Term("load", working_type(source.dtype), source=source)

    @staticmethod
    def constant(values: ArrayLike, dtype: str) -> Term:
        with np.errstate(over="ignore"):
            array = np.asarray(values).astype(dtype)
        if is_one_number(array):
            return Term("number", dtype, literal=array.flat[0].item())
        return Term.load(View.of_constant(array))

    __add__, __sub__, __mul__, __truediv__ = map(_binary, ("add", "sub", "mul", "truediv"))
    __lshift__, __rshift__, __and__, __or__ = map(_binary, ("lshift", "rshift", "and_", "or_"))
    __lt__, __le__, equals = (_binary(name, dtype="bool") for name in ("lt", "le", "equals"))
    __gt__, __ge__ = (_binary(name, swap=True, dtype="bool") for name in ("lt", "le"))
    __rtruediv__ = _binary("truediv", swap=True)
    at_least, at_most = _binary("at_least"), _binary("at_most")

    def __neg__(self) -> Term:
        return self.apply("neg")

    def __invert__(self) -> Term:
        return self.apply("invert")

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    def like(self, other: Term | ArrayLike) -> Term:
        return other if isinstance(other, Term) else Term.constant(other, self.dtype)

    def apply(self, operation: str, *others: Term | ArrayLike) -> Term:
        return Term(operation, self.dtype, (self, *map(self.like, others)))

    def select(self, chosen: Term, other: Term | ArrayLike) -> Term:
        return Term("select", chosen.dtype, (self, chosen, chosen.like(other)))

    def clamp(self, low: float | None, high: float | None) -> Term:
        term = self if low is None else self.at_least(low)
        return term if high is None else term.at_most(high)

    def cast(self, dtype: str) -> Term:
        return Term("cast", dtype, (self,))

    def view(self, dtype: str) -> Term:
        return Term("view", dtype, (self,))


@dataclasses.dataclass(frozen=True)
class Codes:
    """A quantized result before its clamp, which is free if the result is stored next."""

    moved: Callable[[int], Term]
    """The codes plus a number, and plus `high_half << 16`."""
    low: int
    high: int
    high_half: int | None = None

    @staticmethod
    def of(term: Term, low: int, high: int) -> Codes:
        return Codes(lambda shift: term + shift, low, high)

    def clamped(self) -> Term:
        return (self.moved(0) - ((self.high_half or 0) << 16)).clamp(self.low, self.high)


@dataclasses.dataclass(frozen=True)
class Epilogue:
    """A formula with the views that it writes and reads, all of one shape, which a rule may restate."""

    steps: tuple[Step, ...]
    views: tuple[View, ...]
    """The target, then the loads."""
    bounds: tuple[int, int] | None = None
    high_half: int | None = None
    table: View | None = None

    @staticmethod
    def storing(term: Term, target: View) -> Epilogue:
        steps: dict[Step, int] = {}
        known: dict[Term, int] = {}
        loads: dict[View, int] = {}

        def visit(term: Term) -> int:
            if term not in known:
                literal = loads.setdefault(term.source, len(loads)) if term.source else term.literal
                step = Step(term.operation, term.dtype, tuple(map(visit, term.arguments)), literal)
                known[term] = steps.setdefault(step, len(steps))
            return known[term]

        visit(term)
        return Epilogue(tuple(steps), (target, *(view.broadcast(target.shape) for view in loads)))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.views[0].shape

    @property
    def formula(self) -> Formula:
        target, *loads = (view.access for view in self.views)
        return Formula(self.steps, tuple(loads), target, self.bounds, self.high_half, self.table is not None)

    @property
    def operands(self) -> list[View]:
        return [*self.views, self.table] if self.table else list(self.views)

    def with_views(self, views: Sequence[View]) -> Epilogue:
        return dataclasses.replace(self, views=tuple(views))

    def map(self, change: Callable[[View], View]) -> Epilogue:
        return self.with_views([change(view) for view in self.views])

    def try_map(self, change: Callable[[View], View | None]) -> Epilogue | None:
        views = [changed for view in self.views if (changed := change(view))]
        return self.with_views(views) if len(views) == len(self.views) else None

    def merge_pixels(self, count: int) -> Epilogue | None:
        merged = self.try_map(lambda view: view.merge_pixels(count))
        return merged if merged and merged.views[0].is_adjacent else None
