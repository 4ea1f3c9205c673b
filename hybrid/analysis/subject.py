"""What a report is about."""

from typing import TYPE_CHECKING

from hybrid.archive.contents import Contents, OpaqueLayer
from hybrid.graph.network import Layer
from tvm_ext.errors import Error

if TYPE_CHECKING:
    from hybrid.runtime.model import Model


def contents_of(subject: "Model | Contents") -> Contents:
    contents = getattr(subject, "contents", subject)
    if not isinstance(contents, Contents):
        raise Error(f"Expected the result of hybrid.compile, load or inspect; got {type(subject).__name__}.")
    return contents


def is_opaque(layer: Layer) -> bool:
    """Whether the layer is machine code, whose operators we cannot see."""
    return isinstance(layer, OpaqueLayer)
