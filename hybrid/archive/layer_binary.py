"""The MRVL layer binary: metadata, then the init, main, finish and WB (weights and bias) sections.

Marvell's sections hold closed code. In ours, init describes the executor's side of each tensor, and the other three
are the encoded program, cut so that WB is its constants. The metadata repeats as much as it has room for.
"""

import dataclasses
import errno
import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
import numpy as np

from hybrid.archive import layer_metadata as layout
from hybrid.archive.driver_error import DriverError
from hybrid.archive.footprint import TILE_BYTES, Footprint, fit_together, footprint
from hybrid.archive.layer_metadata import refusal
from hybrid.graph import Graph, Quantization, Tensor, validation
from hybrid.graph.network import Layer
from hybrid.graph.serialization import decode, encode
from tvm_ext.errors import Error
from tvm_ext.sizes import round_up

MAX_BATCH = 256
_ALIGNMENT = 64
_U32_MAX = 0xFFFFFFFF


class Port(msgspec.Struct, frozen=True):
    """One tensor of a layer's packed buffer. real = scale * (q - zero_point)."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    """On the dequantized side, which is the executor's."""
    qtype: str
    """In the buffer."""
    scale: float = 1.0
    zero_point: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Metadata(msgspec.Struct, frozen=True):
    """What a binary says of itself. Marvell's have no zero points, and their outputs are flat."""

    name: str
    version: str
    metadata_version: str
    architecture: int
    batch_size: int
    tiles: int
    pinned: bool
    """Whether the weights stay on the chip (`ocm_relocatable`). If not, the layer takes its tiles whole."""
    tile_weight_bytes: int
    tile_scratch_bytes: int
    wb_size_bytes: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]


class _Outer(msgspec.Struct, frozen=True, omit_defaults=True):
    """A tensor as the executor has it."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    quantization: Quantization | None = None
    source_axes: tuple[int, ...] | None = None


class _Init(msgspec.Struct, frozen=True):
    format: Literal[1]
    inputs: list[_Outer]
    outputs: list[_Outer]


@dataclasses.dataclass(frozen=True, eq=False)
class LayerBinary:
    """A checked binary. Everything large is a view of `raw`."""

    raw: memoryview = dataclasses.field(repr=False)
    metadata: Metadata
    layer: Layer | None = dataclasses.field(repr=False)
    """None if the code is Marvell's."""
    program: memoryview = dataclasses.field(repr=False)
    """The encoded form of `layer.graph`."""
    weights: memoryview = dataclasses.field(repr=False)
    """The WB section."""

    def check_driver_limits(self) -> None:
        """Refuse a layer of ours that only `hybrid.load` can take: over 32 tensors, or a type without a code."""
        layout.check_tensors(layout.view(self.raw))

    def with_weights(self, weights: bytes | memoryview) -> "LayerBinary":
        """A copy with another WB section."""
        if len(weights) != len(self.weights):
            raise DriverError(errno.EINVAL, f"The weights must have {len(self.weights)} bytes, got {len(weights)}.")
        start = _boundaries(layout.view(self.raw))[-2]
        return read(layout.seal(bytearray(self.raw[: layout.SIZE_BYTES]), self.raw[layout.SIZE_BYTES : start], weights))


def has_magic(raw: bytes | memoryview) -> bool:
    """False for the placeholder that Marvell's code generator leaves when it has no back end."""
    return raw[:4] == layout.MAGIC


