"""Long float sums. Added one by one, their terms would round away against a total that has grown large."""

from collections.abc import Iterator, Sequence

from tvm_ext.codegen.builder import Builder, Variable
from tvm_ext.codegen.values import Index, Value, least
from tvm_ext.sizes import ceil_div

_LONGEST_CHAIN = 256


def summing_loop(
    k: Builder, count: Index, most: int, totals: Sequence[Variable], zero: Value
) -> Iterator[tuple[Index, Sequence[Variable]]]:
    """`k.loop(count)`, with the variables that each turn must add to. `count` never exceeds `most`.

    In a long loop they are partial sums, which reach `totals` by way of a tree.
    """
    if most <= _LONGEST_CHAIN:
        for i in k.loop(count):
            yield i, totals
        return
    blocks = (count + _LONGEST_CHAIN - 1) // _LONGEST_CHAIN
    for block, outer in summing_loop(k, blocks, ceil_div(most, _LONGEST_CHAIN), totals, zero):
        first, parts = block * _LONGEST_CHAIN, [k.variable(zero) for _ in totals]
        for i in k.loop(least(count - first, _LONGEST_CHAIN)):
            yield first + i, parts
        add_to(outer, parts)


def add_to(totals: Sequence[Variable], parts: Sequence[Variable]) -> None:
    for total, part in zip(totals, parts, strict=True):
        total.set(total.get() + part.get())
