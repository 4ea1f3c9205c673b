"""A model that is ready to run."""

import operator
import os
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hybrid.accelerator.device import Dequantize, Quantize
from hybrid.archive import reading
from hybrid.archive.contents import Contents
from hybrid.archive.records import LayerInfo, TensorInfo
from hybrid.graph import Precision
from hybrid.graph.network import Network, Placement
from hybrid.graph.samples import Samples
from hybrid.runtime.arguments import arrange, in_order
from hybrid.runtime.context import Context
from hybrid.runtime.executor import UNCHANGED, Executor, Omitted


class Model:
    """Made by `hybrid.compile` and `hybrid.load`.

    `model(*arrays, **named)` gives one new array, or a tuple if there are several outputs. A call is a pure function
    and is safe from many threads; a stateful model starts from its initial state.
    """

    if TYPE_CHECKING:

        def __call__(self, /, *arrays: object, **named: object) -> Any: ...

    else:
        # No Python frame runs between the caller and the native entry.
        __call__ = property(operator.attrgetter("executor.call"))

    def __init__(self, contents: Contents, *, cpu: str | None = None, threads: int | None = None) -> None:
        self.contents = contents
        self.executor = Executor(contents, cpu=cpu, threads=threads)
        self._options = cpu, threads
        self._input_names = tuple(tensor.name for tensor in contents.inputs)

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """Records with `name`, `shape`, `dtype`, `scale` and `zero_point`, as the source has them."""
        return self.contents.inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self.contents.outputs

    @property
    def layers(self) -> tuple[LayerInfo, ...]:
        """Records with `name`, `kind`, `nodes`, `inputs` and `outputs`, in the order in which they run."""
        loaded = self.executor.layers
        return tuple(loaded[layer.name] if layer.kind == "mrvl" else layer for layer in self.contents.layers)

    @property
    def precision(self) -> dict[str, Precision]:
        """The precision of each source node, in a form that `compile` accepts."""
        return {placement.node: placement.precision for placement in self.placements if placement.precision}

    @property
    def network(self) -> Network:
        return self.contents.network

    @property
    def placements(self) -> tuple[Placement, ...]:
        return self.contents.placements

    @property
    def tiles(self) -> int:
        return self.contents.tiles

    @property
    def rules(self) -> str | None:
        return self.contents.rules

    @property
    def cpu(self) -> str:
        return self.executor.cpu.name

    @property
    def threads(self) -> int:
        return self.executor.threads

    def run(self, inputs: Mapping[str, object]) -> list[np.ndarray]:
        """The outputs, in order, for a dict of arrays by input name."""
        is_ordered = type(inputs) is dict and tuple(inputs) == self._input_names
        result = self.executor.call(*(inputs.values() if is_ordered else in_order(self.executor.inputs, inputs)))
        return list(result) if type(result) is tuple else [result]

    def map(self, samples: Samples) -> Any:
        """Run all samples on all threads. A batch axis of 1 becomes the sample axis; other outputs gain one."""
        from hybrid.runtime.mapping import map_samples

        results = map_samples(self.executor, samples)
        return results[0] if len(results) == 1 else tuple(results)

    def stream(self) -> "Stream":
        """A callable like the model, which carries the state from each call to the next."""
        return Stream(self.executor)

    def register(
        self, *, quantize: Quantize | Omitted | None = UNCHANGED, dequantize: Dequantize | Omitted | None = UNCHANGED
    ) -> None:
        """Set `quantize(layer, tensors, qbuffer)` and `dequantize(layer, qbuffer, tensors)` for every MRVL layer.

        None restores the built-in callback, and one that is omitted stays as it is.
        """
        self.executor.register(quantize=quantize, dequantize=dequantize)

    def save(self, path: str | os.PathLike[str], *, cpu: str | None = None) -> None:
        """Write an archive, atomically. `cpu` is what mod.so is built for; the default is this machine's baseline."""
        from hybrid.archive import writing

        writing.write(self.contents, path, cpu)

    def reopened(self, contents: Contents, *, threads: int | None = None) -> "Model":
        """Other contents, with this model's options and callbacks."""
        cpu, own_threads = self._options
        model = Model(contents, cpu=cpu, threads=threads or own_threads)
        model.register(**self.executor.python_callbacks())
        return model

    def __reduce__(self) -> tuple[object, ...]:
        contents = self.contents
        source = (contents.members, contents.precision) if contents.members else replace(self.network, source=None)
        return _unpickle, (source, *self._options), self.executor.python_callbacks() or None

    def __setstate__(self, callbacks: dict[str, Any]) -> None:
        self.register(**callbacks)

    def __repr__(self) -> str:
        return f"<Model {self.contents.summary()}>"


class Stream:
    """One sequence of calls. A call that fails leaves the state as it was."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._lock = threading.Lock()
        self._context = Context(executor.recipe, executor.threads)

    def __call__(self, /, *values: object, **named: object) -> Any:
        arrays = arrange(self._executor.inputs, *values, **named)
        with self._lock:
            if self._context.recipe is not self._executor.recipe:
                state, self._context = self._context.state, Context(self._executor.recipe, self._executor.threads)
                self._set_state(state)
            result = self._context.call(*arrays)
            self._set_state(self._context.next_state)
            return result

    def reset(self) -> None:
        """Start a new sequence."""
        with self._lock:
            self._set_state([state.initial for state in self._executor.contents.network.state])

    def _set_state(self, values: list[np.ndarray]) -> None:
        for state, value in zip(self._context.state, values, strict=True):
            state[...] = value.reshape(state.shape)


def _unpickle(source: Network | tuple[Mapping[str, bytes], str | None], cpu: str | None, threads: int | None) -> Model:
    """Options that were left to their defaults are chosen afresh, since this may be another machine."""
    contents = Contents.of(source) if isinstance(source, Network) else reading.from_members(*source)
    return Model(contents, cpu=cpu, threads=threads)
