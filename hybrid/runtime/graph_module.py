"""The methods of TVM's graph executor, for scripts that were written against it."""

import dataclasses
import statistics
import timeit
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybrid.archive import reading
from hybrid.archive.records import TensorInfo, spell
from hybrid.graph import Tensor
from hybrid.graph.samples import as_array
from hybrid.runtime.arguments import conform, unknown_input
from hybrid.runtime.model import Model
from tvm_ext.errors import Error
from tvm_ext.formats.params import read_params


class NDArray(np.ndarray):
    """A NumPy array with the methods by which scripts unwrap TVM's."""

    def numpy(self) -> np.ndarray:
        return np.array(self)

    asnumpy = numpy

    def copyfrom(self, source: Any) -> "NDArray":
        self[...] = conform(Tensor("array", self.shape, self.dtype.name), source)
        return self


@dataclasses.dataclass(frozen=True)
class BenchmarkResult:
    """Measured seconds per run. `results` has the mean of each repeat."""

    results: tuple[float, ...]
    mean: float
    median: float
    min: float
    max: float
    std: float

    @classmethod
    def of(cls, results: Sequence[float]) -> "BenchmarkResult":
        summaries = statistics.fmean, statistics.median, min, max, statistics.pstdev
        return cls(tuple(results), *(summary(results) for summary in summaries))  # type: ignore[operator]

    def __str__(self) -> str:
        figures = (f"{name} {getattr(self, name) * 1e3:.4f}" for name in ("mean", "median", "max", "min", "std"))
        return f"Measured time per run, in ms: {', '.join(figures)}"


