"""mod.so as a file, for any CPU. Nothing in it is run."""

import dataclasses
import io
import itertools
from typing import Any

from tvm_ext.errors import Error
from tvm_ext.formats import blob

_MACHINES = {"EM_X86_64": "x86_64", "EM_386": "x86"}
_MOST_SYMBOLS = 1 << 20


@dataclasses.dataclass(frozen=True)
class LibraryFile:
    machine: str
    """As `platform.machine` spells it, for the machines that we run."""
    symbols: frozenset[str]
    """What it exports."""
    blob: blob.Blob


def read_library(image: bytes) -> LibraryFile:
    machine, offsets = read_exports(image)
    found = blob.read_blob(memoryview(image)[offsets[blob.SYMBOL] :]) if blob.SYMBOL in offsets else blob.Blob()
    return LibraryFile(machine, frozenset(offsets), found)


def read_exports(image: bytes) -> tuple[str, dict[str, int]]:
    """A library's machine, and the offset in the file of each symbol that it exports."""
    from elftools.elf.elffile import ELFFile

    try:
        elf = ELFFile(io.BytesIO(image))
        if elf["e_type"] != "ET_DYN":
            raise Error(f"mod.so is not a shared library: its ELF type is {elf['e_type']}.")
        machine = str(elf["e_machine"])
        return _MACHINES.get(machine, machine.removeprefix("EM_").lower()), _exports(elf, len(image))
    except Error:
        raise
    except Exception as error:  # pyelftools lets exceptions of many kinds escape from a damaged file
        raise Error(f"mod.so is truncated or damaged, or is not a Linux library: {error}.") from error


def _exports(elf: Any, file_bytes: int) -> dict[str, int]:
    segments = list(elf.iter_segments("PT_LOAD"))
    if any(segment["p_offset"] + segment["p_filesz"] > file_bytes for segment in segments):
        raise Error("mod.so is truncated: its contents reach past the end of the file.")
    table = next(elf.iter_sections("SHT_DYNSYM"), None)
    if table is None:
        raise Error("mod.so is damaged or over-stripped: it has no table of dynamic symbols.")
    offsets = {}
    for symbol in itertools.islice(table.iter_symbols(), _MOST_SYMBOLS):
        if symbol["st_shndx"] != "SHN_UNDEF" and symbol.name:
            address = symbol["st_value"]
            within = (segment for segment in segments if 0 <= address - segment["p_vaddr"] < segment["p_memsz"])
            offsets[symbol.name] = next((address - s["p_vaddr"] + s["p_offset"] for s in within), file_bytes)
    return offsets
