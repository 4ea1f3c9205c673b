"""A model as a device holds it: its layers, their states and their clocks."""

import contextlib
import dataclasses

from hybrid.accelerator.ocm import Demand, Reservation
from hybrid.archive.contents import Contents
from hybrid.archive.layer_binary import LayerBinary, Metadata, offsets
from hybrid.archive.records import TensorInfo
from hybrid.mldev.buffers import aligned_buffer
from hybrid.mldev.latency import Latency
from hybrid.mldev.layout import Layout
from hybrid.mldev.records import IoLayout, ModelInfo, ModelState
from hybrid.runtime.executor import Executor, InferenceStep
from tvm_ext.native import steps


@dataclasses.dataclass(eq=False)
class MrvlLayer:
    position: int
    name: str
    binary: LayerBinary
    demand: Demand
    index: int
    """Its slot, among those of all the device's models."""
    state: ModelState = ModelState.LOADED
    reservation: Reservation | None = None
    hardware: Latency = dataclasses.field(default_factory=Latency)
    """The time in the layer's kernels."""
    firmware: Latency = dataclasses.field(default_factory=Latency)
    """The time of the rest of a job."""

    @property
    def metadata(self) -> Metadata:
        return self.binary.metadata


@dataclasses.dataclass(eq=False)
class LlvmLayer:
    """Its state is its model's."""

    position: int
    name: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]


@dataclasses.dataclass(eq=False)
class LoadedModel:
    info: ModelInfo
    contents: Contents
    layers: list[MrvlLayer | LlvmLayer]
    executor: Executor | None
    """None if a layer is Marvell's closed code. Such a model does everything but run."""
    alignment: int
    slots: contextlib.ExitStack
    """Closing it gives the layers' slots back."""
    steps: dict[object, InferenceStep] = dataclasses.field(default_factory=dict)
    """For a PACKED model, callback 9 on a private context for each queue pair that has run it."""
    token: object = dataclasses.field(default_factory=object)
    """Stands for this model in an op, which must not keep an unloaded model's memory alive."""
    state: ModelState = ModelState.LOADED
    runnable: bool = False
    """Whether the model and all its layers are started, and no stop has begun."""
    changing: bool = False
    """Whether a start or a stop is under way."""
    runtime: Latency = dataclasses.field(default_factory=Latency)
    """The time of a whole graph run."""

    def __post_init__(self) -> None:
        self.packed = self.info.io_layout == IoLayout.PACKED
        self.mrvl_layers = [layer for layer in self.layers if isinstance(layer, MrvlLayer)]
        self.inputs = Layout("input", self.info.input_info, packed=self.packed)
        self.outputs = Layout("output", self.info.output_info, packed=self.packed)
        self.dequantized_inputs = Layout("input", self.info.input_info, packed=self.packed, dequantized=True)
        self.dequantized_outputs = Layout("output", self.info.output_info, packed=self.packed, dequantized=True)

    def add_step(self, queue_pair: object) -> InferenceStep:
        assert self.executor is not None
        self.steps[queue_pair] = self.executor.inference_step(self.layers[0].name)
        return self.steps[queue_pair]

    def warm_up(self, layer: MrvlLayer) -> None:
        """Run a layer once on zeros, outside all statistics."""
        assert self.executor is not None
        step = self.executor.inference_step(layer.name)
        buffers = [aligned_buffer(offsets(ports)[-1]) for ports in (layer.metadata.inputs, layer.metadata.outputs)]
        steps.call(step.function, step.layer, *(buffer.ctypes.data for buffer in buffers))
