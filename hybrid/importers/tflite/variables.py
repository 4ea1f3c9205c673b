"""State: the tensors that are marked as variables, and resource variables."""

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from hybrid.graph import State, Tensor, fixed_point, ops
from hybrid.importers.tflite.builder import Builder, need
from hybrid.importers.tflite.reader import Declaration, Operation
from tvm_ext.errors import Error


@dataclasses.dataclass(frozen=True)
class Handle:
    """What names a resource variable in every subgraph."""

    container: bytes
    shared_name: bytes


def as_declared(build: Builder, value: Tensor, declared: Tensor) -> Tensor:
    """A value in the type that the file gives it. Between two quantizations, TFLite keeps the codes."""
    if value.is_float and declared.quantization:
        op = ops.Quantize("driver_full" if declared.dtype == "int16" else "away")
        return build.apply(op, [value], value.shape, declared)
    return build.cast_like(build.real(value) if declared.is_float else value, declared)


class Variables:
    """A variable that is read before it is written in a call becomes a trailing input and a trailing output."""

    KINDS = ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE")

    def __init__(self, build: Builder) -> None:
        self._build = build
        self._initial: dict[object, Tensor] = {}
        self._carried: dict[object, Tensor] = {}
        self._current: dict[object, Tensor] = {}

    def convert(
        self, operation: Operation, operands: Sequence[object], declared: Sequence[Declaration]
    ) -> list[Tensor | Handle]:
        match operation.kind, operands, declared:
            case "VAR_HANDLE", [], _:
                return [Handle(operation.options["Container"] or b"", operation.options["SharedName"] or b"")]
            case "READ_VARIABLE", [Handle() as handle], [result]:
                return [self.read(handle, result)]
            case "ASSIGN_VARIABLE", [Handle() as handle, Tensor() as value], []:
                self._current[handle] = value
                return []
        raise Error("its operands are not those of a variable")

    def read(self, key: Handle | Declaration, declaration: Declaration) -> Tensor:
        if key not in self._current:
            shape = self._initial.get(key, declaration).shape
            carried = dataclasses.replace(declaration.tensor, shape=shape, data=None)
            self._current[key] = self._carried.setdefault(key, carried)
        return self._current[key]

    def write(self, declaration: Declaration, value: Tensor) -> None:
        """The next value of an operator's state. State that is not a variable starts afresh in each call."""
        if declaration.is_variable:
            self._current[declaration] = as_declared(
                self._build, self._build.reshape(value, declaration.shape), declaration.tensor
            )

    def follow(self, replacements: Mapping[Tensor, Tensor]) -> None:
        for key, value in self._current.items():
            self._current[key] = replacements.get(value, value)

    @contextlib.contextmanager
    def initializing(self) -> Iterator[None]:
        """What is assigned meanwhile is a variable's initial value."""
        current, self._current = self._current, self._initial
        try:
            yield
        finally:
            self._current = current
        need(all(value.data is not None for value in self._initial.values()), "an initial value is not a constant")

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """For a branch that may or may not be taken."""
        before = dict(self._current)
        yield
        kept = all(value is before.get(key, self._carried.get(key)) for key, value in self._current.items())
        need(kept, "a branch that depends on the data assigns a variable")

    def finish(self) -> tuple[list[Tensor], list[Tensor], tuple[State, ...]]:
        """The trailing inputs, the trailing outputs and the initial values."""
        outputs, state = [], []
        for key, carried in self._carried.items():
            if self._current.get(key, carried).shape != carried.shape:
                raise Error(f"The variable {carried.name!r} changes its shape from call to call.")
            outputs.append(as_declared(self._build, self._current.get(key, carried), carried))
            if key in self._initial:
                state.append(State(np.asarray(as_declared(self._build, self._initial[key], carried).data)))
            else:
                zero = np.array(fixed_point.quantization_of(carried).zero_point, carried.dtype)
                state.append(State(np.broadcast_to(zero, carried.shape)))
        return list(self._carried.values()), outputs, tuple(state)
