"""Fixes the shapes of a model's inputs."""

import operator
from collections.abc import Mapping

from hybrid.importers import Shapes
from tvm_ext.errors import Error

Declared = list[int | str]
"""Each size, or the name of an open one, which is "?" if it has none."""


def fixed_shapes(declared: Mapping[str, Declared | None], shapes: Shapes) -> dict[str, tuple[int, ...]]:
    """Each input's shape, from what the model declares and what the user gives. An open batch axis becomes 1."""
    for name in shapes:
        if name not in declared:
            raise Error(f"`shapes` names {name!r}, which is not an input. The inputs are {list(declared)}.")
    given = {name: _given_shape(name, shape, declared[name]) for name, shape in shapes.items()}
    # A size that is set for one input holds for the others that call it by the same name.
    named = {
        symbol: size
        for name, shape in given.items()
        for symbol, size in zip(declared[name] or (), shape, strict=False)
        if isinstance(symbol, str) and symbol != "?"
    }
    return {name: given[name] if name in given else _closed_shape(name, declared[name], named) for name in declared}


def _given_shape(name: str, given: object, declared: Declared | None) -> tuple[int, ...]:
    try:
        shape = tuple(map(operator.index, given))  # type: ignore[call-overload]
    except TypeError:
        raise Error(f"The shape of input {name!r} must be a sequence of integers, got {given!r}.") from None
    if declared is not None and (
        len(shape) != len(declared) or any(isinstance(d, int) and d != n for d, n in zip(declared, shape, strict=True))
    ):
        raise Error(f"Input {name!r} has the shape {_text(declared)}, which {list(shape)} from `shapes` does not fit.")
    return shape


def _closed_shape(name: str, declared: Declared | None, named: dict[str, int]) -> tuple[int, ...]:
    if declared is not None:
        known = [
            named.get(size, 1 if axis == 0 else None) if isinstance(size, str) else size
            for axis, size in enumerate(declared)
        ]
        if None not in known:
            return tuple(size for size in known if size is not None)
    found = "no declared shape" if declared is None else f"open sizes, {_text(declared)}"
    raise Error(f"Input {name!r} has {found}. Set them with shapes={{{name!r}: [...]}}, or --input-shapes.")


def _text(declared: Declared) -> str:
    return f"[{', '.join(map(str, declared))}]"