def read(raw: bytes | memoryview) -> LayerBinary:
    """Check a binary as the driver does, raising `DriverError`. Ours are spared `check_driver_limits`."""
    raw = memoryview(raw)
    fields = layout.check_file(raw)
    init, main, _, wb, end = _boundaries(fields)
    name = layout.text(fields["name"])
    if fields["architecture"] == layout.EXPERIMENTAL:
        layer = _read_layer(name, raw[init:main], raw[main:end])
        inputs, outputs = ports(layer.inputs, layer.graph.inputs), ports(layer.outputs, layer.graph.outputs)
    else:
        layout.check_tensors(fields)
        layer, inputs, outputs = None, _stated_ports(fields, "input"), _stated_ports(fields, "output")
    metadata = Metadata(
        name=name,
        version=layout.dotted(fields["version"]),
        metadata_version=layout.dotted(fields["metadata_version"]),
        architecture=int(fields["architecture"]),
        batch_size=int(fields["batch_size"]) or MAX_BATCH,
        tiles=int(fields["tile_end"]) - int(fields["tile_start"]) + 1,
        pinned=bool(fields["ocm_relocatable"]),
        # The driver computes these two without a sign.
        tile_weight_bytes=(int(fields["ocm_wb_range_end"]) - int(fields["ocm_wb_range_start"]) + 1) % 2**64,
        tile_scratch_bytes=(TILE_BYTES - int(fields["ocm_tmp_range_floor"])) % 2**64,
        wb_size_bytes=end - wb,
        inputs=inputs,
        outputs=outputs,
    )
    return LayerBinary(raw, metadata, layer, raw[main:end], raw[wb:end])


def ports(outer: Sequence[Tensor], inner: Sequence[Tensor]) -> tuple[Port, ...]:
    """The boundary between the executor's tensors and those of a layer's program."""
    quantizations = [tensor.quantization or Quantization(1.0) for tensor in inner]
    return tuple(
        Port(executor.name, executor.shape, executor.dtype, program.dtype, quantization.scale, quantization.zero_point)
        for executor, program, quantization in zip(outer, inner, quantizations, strict=True)
    )


def offsets(tensors: Sequence[Port]) -> list[int]:
    """Where each tensor starts in the packed buffer, and last the buffer's size."""
    return list(itertools.accumulate((port.size * np.dtype(port.qtype).itemsize for port in tensors), initial=0))


def _boundaries(fields: np.void) -> list[int]:
    """Where each section starts, and where the last one ends."""
    return np.cumsum([layout.SIZE_BYTES, *(int(fields[name]["file_size"]) for name in layout.SECTIONS)]).tolist()


def _stated_ports(fields: np.void, side: str) -> tuple[Port, ...]:
    found = []
    for entry in layout.entries(fields, side):
        if side == "input":
            shape = tuple(size or 1 for size in entry["shape"].tolist())
            with np.errstate(all="ignore"):
                scale = np.float32(1) / entry["scale"]
        else:
            shape, scale = (int(entry["elements"]),), entry["scale"]
        dtype, qtype = layout.TYPE_NAMES[entry["type"]], layout.TYPE_NAMES[entry["quantized_type"]]
        found.append(Port(layout.text(entry["name"][:15]), shape, dtype, qtype, float(scale)))
    return tuple(found)


