"""The 8192 bytes of metadata that open an MRVL layer binary: their layout, their checksums and the driver's checks."""

import errno

import google_crc32c
import numpy as np

from hybrid.archive.driver_error import DriverError

MAGIC = b"MRVL"
SIZE_BYTES = 8192
VERSION = (2, 3, 0, 1)
MLIP, EXPERIMENTAL = 128, 256
"""The architectures of Marvell's binaries and of ours."""
MAX_TENSORS = 32
SECTIONS = ("init", "main", "finish", "wb")
TYPE_CODES = {
    "int8": 1, "uint8": 2, "int16": 3, "uint16": 4, "int32": 5, "uint32": 6,
    "float16": 7, "float32": 8, "int64": 9, "uint64": 10,
}  # fmt: skip
TYPE_NAMES = {code: name for name, code in TYPE_CODES.items()}

_HEADER_BYTES = 256
_FIRST_TABLE = 8
"""Before version 2.3.0.1 there was room for only this many inputs, and as many outputs."""


def _layout(size_bytes: int, **fields: tuple[object, int]) -> np.dtype:
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size_bytes})


_ENTRY_HEAD = {
    "mem_offset": ("<u8", 0),
    "relocatable": ("u1", 8),
    "convert": ("u1", 9),
    "type": ("u1", 10),
    "quantized_type": ("u1", 11),
    "scale": ("<f4", 12),
}
_INPUT = _layout(64, **_ENTRY_HEAD, format=("u1", 16), shape=("4<u4", 20), name=("S16", 40), ddr_end=("<u8", 56))
_OUTPUT = _layout(64, **_ENTRY_HEAD, elements=("<u4", 16), ddr_end=("<u8", 40), name=("S16", 48))
_SECTION = _layout(8, file_offset=("<u4", 0), file_size=("<u4", 4))
LAYOUT = _layout(
    SIZE_BYTES,
    magic=("S4", 0),
    metadata_version=("4u1", 4),
    metadata_size=("<u4", 8),
    architecture=("<u4", 140),
    payload_crc=("<u4", 248),
    header_crc=("<u4", 252),
    name=("S64", 256),
    version=("4u1", 320),
    code_size=("<u4", 324),
    data_size=("<u4", 328),
    ocm_start=("<u4", 332),
    ocm_end=("<u4", 336),
    ocm_relocatable=("u1", 340),
    tile_relocatable=("u1", 341),
    tile_start=("u1", 342),
    tile_end=("u1", 343),
    batch_size=("u1", 344),
    input_count=("u1", 345),
    output_count=("u1", 346),
    input_size=("<u4", 348),
    output_size=("<u4", 352),
    num_layers=("<u4", 360),
    ocm_tmp_range_floor=("<u8", 368),
    ocm_wb_range_start=("<u8", 376),
    ocm_wb_range_end=("<u8", 384),
    init=(_SECTION, 512),
    main=(_SECTION, 576),
    finish=(_SECTION, 640),
    wb=(_SECTION, 1224),
    wb_relocatable=("u1", 1232),
    input_first=((_INPUT, _FIRST_TABLE), 1280),
    output_first=((_OUTPUT, _FIRST_TABLE), 1792),
    input_rest=((_INPUT, MAX_TENSORS - _FIRST_TABLE), 4096),
    output_rest=((_OUTPUT, MAX_TENSORS - _FIRST_TABLE), 5632),
)


def view(raw: bytes | bytearray | memoryview) -> np.void:
    """The fields of the metadata at the start of `raw`, sharing its memory."""
    return np.frombuffer(raw, LAYOUT, 1)[0]


def entries(fields: np.void, side: str) -> list[np.void]:
    """The entries in use on the "input" or the "output" side."""
    return [*fields[f"{side}_first"], *fields[f"{side}_rest"]][: fields[f"{side}_count"]]


def text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="replace")


def checksum(*chunks: bytes | bytearray | memoryview) -> int:
    """CRC-32C as the driver has it: seeded with 0 and not inverted, so the library's two inversions are undone."""
    crc = 0xFFFFFFFF
    for chunk in chunks:
        crc = google_crc32c.extend(crc, np.frombuffer(chunk, np.uint8))  # It takes arrays, but no memoryview.
    return crc ^ 0xFFFFFFFF


def seal(metadata: bytearray, *sections: bytes | memoryview) -> bytes:
    """A whole binary, with both checksums filled in."""
    fields = view(metadata)
    fields["payload_crc"] = checksum(metadata[_HEADER_BYTES:], *sections)
    fields["header_crc"] = checksum(metadata[: _HEADER_BYTES - 4])
    return b"".join([metadata, *sections])


def refusal(cause: str, code: int = errno.EINVAL) -> DriverError:
    return DriverError(code, f"The MRVL layer binary {cause}.")


def check_integrity(raw: memoryview) -> np.void:
    """The checks by which the driver tells a layer binary from other data. Returns the fields."""
    if len(raw) < SIZE_BYTES:
        raise refusal(f"has {len(raw)} bytes, fewer than the {SIZE_BYTES} of its metadata")
    fields = view(raw)
    if fields["magic"] != MAGIC:
        raise refusal("does not start with the magic 'MRVL'")
    if len(raw) < (needed := SIZE_BYTES + sum(int(fields[section]["file_size"]) for section in SECTIONS)):
        raise refusal(f"is truncated: it has {len(raw)} bytes, and its sections need {needed}")
    for part, covered in ("header", raw[: _HEADER_BYTES - 4]), ("payload", raw[_HEADER_BYTES:]):
        if fields[f"{part}_crc"] and fields[f"{part}_crc"] != checksum(covered):
            raise refusal(f"is damaged: its {part} CRC does not match")
    return fields


def check_file(raw: memoryview) -> np.void:
    """The driver's checks up to those of the tensors, in its order. Returns the fields."""
    fields = check_integrity(raw)
    if fields["architecture"] not in (MLIP, EXPERIMENTAL):
        raise refusal(f"is for architecture {fields['architecture']}, not {MLIP} or {EXPERIMENTAL}", errno.ENOTSUP)
    if _version_number(fields) < 2100:
        raise refusal(f"has metadata version {dotted(fields['metadata_version'])}, below 2.1.0.0", errno.ENOTSUP)
    for section in SECTIONS:
        if not fields[section]["file_size"]:
            raise refusal(f"has an empty {section} section")
    if fields["wb_relocatable"] != 1:
        raise refusal("has weights that are not relocatable", errno.ENOTSUP)
    return fields


def check_tensors(fields: np.void) -> None:
    """The rest of the driver's checks."""
    limit = MAX_TENSORS if _version_number(fields) >= 2301 else _FIRST_TABLE
    for side in "input", "output":
        if fields[f"{side}_count"] > limit:
            raise refusal(f"has more than {limit} {side}s")
    for side in "input", "output":
        for position, entry in enumerate(entries(fields, side)):
            if entry["type"] not in TYPE_NAMES or entry["quantized_type"] not in TYPE_NAMES:
                raise refusal(f"gives {side} {position} a type that the driver does not know")
            if entry["relocatable"] != 1:
                raise refusal(f"has an {side} ({position}) that is not relocatable", errno.ENOTSUP)


def dotted(version: np.ndarray) -> str:
    return ".".join(map(str, version.tolist()))


def _version_number(fields: np.void) -> int:
    return int(fields["metadata_version"] @ np.array([1000, 100, 10, 1]))
