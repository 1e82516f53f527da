"""The functions of a library, by their place in its file."""

import mmap
import struct
from array import array
from bisect import bisect_right
from pathlib import Path
from typing import NamedTuple

SECTION = struct.Struct("<IIQQQQIIQQ")
SYMTAB, DYNSYM = 2, 11


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


class Symbols:
    """Of a 64-bit ELF file. Torch's library has half a million, so they are kept in arrays and their names on disk."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._file = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        (first,), (count, names) = struct.unpack_from("<Q", self._file, 40), struct.unpack_from("<HH", self._file, 60)
        self._sections = [
            Section(*SECTION.unpack_from(self._file, first + at * SECTION.size)[:7]) for at in range(count)
        ]
        self._section_names = self._sections[names].offset
        table = max((each for each in self._sections if each.kind in (SYMTAB, DYNSYM)), key=lambda each: each.size)
        self._names = self._sections[table.link].offset
        self._words = array("Q", self._file[table.offset : table.offset + table.size])
        starts, sizes = self._words[1::3], self._words[2::3]
        self._order = array("I", sorted((at for at, size in enumerate(sizes) if size), key=starts.__getitem__))

    def at(self, offset: int) -> str:
        """The function's mangled name, or else that of the section."""
        section = next(
            (each for each in self._sections if each.address and 0 <= offset - each.offset < each.size), None
        )
        if not section:
            return ""
        address = section.address + offset - section.offset
        if position := bisect_right(self._order, address, key=lambda at: self._words[3 * at + 1]):
            at = 3 * self._order[position - 1]
            name, start, size = self._words[at : at + 3]
            if address < start + size:
                return self._text(self._names + (name & 0xFFFFFFFF))
        return self._text(self._section_names + section.name)

    def _text(self, offset: int) -> str:
        return self._file[offset : self._file.find(b"\0", offset)].decode()
