"""MRVL layer binaries as Marvell's compiler lays them out, written without the code under test. The code is noise."""

import functools
import math
import struct

TILE_BYTES = 1 << 20
PAGE_BYTES = 16384
CODES = dict(int8=1, uint8=2, int16=3, uint16=4, int32=5, uint32=6, float16=7, float32=8, int64=9, uint64=10)
_TABLE = [functools.reduce(lambda c, _: c >> 1 ^ 0x82F63B78 * (c & 1), range(8), byte) for byte in range(256)]


def crc(data):
    value = 0
    for byte in data:
        value = _TABLE[(value ^ byte) & 0xFF] ^ value >> 8
    return value


def sealed(raw):
    raw = bytearray(raw)
    struct.pack_into("<I", raw, 248, crc(raw[256:]))
    struct.pack_into("<I", raw, 252, crc(raw[:252]))
    return bytes(raw)


def patched(raw, offset, layout, *values):
    """With a field changed, and both checksums switched off."""
    raw = bytearray(raw)
    struct.pack_into("<II", raw, 248, 0, 0)
    struct.pack_into("<" + layout, raw, offset, *values)
    return bytes(raw)


def marvell_binary(
    tiles=8,
    wb_pages=1,
    scratch_pages=1,
    *,
    name="tvmgen_mrvl_main_0",
    batch=1,
    inputs=(("float32", "int8", 4.0, (1, 10, 11, 0)),),
    outputs=(("float32", "uint8", 0.5, (2,)),),
):
    """A tensor is its dequantized type, quantized type, stated scale and shape. No WB pages means not relocatable."""
    raw = bytearray(8192)

    def put(offset, layout, *values):
        struct.pack_into("<" + layout, raw, offset, *values)

    put(0, "4s4BI", b"MRVL", 2, 3, 0, 1, 8192)
    put(140, "I", 128)
    put(256, "64s4B", name.encode(), 1, 2, 3, 4)
    put(340, "7B", wb_pages > 0, 1, 0, tiles - 1, batch % 256, len(inputs), len(outputs))
    put(368, "3Q", TILE_BYTES - scratch_pages * PAGE_BYTES, 0, max(0, wb_pages * PAGE_BYTES - 1))
    for offset, size in (516, 16), (580, 32), (644, 8), (1228, 40):
        put(offset, "I", size)
    put(1232, "B", 1)
    for i, (dtype, qtype, scale, shape) in enumerate(inputs):
        entry = 1280 + 64 * i if i < 8 else 4096 + 64 * (i - 8)
        put(entry + 8, "4BfB3x4I4x16s", 1, 1, CODES[dtype], CODES[qtype], scale, 2, *shape, b"in%d" % i)
    for i, (dtype, qtype, scale, shape) in enumerate(outputs):
        entry = 1792 + 64 * i if i < 8 else 5632 + 64 * (i - 8)
        put(entry + 8, "4BfI28x16s", 1, 1, CODES[dtype], CODES[qtype], scale, math.prod(shape), b"out%d" % i)
    return bytes(raw) + bytes(range(96))
