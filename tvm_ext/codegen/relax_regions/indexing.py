"""ONNX's operators that index, scan or sort, where TVM's own are wrong, slow or call its runtime.

Each function takes the operands as buffers and the attributes by name, and writes the results.
"""

from collections.abc import Callable, Sequence

from tvm import tirx
from tvm.ir import Expr

Index = list[Expr]
Buffer = tirx.Var

_LARGEST_K = 4096
"""Beyond this, NumPy's sort beats sorting by insertion."""
_REDUCTIONS: dict[bytes, Callable[[Expr, Expr], Expr]] = {
    b"none": lambda old, new: new,
    b"add": lambda old, new: old + new,
    b"mul": lambda old, new: old * new,
    b"max": lambda old, new: tirx.Select(tirx.any(old > new, tirx.isnan(old)), old, new),
    b"min": lambda old, new: tirx.Select(tirx.any(old < new, tirx.isnan(old)), old, new),
}


def loops(shape: Sequence[Expr | int], body: Callable[[Index], tirx.Stmt]) -> tirx.Stmt:
    index = [tirx.Var("i", "int64") for _ in shape]
    nest = body(index)
    for variable, extent in reversed(list(zip(index, shape, strict=True))):
        nest = tirx.For(variable, _int(0), _int(int(extent)), tirx.ForKind.SERIAL, nest)
    return nest


def fill(result: Buffer, value: Callable[[Index], Expr]) -> tirx.Stmt:
    return loops(result.shape, lambda i: tirx.BufferStore(result, value(i), i))


def gather_elements(data: Buffer, indices: Buffer, result: Buffer, *, axis: int = 0) -> tirx.Stmt:
    return fill(result, lambda i: _at(data, _with(i, axis, _wrapped(_at(indices, i), data.shape[axis]))))


def gather_nd(data: Buffer, indices: Buffer, result: Buffer, *, batch_dims: int = 0) -> tirx.Stmt:
    return fill(result, lambda i: _at(data, _pointed_at(data, indices, i, batch_dims)))


def scatter_elements(
    data: Buffer, indices: Buffer, updates: Buffer, result: Buffer, *, axis: int = 0, reduction: bytes = b"none"
) -> tirx.Stmt:
    def place(i: Index) -> Index:
        return _with(i, axis, _wrapped(_at(indices, i), data.shape[axis]))

    return _scatter(data, updates, result, place, reduction)


def scatter_nd(
    data: Buffer, indices: Buffer, updates: Buffer, result: Buffer, *, reduction: bytes = b"none"
) -> tirx.Stmt:
    return _scatter(data, updates, result, lambda i: _pointed_at(data, indices, i, 0), reduction)


def cumulative(
    reduction: bytes, x: Buffer, result: Buffer, *, axis: int, exclusive: int = 0, reverse: int = 0
) -> tirx.Stmt:
    def step(i: Index) -> tirx.Stmt:
        here = _with(i, axis, x.shape[axis] - 1 - i[axis] if reverse else i[axis])
        before = _with(i, axis, here[axis] + (1 if reverse else -1))
        first = tirx.const(int(reduction == b"mul"), x.dtype) if exclusive else _at(x, here)
        later = _REDUCTIONS[reduction](_at(result, before), _at(x, before if exclusive else here))
        return tirx.BufferStore(result, tirx.if_then_else(i[axis] > 0, later, first), here)

    return loops(x.shape, step)


def top_k(x: Buffer, values: Buffer, indices: Buffer, *, axis: int = -1, largest: int = 1, **_: object) -> tirx.Stmt:
    """Keeps the best so far in order, so most elements cost one comparison. NaN counts as the largest value."""
    k = int(values.shape[axis])
    if k > _LARGEST_K:
        raise NotImplementedError(f"it sorts at most {_LARGEST_K} elements quickly")
    gap = tirx.decl_buffer((1,), "int64")

    def insert(i: Index) -> tirx.Stmt:
        row, position, slot = i[:-1], i[-1], _at(gap, [_int(0)])
        here, above = _with(row, axis, slot), _with(row, axis, slot - 1)
        value, other = _at(x, _with(row, axis, position)), _at(values, above)
        high, low = (value, other) if largest else (other, value)
        beats = tirx.any(high > low, tirx.all(tirx.isnan(high), tirx.Not(tirx.isnan(low))))

        def write(new_value: Expr, new_index: Expr) -> tirx.Stmt:
            stores = tirx.BufferStore(values, new_value, here), tirx.BufferStore(indices, new_index, here)
            return tirx.IfThenElse(slot < k, tirx.stmt_seq(*stores), None)

        return tirx.stmt_seq(
            tirx.BufferStore(gap, tirx.min(position, k), [0]),
            tirx.While(
                tirx.if_then_else(slot > 0, beats, tirx.const(False)),
                tirx.stmt_seq(write(other, _at(indices, above)), tirx.BufferStore(gap, slot - 1, [0])),
            ),
            write(value, position),
        )

    return tirx.stmt_seq(tirx.AllocBuffer(gap), loops([*_with(x.shape, axis, 1), x.shape[axis]], insert))


def _scatter(
    data: Buffer, updates: Buffer, result: Buffer, place: Callable[[Index], Index], reduction: bytes
) -> tirx.Stmt:
    def update(i: Index) -> tirx.Stmt:
        return tirx.BufferStore(result, _REDUCTIONS[reduction](_at(result, place(i)), _at(updates, i)), place(i))

    return tirx.stmt_seq(fill(result, lambda i: _at(data, i)), loops(updates.shape, update))


def _pointed_at(data: Buffer, indices: Buffer, i: Index, batch_axes: int) -> Index:
    """The element of `data` for position `i`, whose leading axes choose a row of `indices`."""
    leading = len(indices.shape) - 1
    chosen = [
        _wrapped(_at(indices, [*i[:leading], _int(column)]), data.shape[batch_axes + column])
        for column in range(int(indices.shape[leading]))
    ]
    return [*i[:batch_axes], *chosen, *i[leading:]]


def _at(buffer: Buffer, index: Index) -> Expr:
    return tirx.BufferLoad(buffer, index)


def _with(index: Sequence[Expr], axis: int, value: Expr) -> Index:
    changed = list(index)
    changed[axis] = value
    return changed


def _wrapped(index: Expr, extent: Expr) -> Expr:
    index = index.astype("int64")
    return tirx.Select(index < 0, index + extent, index)


def _int(value: int) -> Expr:
    return tirx.IntImm("int64", value)