class GraphModule:
    """Holds inputs and outputs between calls, as TVM's did, so each thread needs its own. They can share a model."""

    def __init__(self, model: Model) -> None:
        if not isinstance(model, Model):
            raise Error(f"GraphModule takes what hybrid.load or hybrid.compile returns, got {type(model).__name__}.")
        self.model = model
        self._inputs: dict[int, np.ndarray] = {}
        self._outputs: list[np.ndarray] | None = None
        self._destinations: dict[int, np.ndarray] = {}
        self._parameters = reading.parameters(model.contents)
        self._changed_parameters: dict[str, np.ndarray] = {}

    def set_input(self, key: str | int | None = None, value: Any = None, **named: Any) -> None:
        """Copy inputs, by name or position, or parameters of a legacy archive, by name."""
        for name, array in _pairs(key, value, named):
            self._set(name, array)

    def set_input_zero_copy(self, key: str | int | None = None, value: Any = None, **named: Any) -> None:
        """Have each later run read its input from `value`."""
        for name, array in _pairs(key, value, named):
            index = self._input_index(name)
            self._inputs[index] = _shared(self.model.executor.inputs[index], array)

    def set_output_zero_copy(self, key: str | int, value: Any) -> None:
        """Have each later run write that output to `value`."""
        index = self._output_index(key)
        self._destinations[index] = _shared(self.model.executor.outputs[index], value, writable=True)

    def load_params(self, params_bytes: bytes | bytearray) -> None:
        for name, array in read_params(bytes(params_bytes)).items():
            if name in self._parameters or self.get_input_index(name) >= 0:
                self._set(name, array)

    def run(self, **named: Any) -> None:
        self.set_input(**named)
        self._apply_parameters()
        self._outputs = self.model.run({self.model.inputs[i].name: array for i, array in self._inputs.items()})
        for index, destination in self._destinations.items():
            destination[...] = self._outputs[index]

    def get_input(self, index: str | int, out: Any = None) -> Any:
        """The array that the next run will read. Writing to it sets the input."""
        if index in self._parameters:
            return _deliver(self._parameters[str(index)].copy(), out)
        position = self._input_index(index)
        tensor = self.model.inputs[position]
        return _deliver(self._inputs.setdefault(position, np.zeros(tensor.shape, tensor.dtype)), out)

    def get_output(self, index: str | int, out: Any = None) -> Any:
        position = self._output_index(index)
        if self._outputs is None:
            raise Error("There are no outputs yet: call run() first.")
        return _deliver(self._outputs[position], out)

    def get_num_inputs(self) -> int:
        """Parameters are not counted."""
        return len(self.model.inputs)

    def get_num_outputs(self) -> int:
        return len(self.model.outputs)

    def get_input_index(self, name: str) -> int:
        """-1 if there is no such input."""
        return _position(self.model.inputs, name)

    def get_output_index(self, name: str) -> int:
        """-1 if there is no such output."""
        return _position(self.model.outputs, name)

    def get_input_info(self) -> tuple[dict[str, tuple[int, ...]], dict[str, str]]:
        """Shapes and types, by name."""
        return _info(self.model.inputs)

    def get_output_info(self) -> tuple[dict[str, tuple[int, ...]], dict[str, str]]:
        return _info(self.model.outputs)

    def benchmark(
        self,
        device: object = None,
        func_name: str = "run",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        end_to_end: bool = False,
        **named: Any,
    ) -> BenchmarkResult:
        """Time whole calls, with zeros for any input that is not set. `device` and `end_to_end` change nothing."""
        if func_name != "run" or repeat < 1 or number < 1:
            raise Error("benchmark times 'run', with a repeat and a number of at least 1.")
        self.set_input(**named)
        self._apply_parameters()
        arrays = [self._inputs.get(i, np.zeros(t.shape, t.dtype)) for i, t in enumerate(self.model.inputs)]
        timer = timeit.Timer(lambda: self.model(*arrays))
        while timer.timeit(number) * 1e3 < (min_repeat_ms or 0):
            number *= 2
        return BenchmarkResult.of([seconds / number for seconds in timer.repeat(repeat, number)])

    def __getitem__(self, name: str) -> Callable[..., Any]:
        """TVM's modules also gave their functions by name."""
        if name.startswith("_") or not hasattr(GraphModule, name):
            raise Error(f"The module has no function {name!r}.")
        return getattr(self, name)

    def _set(self, key: str | int, value: Any) -> None:
        if key in self._parameters:
            name, old = str(key), self._parameters[str(key)]
            new = conform(Tensor(name, old.shape, old.dtype.name), value)
            if new.tobytes() != old.tobytes():
                self._parameters[name] = self._changed_parameters[name] = new.copy()
        else:
            index = self._input_index(key)
            self._inputs[index] = conform(self.model.executor.inputs[index], value).copy()

    def _apply_parameters(self) -> None:
        """A model never changes, so other parameters make another one."""
        if self._changed_parameters:
            self.model = self.model.reopened(reading.with_parameters(self.model.contents, self._changed_parameters))
            self._changed_parameters = {}

    def _input_index(self, key: str | int) -> int:
        if (index := _position(self.model.inputs, key)) < 0:
            raise unknown_input(self.model.executor.inputs, key)
        return index

    def _output_index(self, key: str | int) -> int:
        if (index := _position(self.model.outputs, key)) < 0:
            raise Error(f"The model has no output {key!r}; it has {len(self.model.outputs)}.")
        return index


def _pairs(key: str | int | None, value: Any, named: dict[str, Any]) -> list[tuple[str | int, Any]]:
    return [*([] if key is None else [(key, value)]), *named.items()]


def _position(tensors: Sequence[TensorInfo], key: object) -> int:
    return next((i for i, tensor in enumerate(tensors) if key in (i, tensor.name)), -1)


def _info(tensors: Sequence[TensorInfo]) -> tuple[dict[str, tuple[int, ...]], dict[str, str]]:
    return {t.name: t.shape for t in tensors}, {t.name: t.dtype for t in tensors}


def _shared(tensor: Tensor, value: Any, writable: bool = False) -> np.ndarray:
    array = as_array(value, tensor)
    if (array.shape, array.dtype) != (tensor.shape, tensor.dtype):
        raise Error(f"'{tensor.name}' is {spell(tensor)} and cannot share memory with {spell(array)}.")
    if writable and not array.flags.writeable:
        raise Error(f"'{tensor.name}' cannot be written to a read-only array.")
    return array


def _deliver(array: np.ndarray, out: Any) -> Any:
    if out is None:
        return array.view(NDArray)
    _shared(Tensor("out", array.shape, array.dtype.name), out, writable=True)[...] = array
    return out
