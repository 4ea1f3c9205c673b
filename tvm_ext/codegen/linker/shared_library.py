"""Lays objects out as a shared library. Every reference binds inside the library if it can."""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence

from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.enums import ENUM_E_TYPE, ENUM_P_TYPE_BASE, ENUM_SH_TYPE_BASE

from tvm_ext.codegen.linker.dynamic_tables import RELOCATION, SECTION_NAMES, SYMBOL, TAG, DynamicTables
from tvm_ext.codegen.linker.inputs import Chunk, Inputs, Symbol
from tvm_ext.codegen.linker.machines import MACHINES, STUB_BYTES
from tvm_ext.errors import Error
from tvm_ext.sizes import round_up

_HEADER = struct.Struct("<4s4B8xHHIQQQI6H")
_SEGMENT = struct.Struct("<II6Q")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_MOST_SEGMENTS = 5
_PAGE_BYTES = 1 << 16  # AArch64 kernels may use pages this large


def link(objects: Iterable[bytes], data: Mapping[str, bytes] | None = None, entry: str | None = None) -> bytes:
    """A shared library of `objects`, which takes from libc and libm what they leave undefined.

    `data` adds read-only symbols of any size, aligned to 64 bytes. With an `entry`, the dynamic loader can also run
    the library as a program.
    """
    return _Library(Inputs(objects), data or {}).image(entry)


