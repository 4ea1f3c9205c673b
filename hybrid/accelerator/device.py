"""The emulated device, and the driver's nine callbacks through which one model reaches it."""

import dataclasses
import errno
import itertools
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from hybrid.accelerator import builtin
from hybrid.archive.driver_error import DriverError
from hybrid.archive.layer_binary import LayerBinary, offsets
from tvm_ext.sizes import ALIGNMENT, round_up

QBUFFER_ALIGNMENT = 128

Quantize = Callable[[Any, list[np.ndarray], np.ndarray], object]
Dequantize = Callable[[Any, np.ndarray, list[np.ndarray]], object]


@dataclasses.dataclass(frozen=True, eq=False)
class Buffer:
    """Memory of which each context has its own copy. The executor decides where it lies."""

    size_bytes: int
    alignment: int = ALIGNMENT


class Device:
    """The slots of the layers that are loaded, which all of the device's models share."""

    def __init__(self, max_layers: int | None = None) -> None:
        self.max_layers = max_layers
        self.slots: dict[int, LayerBinary] = {}
        self._lock = threading.Lock()

    def take_slot(self, binary: LayerBinary) -> int:
        with self._lock:
            if len(self.slots) == self.max_layers:
                raise DriverError(errno.ENOSPC, f"All {self.max_layers} MRVL layer slots of the device are in use.")
            index = next(itertools.filterfalse(self.slots.__contains__, itertools.count()))
            self.slots[index] = binary
            return index

    def release_slot(self, index: int) -> None:
        with self._lock:
            del self.slots[index]


class CallbackTable:
    """One model's callbacks. The driver passes each a device and a model id; here the table stands for both.

    The first six run when a model is opened or closed. The last three run for each MRVL layer of each inference, and
    are the address of a native function or, for two of them, a Python callable.
    """

    def __init__(self, device: Device, layer_names: Iterable[str]) -> None:
        self._device = device
        self._indices: dict[str, int | None] = dict.fromkeys(layer_names)
        self._qbuffers: dict[str, tuple[Buffer, Buffer]] = {}
        self._allocations: dict[str, Buffer] = {}
        self.quantize: int | Quantize = builtin.address("quantize")
        self.dequantize: int | Dequantize = builtin.address("dequantize")
        self.inference: int = builtin.address("inference")

    def glow_layer_load(self, layer_name: str, binary: LayerBinary) -> int:
        if layer_name not in self._indices or self._indices[layer_name] is not None:
            raise DriverError(errno.EINVAL, f"The model has no MRVL layer '{layer_name}' that is still to be loaded.")
        index = self._indices[layer_name] = self._device.take_slot(binary)
        return index

    def glow_layer_unload(self, layer_name: str) -> None:
        self._device.release_slot(self._index(layer_name))
        self._indices[layer_name] = None

    def io_alloc(self, layer_name: str) -> tuple[Buffer, Buffer]:
        """The layer's packed input and output buffers."""
        metadata = self._device.slots[self._index(layer_name)].metadata
        if layer_name in self._qbuffers:
            raise DriverError(errno.ENOMEM, f"Layer '{layer_name}' has its buffers already.")
        inputs, outputs = (
            Buffer(round_up(size, QBUFFER_ALIGNMENT), QBUFFER_ALIGNMENT)
            for size in (offsets(metadata.inputs)[-1], offsets(metadata.outputs)[-1])
        )
        self._qbuffers[layer_name] = inputs, outputs
        return inputs, outputs

    def io_free(self, layer_name: str) -> None:
        if self._qbuffers.pop(layer_name, None) is None:
            raise DriverError(errno.EINVAL, f"Layer '{layer_name}' has no buffers to free.")

    def malloc(self, name: str, size_bytes: int, alignment: int) -> Buffer:
        if name in self._allocations:
            raise DriverError(errno.ENOMEM, f"The name '{name}' is in use.")
        self._allocations[name] = Buffer(size_bytes, alignment)
        return self._allocations[name]

    def free(self, name: str) -> None:
        if self._allocations.pop(name, None) is None:
            raise DriverError(errno.EINVAL, f"Nothing is allocated under the name '{name}'.")

    def _index(self, layer_name: str) -> int:
        index = self._indices.get(layer_name)
        if index is None:
            raise DriverError(errno.EINVAL, f"The model has no loaded MRVL layer '{layer_name}'.")
        return index
