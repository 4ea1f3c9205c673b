"""What a kernel does to each element before it stores it: a few steps on its own result and on further operands."""

import dataclasses
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tvm_ext.codegen.builder import Builder
from tvm_ext.codegen.kernels import functions
from tvm_ext.codegen.values import Index, Pointer, Value, itemsize, join, offset_of


@dataclasses.dataclass(frozen=True)
class Access:
    """Where a tensor's elements lie, with one stride for each of the kernel's axes. Vectors run along the last."""

    dtype: str
    strides: tuple[int, ...]

    def offset_bytes(self, position: Sequence[Index]) -> Index:
        """Of a position along the leading axes."""
        return offset_of(position, [stride * itemsize(self.dtype) for stride in self.strides[: len(position)]])


class Step(NamedTuple):
    """A name in `OPERATIONS`, or "root" (the kernel's own result), "load", "number", "cast", "view" or "half"."""

    operation: str
    dtype: str
    arguments: tuple[int, ...] = ()
    """Earlier steps."""
    literal: float = 0
    """A number's value, or the index of a load."""


@dataclasses.dataclass(frozen=True)
class Formula:
    """Its operands follow the kernel's own: the result, the loads, then the table if there is one."""

    steps: tuple[Step, ...]
    loads: tuple[Access, ...]
    result: Access
    bounds: tuple[int, int] | None = None
    """An 8-bit result saturates, at these if they are given."""
    high_half: int | None = None
    """If set, an 8-bit result is the last step minus `high_half << 16`, which is known to fit int16."""
    looks_up: bool = False
    """The result saturates to uint8 and is then replaced from a table."""


@dataclasses.dataclass(frozen=True)
class Cell:
    """One vector of results."""

    position: tuple[int, ...]
    count: int
    """The lanes that are in use."""
    root: Value | None = None


def working_type(dtype: str) -> str:
    """What elements of this type are computed in."""
    if dtype == "float16":
        return "float32"
    return "int32" if dtype != "bool" and itemsize(dtype) < 4 else dtype


def load_elements(k: Builder, source: Pointer, dtype: str, count: int, lanes: int | None = None) -> Value:
    """Adjacent elements, in their working type."""
    stored = {"float16": "uint16", "bool": "uint8"}.get(dtype, dtype)
    raw = k.isa.load_part(source, stored, lanes or k.isa.lanes, count)
    if dtype == "float16":
        return k.isa.widen_half(raw)
    return raw > 0 if dtype == "bool" else raw.cast(working_type(dtype))


def keep_lanes(value: Value, count: int, filler: float) -> Value:
    """The first `count` lanes, and `filler` in the others."""
    return value if count == value.lanes else value.builder.first_lanes(count, value.lanes).select(value, filler)


def maximum(a: Value, b: Value) -> Value:
    """As NumPy's: a NaN in either wins."""
    return b.equals(b).select(a.at_least(b), b) if a.is_float else a.at_least(b)


def minimum(a: Value, b: Value) -> Value:
    return b.equals(b).select(a.at_most(b), b) if a.is_float else a.at_most(b)


def _after_overflow(value: Value) -> Value:
    """TVM promises LLVM that integers never wrap. This hides a result that may have, lest `x + 1 < x` be folded."""
    return value << (value.builder.hidden_zero(value.dtype, value.lanes) & 1)


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda first, *others: first.call(name, *others)


OPERATIONS: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "lshift", "rshift", "neg", "abs")},
    **{name: getattr(operator, name) for name in ("lt", "le", "and_", "or_", "xor", "invert")},
    **{name: getattr(Value, name) for name in ("equals", "select", "at_least", "at_most")},
    **{name: _intrinsic(name) for name in ("floor", "ceil", "trunc", "rint", "sqrt", "log", "pow", "copysign")},
    **{name: getattr(functions, name) for name in ("exp", "sigmoid", "silu", "tanh", "erf", "gelu", "gelu_tanh")},
    "maximum": maximum,
    "minimum": minimum,
    "after_overflow": _after_overflow,
    "multiply_add": functions.multiply_add,
    "high_product": lambda a, b: a.builder.isa.high_product(a, b),
}


