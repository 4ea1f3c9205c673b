"""The MRVL layer binary: Marvell's as its format says, and ours."""

import contextlib
import struct
from errno import EINVAL, ENOTSUP

import pytest

from hybrid import mldev
from hybrid.archive import layer_binary, layer_metadata
from hybrid.archive.layer_binary import Port
from tests.support.marvell_binaries import crc, marvell_binary, patched, sealed
from tests.support.mldev import fails, model, started
from tests.support.mutations import mutate_bytes

TENSOR = ("float32", "float16", 1.0, (1, 2, 3, 4))


def test_the_checksum_is_seeded_with_zero_and_not_inverted():
    header = struct.pack("<4s4BI128xI104xI", b"MRVL", 2, 3, 0, 1, 8192, 128, 0xEFB37199)
    assert layer_metadata.checksum(b"1234", b"56789") == crc(b"123456789") == 0x58E3FA20
    assert layer_metadata.checksum(header) == 0x764A3E70


@pytest.mark.parametrize("finish", [sealed, bytes], ids=["checksums", "none"])
def test_a_binary_like_marvells_is_read(finish):
    raw = patched(patched(marvell_binary(4, 2, 3), 2304, "Q", 12345), 348, "I", 128)  # Reserved bytes; a padded size.
    metadata = layer_binary.read(finish(raw)).metadata
    assert (metadata.tiles, metadata.tile_weight_bytes, metadata.tile_scratch_bytes) == (4, 2 << 14, 3 << 14)
    assert metadata.inputs == (Port("in0", (1, 10, 11, 1), "float32", "int8", 0.25),)
    assert metadata.outputs == (Port("out0", (2,), "float32", "uint8", 0.5),)


def test_tensors_beyond_the_eighth_lie_in_a_second_table_from_version_2301():
    raw = marvell_binary(inputs=[TENSOR] * 32, outputs=[TENSOR] * 9)
    metadata = layer_binary.read(raw).metadata
    assert (metadata.inputs[31].name, metadata.outputs[8].name, metadata.outputs[8].size) == ("in31", "out8", 24)
    with fails(EINVAL, "more than 8"):
        layer_binary.read(patched(raw, 4, "4B", 2, 3, 0, 0))
    assert layer_binary.read(patched(marvell_binary(), 4, "4B", 2, 1, 0, 0)).metadata.metadata_version == "2.1.0.0"


CHECKS = [
    ((1228, "I", 41), EINVAL, "truncated"),
    ((140, "I", 1), ENOTSUP, "architecture"),
    ((4, "4B", 2, 0, 9, 9), ENOTSUP, "version"),
    *(((offset, "I", 0), EINVAL, "empty") for offset in (516, 580, 644)),
    ((1232, "B", 0), ENOTSUP, "weights that are not relocatable"),
    ((345, "B", 33), EINVAL, "32 inputs"),
    ((346, "B", 33), EINVAL, "32 outputs"),
    ((1290, "B", 0), EINVAL, "input 0 a type"),
    ((1288, "B", 2), ENOTSUP, "input .* not relocatable"),
    ((1803, "B", 11), EINVAL, "output 0 a type"),
    ((1800, "B", 2), ENOTSUP, "output .* not relocatable"),
]


@pytest.mark.parametrize("first", range(len(CHECKS)))
def test_each_check_comes_before_those_after_it(first):
    raw = marvell_binary()
    for change, _, _ in CHECKS[first : 1 if first == 0 else None]:
        raw = patched(raw, *change)
    with fails(*CHECKS[first][1:]):
        layer_binary.read(raw)


@pytest.mark.parametrize(
    ("offset", "cause"), [(0, "magic"), (20, "header CRC"), (256, "payload CRC"), (-1, "payload CRC")]
)
def test_damage_is_found(offset, cause):
    raw = bytearray(sealed(marvell_binary()))
    raw[offset] ^= 1
    with fails(EINVAL, cause):
        layer_binary.read(bytes(raw))


@pytest.mark.parametrize("kind", ["pair", "batched", "int8"])
def test_ours_pass_as_marvells_once_the_architecture_is_changed(kind):
    raw, [layer] = mldev.export_layer(model(kind)), model(kind).layers
    assert raw == sealed(raw) and struct.unpack_from("<I", raw, 140) == (256,)
    assert 8192 + sum(struct.unpack_from("<II", raw, 324)) == len(raw)
    stated = layer_binary.read(patched(raw, 140, "I", 128)).metadata
    assert (stated.name, stated.batch_size) == (layer.name, layer.inputs[0].shape[0])
    for port, tensor in zip(stated.inputs + stated.outputs, layer.inputs + layer.outputs, strict=True):
        assert (port.name, port.dtype, port.qtype, port.size) == (
            tensor.name,
            "float32",
            tensor.qtype,
            16 * tensor.shape[0],
        )
        assert port.scale == pytest.approx(tensor.scale)


def damaged(sample, random):
    """Mostly with the checksums switched off, and aimed at the fields and the program, not at the reserved bytes."""
    if random.random() < 0.1:
        return mutate_bytes(sample, random)
    start, end = random.choice(
        [(0, 256), (256, 472), (512, 648), (1216, 1408), (1792, 1920), *[(8192, len(sample))] * 5]
    )
    part = mutate_bytes(sample[start:end], random)[: end - start].ljust(end - start, b"\0")
    return patched(sample[:start] + part + sample[end:], 0, "")


def test_damaged_binaries_are_refused(fuzz):
    """Marvell's also go through a device. Ours would each need their code generated."""
    device = started()

    def parse(raw):
        if layer_binary.read(raw).layer is None:
            model_id = device.model_load(raw)
            with contextlib.ExitStack() as undo:
                undo.callback(device.model_unload, model_id)
                undo.callback(device.model_stop, model_id)
                device.model_start(model_id)
                device.dump()
                device.io_quantize(model_id, bytes(4096))
                device.io_dequantize(model_id, bytes(4096))

    ours = [mldev.export_layer(model(kind)) for kind in ("pair", "int8")]
    with device:
        fuzz(parse, [sealed(marvell_binary()), marvell_binary(inputs=[TENSOR] * 2), *ours], 2000, mutate=damaged)
