"""Einsum of floats, as transposes, sums and matrix products. Diagonals and broadcasts are left to a foreign node."""

import math
import string
from collections.abc import Container, Sequence

from hybrid.graph import Tensor, ops
from hybrid.importers.builder import Builder
from hybrid.importers.onnx.source_node import SourceNode, converts, expect

_Labelled = tuple[Tensor, list[str]]
"""A tensor with a letter for each axis."""


@converts("Einsum")
def einsum(node: SourceNode, *operands: Tensor) -> Tensor:
    equation, _, result = node.get("equation").replace(" ", "").partition("->")
    terms = equation.split(",")
    expect(
        "->" in node.get("equation") and len(terms) == len(operands) and all(x.is_float and x.size for x in operands)
    )
    labelled = [(x, _letters(term, len(x.shape))) for x, term in zip(operands, terms, strict=True)]
    wanted = _letters(result, len(node.shape))
    sizes = {letter: size for x, letters in labelled for letter, size in zip(letters, x.shape, strict=True)}
    expect(all(x.shape == tuple(map(sizes.get, letters)) for x, letters in labelled) and sizes.keys() >= set(wanted))
    product = labelled[0]
    for position in range(1, len(labelled)):
        needed = {*wanted, *(letter for _, letters in labelled[position + 1 :] for letter in letters)}
        product = _multiplied(node.build, product, labelled[position], needed, sizes)
    x, letters = _summed(node.build, product, wanted)
    return node.build.transpose(x, [letters.index(letter) for letter in wanted])


def _letters(term: str, rank: int) -> list[str]:
    """The axes of an ellipsis are numbered from its end."""
    before, dots, after = term.partition("...")
    covered = rank - len(before) - len(after) if dots else 0
    letters = [*before, *map(str, range(covered, 0, -1)), *after]
    expect(len(set(letters)) == len(letters) == rank and set(before + after) <= set(string.ascii_letters))
    return letters


def _summed(build: Builder, operand: _Labelled, kept: Container[str]) -> _Labelled:
    x, letters = operand
    axes = tuple(axis for axis, letter in enumerate(letters) if letter not in kept)
    shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    total = build.reshape(build.reduce(ops.Reduce("sum", axes), x), shape) if axes else x
    return total, [letter for letter in letters if letter in kept]


def _multiplied(build: Builder, a: _Labelled, b: _Labelled, needed: set[str], sizes: dict[str, int]) -> _Labelled:
    a, b = _summed(build, a, needed.union(b[1])), _summed(build, b, needed.union(a[1]))
    batch = [letter for letter in a[1] if letter in b[1] and letter in needed]
    inner = [letter for letter in a[1] if letter not in needed]
    rows, columns = [letter for letter in a[1] if letter not in b[1]], [letter for letter in b[1] if letter not in a[1]]

    def matrices(operand: _Labelled, *groups: Sequence[str]) -> Tensor:
        moved = build.transpose(operand[0], [operand[1].index(letter) for group in groups for letter in group])
        return build.reshape(moved, [math.prod(sizes[letter] for letter in group) for group in groups])

    product = build.matmul(matrices(a, batch, rows, inner), matrices(b, batch, inner, columns))
    letters = batch + rows + columns
    return build.reshape(product, [sizes[letter] for letter in letters]), letters
