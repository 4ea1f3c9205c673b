"""The memory and the table of steps for one run at a time."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np

from hybrid.accelerator.boundary import Boundary, status_of
from hybrid.accelerator.device import QBUFFER_ALIGNMENT, Buffer, Dequantize, Quantize
from hybrid.accelerator.loaded_layer import LoadedLayer
from hybrid.archive.contents import OpaqueLayer
from hybrid.archive.layer_binary import offsets
from hybrid.graph import Tensor
from hybrid.graph.network import Layer
from hybrid.lowering.programs import Program
from hybrid.runtime.blueprint import Blueprint
from hybrid.runtime.layout import Layout
from tvm_ext.errors import Error
from tvm_ext.formats.graph_json import COPY, NOP
from tvm_ext.native.direct import direct_call
from tvm_ext.native.memory import address, aligned
from tvm_ext.native.plans import Runner
from tvm_ext.native.steps import Step, StepTable, copy_step, python_step
from tvm_ext.plan import Status

Phase = Literal["quantize", "inference", "dequantize", "host"]


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A blueprint with the callbacks of one moment, and the layout that suits them."""

    blueprint: Blueprint
    layout: Layout
    quantize: int | Quantize
    inference: int
    dequantize: int | Dequantize


class Stage(NamedTuple):
    """A step, with what errors and profiles say of it."""

    step: Step
    layer: str
    phase: Phase
    label: str
    program: Program | None = None
    runner: Runner | None = None


