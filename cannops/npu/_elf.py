"""The sections and symbols of an ELF file, none of whose offsets, sizes and counts is taken on trust."""

import io
from collections.abc import Iterator
from typing import Any, NamedTuple

ELF_SIGNATURE = b"\x7fELF"

MAX_SYMBOLS = 1 << 17  # Local symbols do not count. A kernel has at most four others.
MAX_NAME_BYTES = 4096  # This is the runtime's own limit.
MAX_ALL_NAMES_BYTES = 1 << 26  # Names may overlap, so a small file could unfold into gigabytes of them.


class Symbol(NamedTuple):
    name: str
    is_exported_function: bool
    section: str | None
    value: int


class Elf:
    """A parsed file. Everything here raises a ValueError that says what is damaged."""

    def __init__(self, data: bytes) -> None:
        from elftools.common.exceptions import ELFError
        from elftools.elf.elffile import ELFFile

        if not data.startswith(ELF_SIGNATURE):
            raise ValueError("it is not an ELF file")
        try:
            file = ELFFile(io.BytesIO(data))
        except (ELFError, OverflowError):
            raise ValueError("its ELF header is cut short or damaged") from None
        if file.elfclass != 64 or not file.little_endian:
            raise ValueError("it is not a 64-bit little-endian ELF file")
        self._data, self._structs = memoryview(data), file.structs
        self.machine: int | str = file["e_machine"]  # pyelftools names the ones that it knows.
        self.flags: int = file["e_flags"]
        self.is_linked: bool = file["e_type"] != "ET_REL"

        # pyelftools' own section objects follow links, unpack and allocate as the file tells them to.
        table_size = file["e_shnum"] * self._structs.Elf_Shdr.sizeof()
        table = self._bytes(file["e_shoff"], table_size, "its section table")
        self._headers = list(_rows(table, self._structs.Elf_Shdr))
        contents = [self._contents(index) for index in range(len(self._headers))]
        if sum(map(len, contents)) > len(data):
            raise ValueError("its sections overlap")
        names = bytes(self._contents(file["e_shstrndx"]))
        self._name_bytes = 0
        self._names = [self._name(names, header["sh_name"]) for header in self._headers]
        self.sections = dict(zip(self._names, contents, strict=True))

    def symbols(self) -> Iterator[Symbol]:
        """Yields the global and weak symbols."""
        index = next((i for i, each in enumerate(self._headers) if each["sh_type"] == "SHT_SYMTAB"), None)
        if index is None:
            raise ValueError("it has no symbol table, so it may have been stripped")
        header, row = self._headers[index], self._structs.Elf_Sym
        table = self._contents(index)[header["sh_info"] * row.sizeof() :]  # The local ones come first.
        if len(table) > MAX_SYMBOLS * row.sizeof():
            raise ValueError(f"it has more than {MAX_SYMBOLS} global symbols")
        names = bytes(self._contents(header["sh_link"]))
        for entry in _rows(table, row):
            info, section = entry["st_info"], entry["st_shndx"]
            is_defined = isinstance(section, int) and section < len(self._names)
            is_exported = info["bind"] == "STB_GLOBAL" and entry["st_other"]["visibility"] != "STV_HIDDEN"
            yield Symbol(
                self._name(names, entry["st_name"]),
                is_defined and is_exported and info["type"] == "STT_FUNC",
                self._names[section] if is_defined else None,
                entry["st_value"],
            )

    def _name(self, strings: bytes, offset: int) -> str:
        """Returns a name from a string table, or "" if it is too long or could not be printed."""
        if offset > len(strings):
            raise ValueError("a name lies outside its string table")
        end = max(strings.find(b"\0", offset, offset + MAX_NAME_BYTES), offset)
        self._name_bytes += end - offset
        if self._name_bytes > MAX_ALL_NAMES_BYTES:
            raise ValueError(f"its names take more than {MAX_ALL_NAMES_BYTES} bytes")
        name = strings[offset:end].decode(errors="surrogateescape")
        return name if name.isprintable() else ""

    def _contents(self, index: int) -> memoryview:
        if index >= len(self._headers):
            raise ValueError(f"it refers to section {index}, and has {len(self._headers)}")
        header = self._headers[index]
        if header["sh_type"] in ("SHT_NULL", "SHT_NOBITS"):
            return self._data[:0]
        return self._bytes(header["sh_offset"], header["sh_size"], f"section {index}")

    def _bytes(self, offset: int, size: int, what: str) -> memoryview:
        if offset + size > len(self._data):
            raise ValueError(f"it is cut short: {what} ends at byte {offset + size} of {len(self._data)}")
        return self._data[offset : offset + size]


def _rows(table: memoryview, row: Any) -> Iterator[Any]:
    """Yields each whole row of a table, parsed by one of pyelftools' structs."""
    stream = io.BytesIO(table)
    return (row.parse_stream(stream) for _ in range(len(table) // row.sizeof()))