class Writer:
    """Evaluates a formula and stores its results. Making one takes the formula's operands from the builder."""

    def __init__(self, k: Builder, formula: Formula) -> None:
        self._k, self._formula = k, formula
        self._result = k.operand()
        self._loads = [k.operand() for _ in formula.loads]
        self._table = k.operand() if formula.looks_up else None

    def write(self, origin: Sequence[Index], cells: Sequence[Cell]) -> None:
        """The cells' positions count from `origin`."""
        formula, isa = self._formula, self._k.isa
        sources = [
            start + access.offset_bytes(origin) for start, access in zip(self._loads, formula.loads, strict=True)
        ]
        loaded: dict[tuple[int, Index, int], Value] = {}

        def load(index: int, cell: Cell) -> Value:
            access = formula.loads[index]
            key = index, access.offset_bytes(cell.position), cell.count
            if key not in loaded:
                loaded[key] = self._load(sources[index] + key[1], access, cell.count)
            return loaded[key]

        target, dtype = self._result + formula.result.offset_bytes(origin), formula.result.dtype
        if itemsize(dtype) == 1:
            for start in range(0, len(cells), 4):
                group = cells[start : start + 4]
                self._store_bytes(target, group, [self._evaluate(cell, load).cast("int32") for cell in group])
            return
        for cell in cells:
            value = self._evaluate(cell, load)
            stored = self._half_bits(value, cell) if dtype == "float16" else value.cast(dtype)
            isa.store_part(target + formula.result.offset_bytes(cell.position), stored, cell.count)

    def _load(self, source: Pointer, access: Access, count: int) -> Value:
        k, step_bytes = self._k, access.strides[-1] * itemsize(access.dtype)
        if access.strides[-1] == 1:
            return load_elements(k, source, access.dtype, count)
        if step_bytes == 0 or count == 1:
            return load_elements(k, source, access.dtype, 1)
        elements = [load_elements(k, source + i * step_bytes, access.dtype, 1, lanes=1) for i in range(count)]
        return join([elements[lane % count] for lane in range(k.isa.lanes)])

    def _evaluate(self, cell: Cell, load: Callable[[int, Cell], Value]) -> Value:
        values: list[Value] = []
        for step in self._formula.steps:
            arguments = [values[index] for index in step.arguments]
            match step.operation:
                case "root":
                    assert cell.root is not None
                    value = cell.root
                case "load":
                    value = load(int(step.literal), cell)
                case "number":
                    value = self._k.constant(step.literal, step.dtype, self._k.isa.lanes)
                case "cast":
                    value = arguments[0].cast(step.dtype)
                case "view":
                    value = arguments[0].view(step.dtype)
                case "half":
                    value = self._k.isa.widen_half(self._half_bits(arguments[0], cell))
                case name:
                    value = OPERATIONS[name](*arguments)
            values.append(value)
        return values[-1]

    def _half_bits(self, value: Value, cell: Cell) -> Value:
        """A lane that is not in use must not set the overflow flag."""
        return self._k.isa.narrow_half(keep_lanes(value, cell.count, 0))

    def _store_bytes(self, target: Pointer, cells: Sequence[Cell], values: list[Value]) -> None:
        formula, isa = self._formula, self._k.isa
        dtype = "int8" if formula.result.dtype == "int8" and not formula.looks_up else "uint8"
        vectors = (values * 4)[:4]
        if formula.high_half is None:
            packed = isa.saturate(vectors, dtype)
        else:
            packed = isa.saturate_low_halves(vectors, dtype, formula.high_half)
        if formula.bounds:
            (low, high), limits = formula.bounds, np.iinfo(dtype)
            packed = packed.at_least(low) if low > limits.min else packed
            packed = packed.at_most(high) if high < limits.max else packed
        if self._table:
            packed = isa.look_up(self._table, packed)

        offsets = [formula.result.offset_bytes(cell.position) for cell in cells]
        first = 0
        for last, cell in enumerate(cells):
            if last + 1 < len(cells) and cell.count == isa.lanes and offsets[last + 1] == offsets[last] + isa.lanes:
                continue
            count = (last - first) * isa.lanes + cell.count
            width = max(1 << (count - 1).bit_length(), isa.lanes)
            start = first * isa.lanes
            isa.store_part(target + offsets[first], join([packed, packed])[start : start + width], count)
            first = last + 1
