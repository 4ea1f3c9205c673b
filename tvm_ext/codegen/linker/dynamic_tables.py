"""The tables through which the dynamic loader finds a library's symbols, and those that it imports."""

import struct
from collections.abc import Iterable, Mapping, Sequence

from elftools.elf.enums import ENUM_D_TAG
from elftools.elf.hash import ELFHashTable

from tvm_ext.codegen.linker.inputs import Chunk, Symbol

SYMBOL, RELOCATION, TAG = struct.Struct("<IBBHQQ"), struct.Struct("<QIIq"), struct.Struct("<qQ")
SECTION_NAMES = (".text", ".dynsym", ".dynstr", ".hash", ".rela.dyn", ".dynamic")
"""In the order of their headers, which count from 1."""

_NEEDED = ("libm.so.6", "libpthread.so.0", "libdl.so.2", "libc.so.6")
_GLOBAL, _WEAK, _OBJECT, _FUNCTION = 0x10, 0x20, 1, 2
_UNVERSIONED = 1


class DynamicTables:
    """Each table has its final size from the start. `fill` writes those that hold addresses."""

    def __init__(self, symbols: Sequence[Symbol], versions: Mapping[str, tuple[str, str]], relocations: int) -> None:
        self.index = {symbol: index for index, symbol in enumerate(symbols, 1)}
        wanted = {symbol: versions.get(symbol.name) for symbol in symbols if not symbol.chunk}
        self._versions = sorted({version for version in wanted.values() if version})
        names = [*(symbol.name for symbol in symbols), *_NEEDED, *(name for _, name in self._versions), *SECTION_NAMES]
        self.string_offset: dict[str, int] = {}
        text = bytearray(1)
        for name in names:
            self.string_offset[name] = len(text)
            text += name.encode() + b"\0"
        numbers = {version: number for number, version in enumerate(self._versions, _UNVERSIONED + 1)}
        of_symbols = [numbers[version] if (version := wanted.get(symbol)) else _UNVERSIONED for symbol in symbols]

        self.strings = Chunk(bytes(text))
        self.hashes = Chunk(_hash_table([symbol.name for symbol in symbols]))
        self.symbol_versions = Chunk(struct.pack(f"<{len(symbols) + 1}H", 0, *of_symbols))
        self.needed_versions = Chunk(b"".join(self._version_record(*row) for row in numbers.items()))
        self.symbols = Chunk(bytes(SYMBOL.size * (len(symbols) + 1)))
        self.relocations = Chunk(bytes(RELOCATION.size * relocations))
        self.tags = Chunk(b"", writable=True)
        self.tags.data = self._tags()

    @property
    def chunks(self) -> list[Chunk]:
        return [value for value in vars(self).values() if isinstance(value, Chunk)]

    def fill(self, relocations: Iterable[tuple[int, int, int, int]]) -> None:
        """Call this once every chunk has its address. A relocation is (place, kind, symbol's index, addend)."""
        self.symbols.data = bytes(SYMBOL.size) + b"".join(map(self._symbol_record, self.index))
        self.relocations.data = b"".join(RELOCATION.pack(*row) for row in relocations)
        self.tags.data = self._tags()

    def _symbol_record(self, symbol: Symbol) -> bytes:
        kind = 0 if not symbol.chunk else _FUNCTION if symbol.is_function else _OBJECT
        info = (_WEAK if symbol.is_weak else _GLOBAL) | kind
        section = 1 if symbol.chunk else 0
        return SYMBOL.pack(self.string_offset[symbol.name], info, 0, section, symbol.address, symbol.size_bytes)

    def _version_record(self, version: tuple[str, str], number: int) -> bytes:
        library, name = version
        to_next = 0 if version == self._versions[-1] else 32
        needed = struct.pack("<HHIII", 1, 1, self.string_offset[library], 16, to_next)
        return needed + struct.pack("<IHHII", ELFHashTable.elf_hash(name), 0, number, self.string_offset[name], 0)

    def _tags(self) -> bytes:
        tags = {
            "DT_HASH": self.hashes.address,
            "DT_STRTAB": self.strings.address,
            "DT_STRSZ": len(self.strings.data),
            "DT_SYMTAB": self.symbols.address,
            "DT_SYMENT": SYMBOL.size,
            "DT_RELA": self.relocations.address,
            "DT_RELASZ": len(self.relocations.data),
            "DT_RELAENT": RELOCATION.size,
        }
        if self._versions:
            tags["DT_VERSYM"] = self.symbol_versions.address
            tags["DT_VERNEED"] = self.needed_versions.address
            tags["DT_VERNEEDNUM"] = len(self._versions)
        rows = [*(("DT_NEEDED", self.string_offset[name]) for name in _NEEDED), *tags.items(), ("DT_NULL", 0)]
        return b"".join(TAG.pack(ENUM_D_TAG[tag], value) for tag, value in rows)


def _hash_table(names: Sequence[str]) -> bytes:
    buckets, chain = [0] * (len(names) | 1), [0]
    for index, name in enumerate(names, 1):
        bucket = ELFHashTable.elf_hash(name) % len(buckets)
        chain.append(buckets[bucket])
        buckets[bucket] = index
    return struct.pack(f"<{2 + len(buckets) + len(chain)}I", len(buckets), len(chain), *buckets, *chain)
