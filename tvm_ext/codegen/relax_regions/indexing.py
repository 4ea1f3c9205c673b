"""ONNX's operators that index, scan or sort, where TVM's own are wrong, slow or call its runtime.

Each function takes the operands as buffers and the attributes by name, and writes the results.
"""

from collections.abc import Callable

from tvm import tirx
from tvm.ir import Expr

from tvm_ext.codegen.relax_regions.elementwise import log_add_exp
from tvm_ext.codegen.relax_regions.loops import Buffer, Index, at, fill, integer, nest, replaced

_LARGEST_K = 4096
"""Beyond this, NumPy's sort beats sorting by insertion."""
_REDUCTIONS: dict[bytes, Callable[[Expr, Expr], Expr]] = {
    b"none": lambda old, new: new,
    b"add": lambda old, new: old + new,
    b"mul": lambda old, new: old * new,
    b"max": tirx.max,
    b"min": tirx.min,
    b"log_add_exp": log_add_exp,
}


def gather(data: Buffer, indices: Buffer, result: Buffer, *, axis: int = 0) -> tirx.Stmt:
    start = axis % len(data.shape)
    end = start + len(indices.shape)
    return fill(
        result, lambda i: at(data, [*i[:start], _wrapped(at(indices, i[start:end]), data.shape[start]), *i[end:]])
    )


def gather_elements(data: Buffer, indices: Buffer, result: Buffer, *, axis: int = 0) -> tirx.Stmt:
    return fill(result, lambda i: at(data, replaced(i, axis, _wrapped(at(indices, i), data.shape[axis]))))


def gather_nd(data: Buffer, indices: Buffer, result: Buffer, *, batch_dims: int = 0) -> tirx.Stmt:
    return fill(result, lambda i: at(data, _pointed_at(data, indices, i, batch_dims)))


def scatter_elements(
    data: Buffer, indices: Buffer, updates: Buffer, result: Buffer, *, axis: int = 0, reduction: bytes = b"none"
) -> tirx.Stmt:
    def place(i: Index) -> Index:
        return replaced(i, axis, _wrapped(at(indices, i), data.shape[axis]))

    return _scatter(data, updates, result, place, reduction)


def scatter_nd(
    data: Buffer, indices: Buffer, updates: Buffer, result: Buffer, *, reduction: bytes = b"none"
) -> tirx.Stmt:
    return _scatter(data, updates, result, lambda i: _pointed_at(data, indices, i, 0), reduction)


def cumulative(
    reduction: bytes, x: Buffer, result: Buffer, *, axis: int = 0, exclusive: int = 0, reverse: int = 0
) -> tirx.Stmt:
    def step(i: Index) -> tirx.Stmt:
        here = replaced(i, axis, x.shape[axis] - 1 - i[axis] if reverse else i[axis])
        before = replaced(i, axis, here[axis] + (1 if reverse else -1))
        first = tirx.const(int(reduction == b"mul"), x.dtype) if exclusive else at(x, here)
        later = _REDUCTIONS[reduction](at(result, before), at(x, before if exclusive else here))
        return tirx.BufferStore(result, tirx.if_then_else(i[axis] > 0, later, first), here)

    return nest(x.shape, step)


def cumulative_by_operand(reduction: bytes, x: Buffer, axis: Buffer, result: Buffer, **attributes: int) -> tirx.Stmt:
    """The loops for each axis, of which the operand chooses one."""
    rank = len(x.shape)
    chosen = _wrapped(at(axis, [integer(0)] * len(axis.shape)), integer(rank))
    marks = tirx.decl_buffer((rank,), "int8")
    cases = [
        tirx.IfThenElse(chosen.equal(integer(n)), cumulative(reduction, x, result, axis=n, **attributes), None)
        for n in range(rank)
    ]
    # The store's only use is that an axis outside the rank is reported as a bad index.
    return tirx.stmt_seq(tirx.AllocBuffer(marks), tirx.BufferStore(marks, tirx.const(0, "int8"), [chosen]), *cases)


