"""hybrid.json: what our archives hold beyond the three members that TVM knows."""

import json
import zlib
from typing import Annotated, Literal

import msgspec

from hybrid.graph import Quantization
from hybrid.graph.network import Placement
from tvm_ext.errors import Error

FORMAT_VERSION = 1


class Entry(msgspec.Struct, frozen=True, omit_defaults=True):
    """What mod.json cannot say of one of its tensors."""

    name: str
    quantization: Quantization | None = None
    source_axes: tuple[int, ...] | None = None


class Payload(msgspec.Struct, frozen=True):
    """Bytes with their checksum, since a plain tar has none."""

    crc32: int
    data: bytes

    @classmethod
    def of(cls, data: bytes | memoryview) -> "Payload":
        return cls(zlib.crc32(data), data)  # type: ignore[arg-type]

    def checked(self, what: str) -> bytes:
        if zlib.crc32(self.data) != self.crc32:
            raise Error(f"hybrid.json is damaged: the CRC of {what} does not match.")
        return self.data


class _Versioned(msgspec.Struct, frozen=True):
    format_version: Annotated[int, msgspec.Meta(ge=1)]


class Manifest(_Versioned, frozen=True):
    tiles: Literal[1, 2, 4, 8]
    rules: str
    output_names: tuple[str, ...]
    """Of the outputs that are not state."""
    entries: tuple[Entry, ...]
    """One for each entry of mod.json."""
    placements: tuple[Placement, ...]
    state: tuple[Payload, ...]
    """The first values of the trailing inputs, which the trailing outputs feed from then on."""
    programs: dict[str, Payload]
    """The encoded graph of each LLVM layer, by the layer's name."""


def encode(manifest: Manifest) -> bytes:
    return msgspec.json.encode(manifest)


def decode(raw: bytes) -> Manifest:
    try:
        # An editor may have added a BOM, or saved UTF-16. Plain text is spared a copy, since it holds weights.
        text = raw if (encoding := json.detect_encoding(raw)) == "utf-8" else raw.decode(encoding)
        version = msgspec.json.decode(text, type=_Versioned).format_version
        if version > FORMAT_VERSION:
            raise Error(
                f"The archive has format version {version} and this release reads up to {FORMAT_VERSION}: "
                "upgrade hybrid-mvtvm."
            )
        return msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Error(f"hybrid.json is malformed: {error}.") from error
