"""What differs between architectures: the relocations of the small code model, and the stub of an imported function."""

import dataclasses
import struct
from collections.abc import Callable, Mapping

from elftools.elf import enums

from tvm_ext.errors import Error

Patch = Callable[[bytearray, int, int], None]
"""Makes the instruction at a place in the image refer to a target address."""


@dataclasses.dataclass(frozen=True)
class Machine:
    number: int
    absolute: int
    """The relocation of a 64-bit address, which is left to the dynamic loader."""
    relative: int
    """The dynamic relocation that adds the library's base address."""
    direct: Mapping[int, Patch]
    through_table: Mapping[int, Patch]
    """Relocations whose target is the symbol's slot in the global offset table."""
    write_stub: Patch
    """Writes a jump to the address that a slot holds."""
    versions: Mapping[str, tuple[str, str]]
    """The library and version to ask for, where a bare name would bind to glibc's older and slower code."""


STUB_BYTES = 16


def _signed(value: int, bits: int) -> int:
    if not -(1 << bits - 1) <= value < 1 << bits - 1:
        raise Error("Cannot link: the code is too large for its references to reach their targets.")
    return value & (1 << bits) - 1


def _merge(image: bytearray, place: int, bits: int) -> None:
    struct.pack_into("<I", image, place, struct.unpack_from("<I", image, place)[0] | bits)


def _distance(image: bytearray, place: int, target: int) -> None:
    struct.pack_into("<I", image, place, _signed(target - place, 32))


def _branch(image: bytearray, place: int, target: int) -> None:
    _merge(image, place, _signed((target - place) >> 2, 26))


def _page(image: bytearray, place: int, target: int) -> None:
    pages = _signed((target >> 12) - (place >> 12), 21)
    _merge(image, place, (pages & 3) << 29 | pages >> 2 << 5)


def _within_page(unit_bytes: int) -> Patch:
    return lambda image, place, target: _merge(image, place, (target & 0xFFF) // unit_bytes << 10)


def _x86_stub(image: bytearray, place: int, slot: int) -> None:
    image[place : place + 2] = b"\xff\x25"  # jmp *slot(%rip)
    _distance(image, place + 2, slot - 4)


def _arm_stub(image: bytearray, place: int, slot: int) -> None:
    struct.pack_into("<3I", image, place, 0x90000010, 0xF9400211, 0xD61F0220)  # adrp x16; ldr x17, [x16]; br x17
    _page(image, place, slot)
    _within_page(8)(image, place + 4, slot)


_X86 = {name.removeprefix("R_X86_64_"): number for name, number in enums.ENUM_RELOC_TYPE_x64.items()}
_ARM = {name.removeprefix("R_AARCH64_"): number for name, number in enums.ENUM_RELOC_TYPE_AARCH64.items()}
_X86_GOTPCRELX, _ARM_LDST128_ABS_LO12_NC = 41, 299  # pyelftools has no names for these
_FAST_MATH = dict.fromkeys(("expf", "exp2f", "logf", "log2f", "powf"), ("libm.so.6", "GLIBC_2.27"))

MACHINES = {
    "EM_X86_64": Machine(
        number=enums.ENUM_E_MACHINE["EM_X86_64"],
        absolute=_X86["64"],
        relative=_X86["RELATIVE"],
        direct={_X86["PC32"]: _distance, _X86["PLT32"]: _distance},
        through_table=dict.fromkeys((_X86["GOTPCREL"], _X86_GOTPCRELX, _X86["REX_GOTPCRELX"]), _distance),
        write_stub=_x86_stub,
        versions={**_FAST_MATH, "memcpy": ("libc.so.6", "GLIBC_2.14")},
    ),
    "EM_AARCH64": Machine(
        number=enums.ENUM_E_MACHINE["EM_AARCH64"],
        absolute=_ARM["ABS64"],
        relative=_ARM["RELATIVE"],
        direct={
            _ARM["PREL32"]: _distance,
            _ARM["CALL26"]: _branch,
            _ARM["JUMP26"]: _branch,
            _ARM["ADR_PREL_PG_HI21"]: _page,
            _ARM["ADD_ABS_LO12_NC"]: _within_page(1),
            **{_ARM[f"LDST{bits}_ABS_LO12_NC"]: _within_page(bits // 8) for bits in (8, 16, 32, 64)},
            _ARM_LDST128_ABS_LO12_NC: _within_page(16),
        },
        through_table={_ARM["ADR_GOT_PAGE"]: _page, _ARM["LD64_GOT_LO12_NC"]: _within_page(8)},
        write_stub=_arm_stub,
        versions=_FAST_MATH,
    ),
}
