"""An opened model: it owns the callback table, and gives each run a context."""

import contextlib
import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from hybrid.accelerator import builtin
from hybrid.accelerator.device import CallbackTable, Dequantize, Device, Quantize
from hybrid.accelerator.loaded_layer import LoadedLayer
from hybrid.accelerator.pool import Pool
from hybrid.archive.contents import Contents
from hybrid.graph import Tensor
from hybrid.runtime.arguments import arrange, in_order
from hybrid.runtime.blueprint import open_blueprint
from hybrid.runtime.context import Context, Recipe, inference_runner
from hybrid.runtime.layout import plan_layout
from hybrid.runtime.threads import thread_count
from hybrid.runtime.timing import Event, run_timed
from tvm_ext import cpus
from tvm_ext.errors import Error


class Omitted(enum.Enum):
    UNCHANGED = "unchanged"

    def __repr__(self) -> str:
        return self.value


UNCHANGED: Literal[Omitted.UNCHANGED] = Omitted.UNCHANGED


class InferenceStep(NamedTuple):
    """`int32 function(layer, input_qbuffer, output_qbuffer)`, valid for as long as this record is kept."""

    function: int
    layer: int
    keep: object


class Executor:
    call: Callable[..., Any]
    """The model as a function. Arrays that need no work go straight through native code."""
    recipe: Recipe
    contexts: Pool[Context]
    serial_contexts: Pool[Context]
    sample_seconds: float | None
    """What one sample last took in `map`, which sizes its chunks by that."""

    def __init__(
        self, contents: Contents, *, cpu: str | None = None, threads: int | None = None, device: Device | None = None
    ) -> None:
        if contents.refusal:
            raise Error(contents.refusal)
        network = contents.network
        self.contents = contents
        self.inputs = network.inputs[: len(contents.inputs)]
        self.outputs = network.outputs[: len(contents.outputs)]
        self.cpu = cpus.for_this_machine(cpu)
        self.threads = thread_count(threads)
        accelerated = [layer.name for layer in network.layers if layer.kind == "mrvl"]
        self.callbacks = CallbackTable(device or Device(), accelerated)
        with contextlib.ExitStack() as undo:
            self._blueprint = open_blueprint(contents, self.callbacks, self.cpu, self.threads, undo)
            self._renew_contexts()
            self._undo = undo.pop_all()

    @property
    def layers(self) -> Mapping[str, LoadedLayer]:
        """The MRVL layers, by name."""
        return self._blueprint.loaded

    def close(self) -> None:
        """Free the layers' slots. Only a device that outlives the model needs this."""
        self._undo.close()

    def register(
        self, *, quantize: Quantize | Omitted | None = UNCHANGED, dequantize: Dequantize | Omitted | None = UNCHANGED
    ) -> None:
        """None restores the built-in callback. Runs that have begun keep the callbacks that they began with."""
        given = {"quantize": quantize, "dequantize": dequantize}
        changed = {name: callback for name, callback in given.items() if callback is not UNCHANGED}
        for name, callback in changed.items():
            if callback is not None and not callable(callback):
                raise Error(f"{name} must be a function or None, got {type(callback).__name__}.")
        for name, callback in changed.items():
            setattr(self.callbacks, name, builtin.address(name) if callback is None else callback)
        self._renew_contexts()

    def python_callbacks(self) -> dict[str, Any]:
        """What `register` would take to give another executor the same ones."""
        return {name: f for name in ("quantize", "dequantize") if callable(f := getattr(self.callbacks, name))}

    def profile(self, inputs: Mapping[str, object] | Sequence[object]) -> tuple[list[np.ndarray], list[Event]]:
        """The outputs of a plain run, and its timed events."""
        arrays = arrange(self.inputs, *(in_order(self.inputs, inputs) if isinstance(inputs, Mapping) else inputs))
        with self.contexts.borrowed() as context:
            context.set_inputs(arrays)
            result, events = run_timed(context)
            if result:
                context.fail(result)
            return [slot.copy() for slot in context.outputs], events

    def inference_step(self, layer_name: str) -> InferenceStep:
        """The inference callback of one layer, with scratch of its own and no helping threads."""
        runner = inference_runner(self._blueprint.programs[layer_name], self.layers[layer_name], threads=1)
        return InferenceStep(self.callbacks.inference, runner.address, runner)

    def _renew_contexts(self) -> None:
        # A Python callback is promised tensors and a qbuffer that lie apart.
        layout = plan_layout(self.contents.network, self._blueprint.qbuffers, coincide=not self.python_callbacks())
        table = self.callbacks
        self.recipe = Recipe(self._blueprint, layout, table.quantize, table.inference, table.dequantize)
        self.sample_seconds = None
        self.serial_contexts = Pool(functools.partial(Context, self.recipe, 1))
        self.contexts = Pool(functools.partial(Context, self.recipe, self.threads))
        # Nothing here refers back to the executor, so dropping a model frees it at once.
        otherwise = functools.partial(_call_pooled, self.contexts, self.inputs)
        self.call = Context(self.recipe, self.threads).entry(otherwise)


def _call_pooled(contexts: Pool[Context], inputs: Sequence[Tensor], /, *values: object, **named: object) -> Any:
    arrays = arrange(inputs, *values, **named)
    context = contexts.take()  # `borrowed` would add a microsecond, which some models do not take in all.
    try:
        return context.call(*arrays)
    finally:
        contexts.give_back(context)