def top_k(x: Buffer, values: Buffer, indices: Buffer, *, axis: int = -1, largest: int = 1, **_: object) -> tirx.Stmt:
    """Keeps the best so far in order, so most elements cost one comparison. NaN counts as the largest value."""
    k = int(values.shape[axis])
    if k > _LARGEST_K:
        raise NotImplementedError(f"it sorts at most {_LARGEST_K} elements quickly")
    gap = tirx.decl_buffer((1,), "int64")

    def insert(i: Index) -> tirx.Stmt:
        row, position, slot = i[:-1], i[-1], at(gap, [integer(0)])
        here, above = replaced(row, axis, slot), replaced(row, axis, slot - 1)
        value, other = at(x, replaced(row, axis, position)), at(values, above)
        high, low = (value, other) if largest else (other, value)
        beats = tirx.any(high > low, tirx.all(tirx.isnan(high), tirx.Not(tirx.isnan(low))))

        def write(new_value: Expr, new_index: Expr) -> tirx.Stmt:
            stores = tirx.BufferStore(values, new_value, here), tirx.BufferStore(indices, new_index, here)
            return tirx.IfThenElse(slot < k, tirx.stmt_seq(*stores), None)

        return tirx.stmt_seq(
            tirx.BufferStore(gap, tirx.min(position, k), [0]),
            tirx.While(
                tirx.if_then_else(slot > 0, beats, tirx.const(False)),
                tirx.stmt_seq(write(other, at(indices, above)), tirx.BufferStore(gap, slot - 1, [0])),
            ),
            write(value, position),
        )

    return tirx.stmt_seq(tirx.AllocBuffer(gap), nest([*replaced(x.shape, axis, 1), x.shape[axis]], insert))


def one_hot(indices: Buffer, values: Buffer, result: Buffer, *, axis: int = -1) -> tirx.Stmt:
    def value(i: Index) -> Expr:
        position = i.pop(axis)
        hot = _wrapped(at(indices, i), result.shape[axis]).equal(position)
        return tirx.Select(hot, at(values, [integer(1)]), at(values, [integer(0)]))

    return fill(result, lambda i: value(list(i)))


def reverse_sequence(
    x: Buffer, lengths: Buffer, result: Buffer, *, batch_axis: int = 1, time_axis: int = 0
) -> tirx.Stmt:
    def value(i: Index) -> Expr:
        length, time = at(lengths, [i[batch_axis]]), i[time_axis]
        source = tirx.Select(tirx.any(time < length, length < 0), length - 1 - time, time)  # negative is a bad index
        return at(x, replaced(i, time_axis, source))

    return fill(result, value)


def tensor_scatter(cache: Buffer, updates: Buffer, *rest: Buffer, axis: int = -2, mode: bytes = b"linear") -> tirx.Stmt:
    *starts, result = rest

    def place(i: Index) -> Index:
        position = i[axis] + at(starts[0], i[:1]) if starts else i[axis]
        return replaced(i, axis, position % cache.shape[axis] if mode == b"circular" else position)

    return _scatter(cache, updates, result, place, b"none")


def _scatter(
    data: Buffer, updates: Buffer, result: Buffer, place: Callable[[Index], Index], reduction: bytes
) -> tirx.Stmt:
    if reduction not in _REDUCTIONS:
        raise NotImplementedError(f"it lacks the reduction {reduction.decode()!r}")

    def update(i: Index) -> tirx.Stmt:
        return tirx.BufferStore(result, _REDUCTIONS[reduction](at(result, place(i)), at(updates, i)), place(i))

    return tirx.stmt_seq(fill(result, lambda i: at(data, i)), nest(updates.shape, update))


def _pointed_at(data: Buffer, indices: Buffer, i: Index, batch_axes: int) -> Index:
    """The element of `data` for position `i`, whose leading axes choose a row of `indices`."""
    leading = len(indices.shape) - 1
    chosen = [
        _wrapped(at(indices, [*i[:leading], integer(column)]), data.shape[batch_axes + column])
        for column in range(int(indices.shape[leading]))
    ]
    return [*i[:batch_axes], *chosen, *i[leading:]]


def _wrapped(index: Expr, extent: Expr) -> Expr:
    index = index.astype("int64")
    return tirx.Select(index < 0, index + extent, index)