def _read_layer(name: str, init: memoryview, program: memoryview) -> Layer:
    try:
        stored = msgspec.json.decode(init, type=_Init)
        graph = decode(program)
        inputs, outputs = tuple(map(_tensor, stored.inputs)), tuple(map(_tensor, stored.outputs))
    except (Error, msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise refusal(f"of '{name}' cannot be read: {str(error).rstrip('.')}") from error
    for outer, inner in (inputs, graph.inputs), (outputs, graph.outputs):
        if [tensor.size for tensor in outer] != [tensor.size for tensor in inner]:
            raise refusal(f"of '{name}' describes other tensors than its program has")
    return Layer(name, "mrvl", graph, inputs, outputs)


def _tensor(stored: _Outer) -> Tensor:
    tensor = Tensor(stored.name, stored.shape, stored.dtype, stored.quantization, source_axes=stored.source_axes)
    validation.check_tensor(tensor)
    return tensor


def write_all(layers: Sequence[Layer], tiles: int) -> dict[str, bytes]:
    """The binaries of a model's MRVL layers, by name. Their weights are pinned if they all fit together."""
    accelerated = [layer for layer in layers if layer.kind == "mrvl"]
    pinned = fit_together([footprint(layer.graph, tiles) for layer in accelerated])
    return {layer.name: write(layer, tiles, pinned=pinned) for layer in accelerated}


def write(layer: Layer, tiles: int, *, pinned: bool) -> bytes:
    sections = _sections(layer)
    metadata = bytearray(layout.SIZE_BYTES)
    fields = layout.view(metadata)
    offset = layout.SIZE_BYTES
    for name, section in zip(layout.SECTIONS, sections, strict=True):
        if offset + len(section) > _U32_MAX:
            raise Error(f"Layer '{layer.name}' is larger than the 4 GiB that an MRVL layer binary can hold.")
        fields[name] = offset, len(section)
        offset += len(section)
    values: dict[str, Any] = {
        "magic": layout.MAGIC,
        "metadata_version": layout.VERSION,
        "metadata_size": layout.SIZE_BYTES,
        "architecture": layout.EXPERIMENTAL,
        "name": _clipped(layer.name, 63),
        "version": (1, 0, 0, 0),
        "code_size": sum(map(len, sections[:-1])),
        "data_size": len(sections[-1]),
        "batch_size": batch_size(layer.graph) % MAX_BATCH,
        "num_layers": len(layer.graph.nodes),
        "wb_relocatable": 1,
        **_memory_fields(footprint(layer.graph, tiles), pinned),
    }
    for name, value in values.items():
        fields[name] = value
    _write_entries(fields, "input", ports(layer.inputs, layer.graph.inputs))
    _write_entries(fields, "output", ports(layer.outputs, layer.graph.outputs))
    return layout.seal(metadata, *sections)


def batch_size(graph: Graph) -> int:
    """The leading size that all inputs and outputs share, if they do and the metadata can state it; else 1."""
    leading = {tensor.shape[0] if len(tensor.shape) > 1 else 1 for tensor in (*graph.inputs, *graph.outputs)}
    return leading.pop() if len(leading) == 1 and 1 <= min(leading) <= MAX_BATCH else 1


def _sections(layer: Layer) -> list[bytes | memoryview]:
    inputs, outputs = (
        [_Outer(t.name, t.shape, t.dtype, t.quantization, t.source_axes) for t in side]
        for side in (layer.inputs, layer.outputs)
    )
    init = msgspec.json.encode(_Init(1, inputs, outputs))
    program = memoryview(encode(layer.graph))
    described = 8 + int.from_bytes(program[:8], "little")
    constants = round_up(described, _ALIGNMENT)
    # The driver refuses an empty section, so finish takes the description's last byte, and WB is never empty.
    return [
        init + b" " * (-len(init) % _ALIGNMENT),
        program[: described - 1],
        program[described - 1 : constants],
        program[constants:] or bytes(_ALIGNMENT),
    ]


def _memory_fields(needs: Footprint, pinned: bool) -> dict[str, int]:
    return {
        "ocm_end": TILE_BYTES - 1,
        "ocm_relocatable": pinned,
        "tile_relocatable": 1,
        "tile_end": needs.tiles - 1,
        "ocm_wb_range_end": needs.tile_weight_bytes - 1 if pinned else 0,
        "ocm_tmp_range_floor": TILE_BYTES - needs.tile_scratch_bytes,
    }


def _write_entries(fields: np.void, side: str, tensors: Sequence[Port]) -> None:
    starts = offsets(tensors)
    fields[f"{side}_count"] = min(len(tensors), 255)
    fields[f"{side}_size"] = min(starts[-1], _U32_MAX)
    for position, (entry, port) in enumerate(zip(layout.entries(fields, side), tensors, strict=False)):
        entry["name"] = _clipped(port.name, 15)
        entry["mem_offset"], entry["ddr_end"] = starts[position], max(0, starts[position + 1] - 1)
        entry["relocatable"] = 1
        entry["convert"] = 2 if port.dtype == port.qtype else 1
        entry["type"], entry["quantized_type"] = (layout.TYPE_CODES.get(t, 0) for t in (port.dtype, port.qtype))
        if side == "input":
            with np.errstate(all="ignore"):
                entry["scale"] = np.float32(1) / np.float32(port.scale)
            entry["format"] = 2  # NHWC
            sizes = (*port.shape[:3], math.prod(port.shape[3:]), 1, 1, 1)[:4]
            entry["shape"] = [min(size, _U32_MAX) for size in sizes]
        else:
            entry["scale"], entry["elements"] = port.scale, min(port.size, _U32_MAX)


def _clipped(name: str, size_bytes: int) -> bytes:
    return name.encode(errors="replace")[:size_bytes].decode(errors="ignore").encode()