class _Library:
    def __init__(self, inputs: Inputs, data: Mapping[str, bytes]) -> None:
        if len(inputs.machines) != 1 or not inputs.machines <= MACHINES.keys():
            raise Error(f"Cannot link objects for {sorted(inputs.machines)}: all must be for x86-64 or for AArch64.")
        self.inputs = inputs
        self.machine = machine = MACHINES[min(inputs.machines)]
        self.data = [Chunk(raw, 64) for raw in data.values()]
        for name, chunk in zip(data, self.data, strict=True):
            inputs.declare(Symbol(name, chunk, size_bytes=len(chunk.data), is_weak=False))

        # The imports come first in the table, so that a stub and its slot have the same number.
        self.imports = list(dict.fromkeys(row.symbol for row in inputs.relocations if not row.symbol.chunk))
        in_table = (row.symbol for row in inputs.relocations if row.kind in machine.through_table)
        self.slots = {symbol: index for index, symbol in enumerate(dict.fromkeys([*self.imports, *in_table]))}
        self.table = Chunk(bytes(8 * len(self.slots)), writable=True)
        self.stubs = Chunk(bytes(STUB_BYTES * len(self.imports)), STUB_BYTES)
        exports = [symbol for symbol in inputs.symbols.values() if symbol.chunk]
        addresses = len(self.slots) + sum(row.kind == machine.absolute for row in inputs.relocations)
        self.dynamic = DynamicTables([*self.imports, *exports], machine.versions, addresses)

    def image(self, entry: str | None) -> bytes:
        chunks = [*self.dynamic.chunks, self.stubs, self.table, *self.inputs.chunks]
        code, variables = [c for c in chunks if not c.writable], [c for c in chunks if c.writable]
        section_table = _HEADER.size + _MOST_SEGMENTS * _SEGMENT.size
        code_end = _place(code, section_table + (len(SECTION_NAMES) + 1) * _SECTION.size)
        variables_end = _place(variables, round_up(code_end, _PAGE_BYTES))
        # Large data comes last, where it cannot put anything out of an instruction's reach.
        data_end = _place(self.data, round_up(variables_end, _PAGE_BYTES))
        self.dynamic.fill(self._dynamic_relocations())

        image = bytearray(variables_end)
        for chunk in chunks:
            image[chunk.address : chunk.address + len(chunk.data)] = chunk.data
        self._relocate(image)

        read, write, tags = P_FLAGS.PF_R, P_FLAGS.PF_R | P_FLAGS.PF_W, self.dynamic.tags
        segments = [
            _segment("PT_LOAD", read | P_FLAGS.PF_X, 0, code_end),
            _segment("PT_LOAD", write, variables[0].address, variables_end),
            *([_segment("PT_LOAD", read, self.data[0].address, data_end)] if any(c.data for c in self.data) else []),
            _segment("PT_DYNAMIC", write, tags.address, tags.address + len(tags.data)),
            _segment("PT_GNU_STACK", write, 0, 0),  # without this the stack would become executable
        ]
        header = _HEADER.pack(
            *(b"\x7fELF", 2, 1, 1, 0, ENUM_E_TYPE["ET_DYN"], self.machine.number, 1),
            *(self.inputs.symbols[entry].address if entry else 0, _HEADER.size, section_table, 0, _HEADER.size),
            *(_SEGMENT.size, len(segments), _SECTION.size, len(SECTION_NAMES) + 1, _section_number(".dynstr")),
        )
        headers = (header + b"".join(segments)).ljust(section_table, b"\0") + self._section_headers(code_end)
        image[: len(headers)] = headers

        parts, end = [bytes(image)], variables_end
        for chunk in self.data:
            parts += [bytes(chunk.address - end), chunk.data]
            end = chunk.address + len(chunk.data)
        return b"".join(parts)

    def _slot(self, symbol: Symbol) -> int:
        return self.table.address + 8 * self.slots[symbol]

    def _stub(self, symbol: Symbol) -> int:
        return self.stubs.address + STUB_BYTES * self.slots[symbol]

    def _dynamic_relocations(self) -> Iterator[tuple[int, int, int, int]]:
        machine = self.machine
        places = [(self._slot(symbol), symbol, 0) for symbol in self.slots]
        for row in self.inputs.relocations:
            if row.kind == machine.absolute:
                places.append((row.chunk.address + row.offset, row.symbol, row.addend))
        for place, symbol, addend in places:
            if symbol.chunk:
                yield place, machine.relative, 0, symbol.address + addend
            else:
                yield place, machine.absolute, self.dynamic.index[symbol], addend

    def _relocate(self, image: bytearray) -> None:
        machine = self.machine
        for symbol in self.imports:
            machine.write_stub(image, self._stub(symbol), self._slot(symbol))
        for row in self.inputs.relocations:
            place = row.chunk.address + row.offset
            if row.kind in machine.through_table:
                machine.through_table[row.kind](image, place, self._slot(row.symbol) + row.addend)
            elif row.kind in machine.direct:
                target = row.symbol.address if row.symbol.chunk else self._stub(row.symbol)
                machine.direct[row.kind](image, place, target + row.addend)
            elif row.kind != machine.absolute or not row.chunk.writable:
                raise Error(f"Cannot link a relocation of type {row.kind} against '{row.symbol.name}'.")

    def _section_headers(self, code_end: int) -> bytes:
        """The loader ignores these, but tools that inspect a library need them."""
        tables, strings, symbols = self.dynamic, _section_number(".dynstr"), _section_number(".dynsym")
        code = Chunk(bytes(code_end - self.stubs.address), address=self.stubs.address)
        rows = [
            (code, "SHT_PROGBITS", SH_FLAGS.SHF_EXECINSTR, 0, 0, 0),
            (tables.symbols, "SHT_DYNSYM", 0, strings, 1, SYMBOL.size),
            (tables.strings, "SHT_STRTAB", 0, 0, 0, 0),
            (tables.hashes, "SHT_HASH", 0, symbols, 0, 4),
            (tables.relocations, "SHT_RELA", 0, symbols, 0, RELOCATION.size),
            (tables.tags, "SHT_DYNAMIC", SH_FLAGS.SHF_WRITE, strings, 0, TAG.size),
        ]
        return bytes(_SECTION.size) + b"".join(
            _SECTION.pack(
                *(tables.string_offset[name], ENUM_SH_TYPE_BASE[kind], SH_FLAGS.SHF_ALLOC | flags),
                *(chunk.address, chunk.address, len(chunk.data), linked, info, chunk.alignment, entry_bytes),
            )
            for name, (chunk, kind, flags, linked, info, entry_bytes) in zip(SECTION_NAMES, rows, strict=True)
        )


def _place(chunks: Sequence[Chunk], address: int) -> int:
    """Give the chunks consecutive addresses from `address`, and return where they end."""
    for chunk in chunks:
        chunk.address = round_up(address, chunk.alignment)
        address = chunk.address + len(chunk.data)
    return address


def _section_number(name: str) -> int:
    return SECTION_NAMES.index(name) + 1


def _segment(kind: str, flags: int, start: int, end: int) -> bytes:
    alignment = _PAGE_BYTES if kind == "PT_LOAD" else 8
    return _SEGMENT.pack(ENUM_P_TYPE_BASE[kind], flags, start, start, start, end - start, end - start, alignment)