class Context:
    def __init__(self, recipe: Recipe, threads: int) -> None:
        self.recipe = recipe
        network = recipe.blueprint.contents.network
        builder = _StageBuilder(recipe, threads)
        inputs, outputs = list(map(builder.array, network.inputs)), list(map(builder.array, network.outputs))
        visible_inputs, visible_outputs = (len(side) - len(network.state) for side in (inputs, outputs))
        self.inputs, self.outputs = inputs[:visible_inputs], outputs[:visible_outputs]
        self.state = [np.array(state.initial, order="C") for state in network.state]
        """What each run starts from. Only a stream changes it."""
        self.next_state = outputs[visible_outputs:]
        self.stages = [
            Stage(_copy(slot, state), "", "host", "state")
            for slot, state in zip(inputs[visible_inputs:], self.state, strict=True)
        ]
        self.stages += [stage for layer in network.layers for stage in builder.stages(layer)]
        self.table = StepTable([stage.step for stage in self.stages])
        self.fail = functools.partial(_fail, self.table, self.stages)
        self.call = self.entry(_not_conforming)
        """Takes compact arrays of the inputs' types and shapes. The result is one array, or a tuple of several."""

    def entry(self, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        """`call`, with the function that takes over if the arguments need work or another thread is in it."""
        return direct_call(self.table, self.inputs, self.outputs, otherwise, self.fail)

    def set_inputs(self, arrays: Sequence[np.ndarray]) -> None:
        for slot, array in zip(self.inputs, arrays, strict=True):
            slot[...] = array

    def run_samples(self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        """Each array is compact, and its first axis counts samples."""
        pairs = (list(zip(*side, strict=True)) for side in ((self.inputs, inputs), (self.outputs, outputs)))
        if result := self.table.run_samples(*pairs):
            self.fail(result)


def _not_conforming(*arrays: np.ndarray) -> NoReturn:
    raise AssertionError("A context was called from two threads, or with arrays that had not been arranged.")


def _fail(table: StepTable, stages: Sequence[Stage], result: int) -> NoReturn:
    failure = table.failure(result)
    stage = stages[failure.index]
    if failure.status & Status.FAILED:
        raise Error(f"Layer '{stage.layer}' failed: {failure.message}")
    if failure.status & Status.BAD_INDEX:
        raise Error(f"Layer '{stage.layer}' was given an index that points outside its tensor.")
    where = "An input of" if stage.phase == "quantize" else "A value in"
    raise Error(
        f"{where} layer '{stage.layer}' overflows fp16, whose largest number is 65504. "
        "Use precision='fp32', or hybrid.compare to find the nodes that need it."
    )


def _copy(destination: np.ndarray, source: np.ndarray) -> Step:
    return copy_step(address(destination), address(source), source.nbytes)._replace(keep=(destination, source))


def _call_back(
    callback: Callable[..., object], layer: LoadedLayer, side: Boundary, tensors: list[np.ndarray], qbuffer: np.ndarray
) -> Status:
    # Each call has its own views, since a callback may reshape or lock them.
    return status_of(callback, layer, *side.in_order([tensor.view() for tensor in tensors], qbuffer.view()))


def inference_runner(program: Program, layer: LoadedLayer, threads: int, memory: np.ndarray | None = None) -> Runner:
    """The first argument of the inference callback."""
    starts = [start for side in layer.boundaries for start in offsets(side.ports)[:-1]]
    return program.runner(threads, memory, starts)


class _StageBuilder:
    """Allocates a context's memory, and turns layers into steps that work on it."""

    def __init__(self, recipe: Recipe, threads: int) -> None:
        self._recipe = recipe
        self._blueprint = recipe.blueprint
        self._threads = threads
        scratch_bytes = self._blueprint.scratch.size_bytes
        block = aligned(scratch_bytes + QBUFFER_ALIGNMENT + recipe.layout.size_bytes)
        self._scratch, rest = block[:scratch_bytes], block[scratch_bytes:]
        self._memory = rest[-(address(block) + scratch_bytes) % QBUFFER_ALIGNMENT :]
        loaded = self._blueprint.loaded.values()
        conversions = {program for layer in loaded for side in layer.boundaries for program in side.programs if program}
        self._conversions = {program: program.runner(threads, self._scratch) for program in conversions}

    def array(self, tensor: Tensor) -> np.ndarray:
        return np.ndarray(tensor.shape, tensor.dtype, *self._place(tensor))

    def stages(self, layer: Layer) -> Iterator[Stage]:
        if isinstance(layer, OpaqueLayer):
            yield from self._function(layer)
        elif layer.kind == "mrvl":
            yield from self._accelerated(layer)
        else:
            program = self._blueprint.programs[layer.name]
            runner = program.runner(self._threads, self._scratch)
            step = runner.step([address(self.array(tensor)) for tensor in (*layer.inputs, *layer.outputs)])
            yield Stage(step, layer.name, "host", "host", program, runner)

    def _place(self, user: Tensor | Buffer) -> tuple[np.ndarray, int]:
        home, offset_bytes = self._recipe.layout.places[user]
        if isinstance(home, Buffer):
            return self._memory, self._recipe.layout.offsets[home] + offset_bytes
        return self._blueprint.constants[home], offset_bytes

    def _function(self, layer: OpaqueLayer) -> Iterator[Stage]:
        arrays = [self.array(tensor).reshape(layer.shape_of(tensor)) for tensor in (*layer.inputs, *layer.outputs)]
        if layer.symbol == COPY:
            yield Stage(_copy(arrays[-1], arrays[0]), layer.name, "host", layer.symbol)
        elif layer.symbol != NOP and (library := self._blueprint.library):
            yield Stage(library.step(layer.symbol, arrays, self._threads), layer.name, "host", layer.symbol)

    def _accelerated(self, layer: Layer) -> Iterator[Stage]:
        loaded, program = self._blueprint.loaded[layer.name], self._blueprint.programs[layer.name]
        packed_in, packed_out = (
            np.ndarray(side.size_bytes, np.uint8, *self._place(qbuffer))
            for side, qbuffer in zip(loaded.boundaries, self._blueprint.qbuffers[layer.name], strict=True)
        )
        runner = inference_runner(program, loaded, self._threads, self._scratch)
        inference = Step(self._recipe.inference, (runner.address, address(packed_in), address(packed_out)), runner)
        yield self._conversion(loaded, loaded.boundaries[0], layer.inputs, packed_in)
        yield Stage(inference, layer.name, "inference", "inference", program, runner)
        yield self._conversion(loaded, loaded.boundaries[1], layer.outputs, packed_out)

    def _conversion(self, layer: LoadedLayer, side: Boundary, tensors: Sequence[Tensor], qbuffer: np.ndarray) -> Stage:
        arrays = list(map(self.array, tensors))
        callback = self._recipe.quantize if side.direction == "quantize" else self._recipe.dequantize
        if isinstance(callback, int):
            step = side.step(callback, side.converter(self._conversions), arrays, address(qbuffer))
        else:
            step = python_step(functools.partial(_call_back, callback, layer, side, arrays, qbuffer))
        return Stage(step, layer.name, side.direction, side.direction)
