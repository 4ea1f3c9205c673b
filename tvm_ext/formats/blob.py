"""The modules that TVM serializes into a library, under the symbol `__tvm_dev_mblob`."""

import dataclasses
import struct
from collections.abc import Sequence

import numpy as np

from tvm_ext.formats import stream

SYMBOL = "__tvm_dev_mblob"
_NAME = "The module blob of mod.so"


@dataclasses.dataclass(frozen=True)
class MrvlModule:
    symbol: str
    nodes_json: str
    binary_base64: bytes | memoryview
    kind: str = "mrvl_hw"
    inputs: int = 0
    """This and what follows are stored only for the kind "mrvl_hw"."""
    outputs: int = 0
    batch: int = 1


@dataclasses.dataclass
class Blob:
    graph_json: bytes | None = None
    """Set, with `params`, in a library that is a whole model."""
    params: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    constants: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """Those of layers that another compiler built."""
    layers: tuple[MrvlModule, ...] = ()
    unknown_kind: str | None = None
    """A module's body has no length, so reading stops at the first of a kind that we lack."""


def read_blob(raw: bytes | memoryview) -> Blob:
    """`raw` starts at the symbol, and may run on past the blob's end."""
    reader, blob, layers = stream.Reader(stream.Reader(raw, _NAME).data(), _NAME), Blob(), []
    for _ in range(reader.count()):
        match kind := reader.text():
            case "_lib":
                pass
            case "_import_tree":
                reader.list_of(reader.count), reader.list_of(reader.count)
            case "GraphExecutorFactory" | "GraphRuntimeFactory":
                blob.graph_json = bytes(reader.data())
                blob.params = reader.named_tensors(reader.count())
                reader.text()  # the module's name
            case "const_loader" | "metadata":
                blob.constants |= reader.named_tensors()
                reader.list_of(reader.text), reader.list_of(lambda: reader.list_of(reader.text))  # who needs which
            case "mrvl_sim" | "mrvl_hw":
                fields = (reader.text(), reader.text(), reader.data(), kind)
                layers.append(MrvlModule(*fields, *(reader.unpack("<3i") if kind == "mrvl_hw" else ())))
            case _:
                blob.unknown_kind = kind[:80]
                break
    blob.layers = tuple(layers)
    return blob


def write_blob(layers: Sequence[MrvlModule]) -> bytes:
    """The root is a loader of no constants, since TVM initialises only the layers that such a module lists."""
    symbols = stream.list_of(stream.data(layer.symbol) for layer in layers)
    needs = stream.list_of(stream.list_of(()) for _ in layers)
    root = stream.data("const_loader") + stream.named_tensors({}) + symbols + needs
    children = len(layers) + 1
    row_starts = stream.list_of(map(stream.count, [0] + [children] * (children + 1)))
    tree = stream.data("_import_tree") + row_starts + stream.list_of(map(stream.count, range(1, children + 1)))
    return stream.data(stream.list_of([root, *map(_layer, layers), stream.data("_lib"), tree]))


def _layer(layer: MrvlModule) -> bytes:
    counts = struct.pack("<3i", layer.inputs, layer.outputs, layer.batch) if layer.kind == "mrvl_hw" else b""
    texts = (layer.kind, layer.symbol, layer.nodes_json, layer.binary_base64)
    return b"".join([*map(stream.data, texts), counts])
