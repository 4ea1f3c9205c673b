# mypy: disable-error-code="empty-body"
"""The functions that legacy kernels call by name: those of `tvm.contrib.sort`. Ties keep their order."""

import ctypes

from tvm_ext.codegen.core import libc, packed
from tvm_ext.codegen.core.backend import set_last_error
from tvm_ext.codegen.core.dlpack import DLTensor, first_element
from tvm_ext.codegen.core.language import Int32, Record, Words, address_of, call, instruction, local, record, words
from tvm_ext.formats.dtypes import FLOAT, UINT

_SIGN = -(1 << 63)
_NONE = 0


@record
class _Item(Record):
    key: int
    index: int


@instruction("""$r.1 = sitofp i64 $value to double
    $r = bitcast double $r.1 to i64""")
def _as_double(value: int) -> int: ...


def find_function(context: int, name: int, handle: Words) -> int:
    if not libc.strcmp(name, b"tvm.contrib.sort.sort"):
        handle[0] = address_of(_sort)
    elif not libc.strcmp(name, b"tvm.contrib.sort.argsort"):
        handle[0] = address_of(_argsort)
    elif not libc.strcmp(name, b"tvm.contrib.sort.argsort_nms"):
        handle[0] = address_of(_argsort_nms)
    elif not libc.strcmp(name, b"tvm.contrib.sort.topk"):
        handle[0] = address_of(_topk)
    else:
        message = address_of(local(Words, 64))
        words(message)[0] = 0
        libc.strncat(message, address_of(b"it calls a function of TVM's runtime that is not available here: "), 100)
        set_last_error(libc.strncat(message, name, 200))
        return -1
    return 0


def call_function(
    handle: int, values: Words, codes: int, count: Int32, result: int, result_code: packed.TypeCode
) -> int:
    result_code.value = packed.NULL
    return call(handle, values, count)


def _sort(values: Words) -> int:
    return _sort_rows(DLTensor.at(values[0]), values[2], values[3], values[1], _NONE, _NONE)


def _argsort(values: Words) -> int:
    return _sort_rows(DLTensor.at(values[0]), values[2], values[3], _NONE, values[1], _NONE)


def _argsort_nms(values: Words) -> int:
    return _sort_rows(DLTensor.at(values[0]), values[3], values[4], _NONE, values[2], values[1])


def _topk(values: Words, count: int) -> int:
    """The outputs' shape already says how many to keep."""
    axis, wanted, ascending = values[count - 3], values[count - 2], values[count - 1]
    sorted_values = values[1] if libc.strcmp(wanted, b"indices") else _NONE
    indices = values[count - 5] if libc.strcmp(wanted, b"values") else _NONE
    return _sort_rows(DLTensor.at(values[0]), axis, ascending, sorted_values, indices, _NONE)


def _sort_rows(source: DLTensor, axis: Int32, ascending: int, sorted_values: int, indices: int, counts: int) -> int:
    """With `counts`, only that many at the start of each row are sorted."""
    axis = axis + source.ndim if axis < 0 else axis
    length, width = source.shape[axis], DLTensor.at(sorted_values or indices).shape[axis]
    outer, inner, kept = (
        _product(source.shape, 0, axis),
        _product(source.shape, axis + 1, source.ndim),
        min(length, width),
    )
    items = libc.allocate(2 * length * ctypes.sizeof(_Item))
    if not items:
        set_last_error(address_of(b"there is no memory to sort in"))
        return -1
    reverse = 0 if ascending & 0xFF else -1
    for row in range(outer * inner):
        start, target = row // inner * length * inner + row % inner, row // inner * width * inner + row % inner
        count = max(0, min(length, _top_aligned(DLTensor.at(counts), row) >> 32)) if counts else length
        for index in range(count):
            item = _Item.at(items, index)
            item.key, item.index = _key(source, start + index * inner) ^ reverse, index
        order = _least(items, address_of(_Item.at(items, length)), count, kept)
        for rank in range(kept):
            index = _Item.at(order, rank).index if rank < count else rank
            if sorted_values:
                _store(DLTensor.at(sorted_values), target + rank * inner, _load(source, start + index * inner))
            if indices:
                _store(DLTensor.at(indices), target + rank * inner, _encode(DLTensor.at(indices), index))
    libc.free(items)
    return 0


def _product(sizes: Words, first: int, end: int) -> int:
    product = 1
    for axis in range(first, end):
        product *= sizes[axis]
    return product


def _least(items: int, spare: int, count: int, kept: int) -> int:
    """Merge sort, which leaves each run at its first `kept`. Returns whichever buffer holds the result."""
    run = 1
    while run < count:
        start = 0
        while start < count:
            left, right = start, min(start + run, count)
            left_end, right_end = min(right, left + kept), min(min(right + run, count), right + kept)
            for place in range(start, start + min(kept, left_end - left + right_end - right)):
                first, second = _Item.at(items, left), _Item.at(items, right)
                takes_right = right < right_end and (left == left_end or second.key < first.key)
                taken, merged = _Item.at(items, left + takes_right * (right - left)), _Item.at(spare, place)
                merged.key, merged.index = taken.key, taken.index
                left, right = left + 1 - takes_right, right + takes_right
            start += 2 * run
        items, spare, run = spare, items, 2 * run
    return items


def _item_bytes(tensor: DLTensor) -> int:
    return (tensor.bits + 7) >> 3


def _load(tensor: DLTensor, position: int) -> int:
    address = first_element(tensor) + position * _item_bytes(tensor)
    if tensor.bits == 32:
        return packed.TypeCode.at(address).value
    bits = local(Words)
    libc.memcpy(address_of(bits), address, _item_bytes(tensor))
    return bits[0]


def _store(tensor: DLTensor, position: int, value: int) -> None:
    bits = local(Words)
    bits[0] = value
    libc.memcpy(first_element(tensor) + position * _item_bytes(tensor), address_of(bits), _item_bytes(tensor))


def _top_aligned(tensor: DLTensor, position: int) -> int:
    return _load(tensor, position) << 64 - 8 * _item_bytes(tensor)


def _key(tensor: DLTensor, position: int) -> int:
    """An integer that is ordered as the element is."""
    bits = _top_aligned(tensor, position)
    if tensor.code == FLOAT:
        return bits if bits >= 0 else -(bits ^ _SIGN)
    return bits ^ _SIGN if tensor.code == UINT else bits


def _encode(tensor: DLTensor, index: int) -> int:
    """An index in the tensor's type. A float is rounded to nearest, with ties to even."""
    if tensor.code != FLOAT or not index:
        return index
    if tensor.bits == 64:
        return _as_double(index)
    fraction_bits, bias = 23 if tensor.bits == 32 else 10, 127 if tensor.bits == 32 else 15
    wide, dropped = _as_double(index) - (1023 - bias << 52), 52 - fraction_bits
    rounded = wide + (1 << dropped - 1) - 1 + (wide >> dropped & 1) >> dropped
    return min(rounded, 2 * bias + 1 << fraction_bits)
