"""One side of an MRVL layer: its tensors, their places in the packed buffer, and the code that converts them."""

import contextvars
import dataclasses
import errno
import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import msgspec
import numpy as np

from hybrid.accelerator import builtin, conversion
from hybrid.accelerator.pool import Pool
from hybrid.archive.driver_error import DriverError
from hybrid.archive.layer_binary import Port, offsets
from hybrid.archive.records import spell
from hybrid.graph.serialization import encode
from hybrid.lowering.programs import Program
from tvm_ext.native import steps
from tvm_ext.native.memory import address
from tvm_ext.native.plans import Runner
from tvm_ext.plan import Status

Direction = Literal["quantize", "dequantize"]

_SUCCESS = Status(0)
_statuses: contextvars.ContextVar[list[Status]] = contextvars.ContextVar("statuses")
"""Where a built-in callback leaves its status for the Python callback that wraps it."""


def conversion_graphs(direction: Direction, ports: Sequence[Port], rounding: conversion.Rounding) -> list[bytes | None]:
    """For each port, the encoded graph that converts it, or None if it is only copied."""

    def encoded(port: Port) -> bytes:
        # Without their names and shapes, many ports share one conversion.
        flat = [msgspec.structs.replace(port, name="a tensor", shape=(port.size,))]
        quantizing = direction == "quantize"
        return encode(conversion.quantize_graph(flat, rounding) if quantizing else conversion.dequantize_graph(flat))

    return [None if port.dtype == port.qtype else encoded(port) for port in ports]


def status_of(callback: Callable[..., object], *arguments: object) -> Status:
    """Call a Python callback. The result is what the built-in ones that it called would have told the executor."""
    statuses: list[Status] = []
    token = _statuses.set(statuses)
    try:
        callback(*arguments)
    finally:
        _statuses.reset(token)
    return functools.reduce(operator.or_, statuses, _SUCCESS)


@dataclasses.dataclass(frozen=True, eq=False)
class Boundary:
    layer_name: str
    direction: Direction
    ports: tuple[Port, ...]
    programs: tuple[Program | None, ...]

    @functools.cached_property
    def size_bytes(self) -> int:
        return offsets(self.ports)[-1]

    def in_order(self, tensors: Any, qbuffer: Any) -> tuple[Any, Any]:
        """A callback takes its source, then its destination."""
        return (tensors, qbuffer) if self.direction == "quantize" else (qbuffer, tensors)

    def converter(self, runners: Mapping[Program, Runner]) -> builtin.Converter:
        return builtin.Converter(self.ports, [runners[program] if program else None for program in self.programs])

    def step(
        self, function: int, converter: builtin.Converter, arrays: Sequence[np.ndarray], qbuffer: int
    ) -> steps.Step:
        """A call of a native callback."""
        converter.point_at(arrays)
        return steps.Step(
            function, (converter.side, *self.in_order(converter.tensors, qbuffer)), keep=(converter, arrays)
        )

    def convert(self, tensors: Iterable[Any], qbuffer: Any) -> None:
        """Run the built-in callback on the caller's own memory."""
        arrays, packed = self._checked_tensors(tensors), self._checked_qbuffer(qbuffer)
        if any(np.may_share_memory(array, packed[: self.size_bytes]) for array in arrays):
            raise self._refusal("its tensors must lie outside the qbuffer")
        with self._converters.borrowed() as converter:
            step = self.step(builtin.address(self.direction), converter, arrays, address(packed))
            _statuses.get([]).append(steps.call(step.function, *step.arguments))

    @functools.cached_property
    def _converters(self) -> Pool[builtin.Converter]:
        return Pool(functools.partial(_private_converter, self.ports, self.programs))

    def _checked_tensors(self, tensors: Iterable[Any]) -> list[np.ndarray]:
        try:
            given = list(tensors)
            arrays = [tensor if isinstance(tensor, np.ndarray) else np.from_dlpack(tensor) for tensor in given]
        except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
            raise self._refusal(f"it takes a list of DLPack tensors on the CPU ({error})") from error
        if len(arrays) != len(self.ports):
            raise self._refusal(f"it takes {len(self.ports)} tensor(s), got {len(arrays)}")
        for port, tensor, array in zip(self.ports, given, arrays, strict=True):
            if (array.size, array.dtype) != (port.size, port.dtype):
                raise self._refusal(f"'{port.name}' is {spell(port)}, got {spell(array)}")
            if not array.flags.c_contiguous:
                raise self._refusal(f"'{port.name}' must be compact")
            # NumPy marks whatever comes through the first version of DLPack as read-only.
            if self.direction == "dequantize" and array is tensor and not array.flags.writeable:
                raise self._refusal(f"'{port.name}' is read-only")
        return arrays

    def _checked_qbuffer(self, qbuffer: Any) -> np.ndarray:
        try:
            packed = np.frombuffer(qbuffer, np.uint8)
        except (BufferError, TypeError, ValueError) as error:
            raise self._refusal(f"the qbuffer must be a compact array ({error})") from error
        if len(packed) < self.size_bytes:
            raise self._refusal(f"the qbuffer needs {self.size_bytes} bytes, got {len(packed)}")
        if self.direction == "quantize" and not packed.flags.writeable:
            raise self._refusal("the qbuffer is read-only")
        return packed

    def _refusal(self, cause: str) -> DriverError:
        return DriverError(errno.EINVAL, f"Cannot {self.direction} for layer '{self.layer_name}': {cause}.")


def _private_converter(ports: Sequence[Port], programs: Sequence[Program | None]) -> builtin.Converter:
    return builtin.Converter(ports, [program.runner() if program else None for program in programs])
