"""An MRVL layer on the device, as a callback sees it."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from hybrid.accelerator.boundary import Boundary
from hybrid.archive.records import LayerInfo


@dataclasses.dataclass(frozen=True)
class LoadedLayer(LayerInfo):
    index: int
    """The layer's slot on the device."""
    boundaries: tuple[Boundary, Boundary] = dataclasses.field(repr=False, compare=False)

    def quantize(self, tensors: Iterable[Any], qbuffer: Any) -> None:
        """The built-in callback: convert the layer's inputs, and pack them in order."""
        self.boundaries[0].convert(tensors, qbuffer)

    def dequantize(self, qbuffer: Any, tensors: Iterable[Any]) -> None:
        """The built-in callback: unpack the layer's outputs, and convert them."""
        self.boundaries[1].convert(tensors, qbuffer)
