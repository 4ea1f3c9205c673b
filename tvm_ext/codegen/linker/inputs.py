"""The sections, symbols and relocations of the objects that are being linked."""

import dataclasses
import io
from collections.abc import Iterable

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import Symbol as ElfSymbol
from elftools.elf.sections import SymbolTableSection

from tvm_ext.errors import Error


@dataclasses.dataclass(eq=False)
class Chunk:
    """Bytes that stay together. In the library, an address is also an offset in the file."""

    data: bytes
    alignment: int = 8
    writable: bool = False
    address: int = 0


@dataclasses.dataclass(eq=False)
class Symbol:
    name: str
    chunk: Chunk | None = None
    """None if no object defines it, so that the dynamic loader must find it."""
    offset: int = 0
    size_bytes: int = 0
    is_function: bool = False
    is_weak: bool = True

    @property
    def address(self) -> int:
        return self.chunk.address + self.offset if self.chunk else 0


@dataclasses.dataclass(frozen=True)
class Relocation:
    chunk: Chunk
    offset: int
    kind: int
    symbol: Symbol
    addend: int


class Inputs:
    """What several objects hold. Debug and unwind sections are dropped."""

    def __init__(self, objects: Iterable[bytes]) -> None:
        self.chunks: list[Chunk] = []
        self.symbols: dict[str, Symbol] = {}
        """The global ones. A local symbol is known only to the relocations that use it."""
        self.relocations: list[Relocation] = []
        self.machines: set[str] = set()
        for raw in dict.fromkeys(objects):
            self._add(ELFFile(io.BytesIO(raw)))

    def declare(self, new: Symbol) -> Symbol:
        """The one symbol of this name. A strong definition replaces a weak one; of two weak ones the first stays."""
        known = self.symbols.setdefault(new.name, new)
        if known is new:
            return known
        if new.chunk and known.chunk and not (new.is_weak or known.is_weak):
            raise Error(f"Cannot link: '{new.name}' is defined twice.")
        if new.chunk and (not known.chunk or not new.is_weak):
            vars(known).update(vars(new))
        elif not known.chunk:
            known.is_weak &= new.is_weak
        return known

    def _add(self, elf: ELFFile) -> None:
        self.machines.add(elf["e_machine"])
        sections = list(elf.iter_sections())
        chunks = {}
        for index, section in enumerate(sections):
            flags = section["sh_flags"]
            if flags & SH_FLAGS.SHF_TLS or (section["sh_type"] == "SHT_INIT_ARRAY" and section.data_size):
                raise Error(f"Cannot link the section {section.name}: thread-local data and constructors are lacking.")
            if flags & SH_FLAGS.SHF_ALLOC and section.name != ".eh_frame":
                chunks[index] = Chunk(section.data(), section["sh_addralign"] or 1, bool(flags & SH_FLAGS.SHF_WRITE))
        self.chunks += chunks.values()
        symbols = [
            self._symbol(entry, chunks.get(entry["st_shndx"]))
            for section in sections
            if isinstance(section, SymbolTableSection)
            for entry in section.iter_symbols()
        ]
        for section in sections:
            if isinstance(section, RelocationSection) and (chunk := chunks.get(section["sh_info"])):
                self.relocations += (
                    Relocation(chunk, row["r_offset"], row["r_info_type"], symbols[row["r_info_sym"]], row["r_addend"])
                    for row in section.iter_relocations()
                )

    def _symbol(self, entry: ElfSymbol, chunk: Chunk | None) -> Symbol:
        kind, binding = entry["st_info"]["type"], entry["st_info"]["bind"]
        symbol = Symbol(
            entry.name, chunk, entry["st_value"], entry["st_size"], kind == "STT_FUNC", binding == "STB_WEAK"
        )
        return symbol if binding == "STB_LOCAL" else self.declare(symbol)
