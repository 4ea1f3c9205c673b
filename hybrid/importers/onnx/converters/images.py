"""Between ONNX's channels-first tensors, of one or two spatial axes, and our NHWC images."""

from hybrid.graph import Tensor
from hybrid.importers.builder import Builder
from hybrid.importers.onnx.source_node import expect


def to_image(build: Builder, x: Tensor) -> Tensor:
    """A signal with one spatial axis becomes an image of one row."""
    expect(len(x.shape) in (3, 4) and x.size)
    with build.unattributed():
        planes = build.reshape(x, (*x.shape[:2], 1, x.shape[2])) if len(x.shape) == 3 else x
        return build.transpose(planes, (0, 2, 3, 1))


def from_image(build: Builder, image: Tensor, rank: int) -> Tensor:
    batch, _, width, channels = image.shape
    with build.unattributed():
        planes = build.transpose(image, (0, 3, 1, 2))
        return build.reshape(planes, (batch, channels, width)) if rank == 3 else planes
