"""Writes small ELF files shaped like the Ascend compiler's. It shares no code with the reader."""

import struct
from typing import NamedTuple

DEVICE, X86_64 = 0x1029, 62
RELOCATABLE, EXECUTABLE, SHARED = 1, 2, 3
AI_CORE_310P, VECTOR_310P, VECTOR_A2, CUBE_A2, ANY_950 = 0x8A0000, 0x8B0000, 0x930000, 0x940000, 0x990000
GLOBAL_FUNCTION, WEAK_FUNCTION, WEAK_OBJECT = 0x12, 0x22, 0x21
AI_CORE, CUBE, VECTOR, MIXED = 1, 2, 3, 4


class Function(NamedTuple):
    symbol: str
    argument_bytes: int | None = None  # told by a companion symbol
    records: bytes = b""
    info: int = GLOBAL_FUNCTION


def record(kind, layout, *values):
    data = struct.pack("<" + layout, *values)
    return struct.pack("<HH", kind, len(data)) + data


def core_record(core):
    return record(1, "I", core)


def string_table(names):
    """The table, and the offset of each name in it."""
    table, offsets = bytearray(1), []
    for name in names:
        offsets.append(len(table))
        table += name.encode() + b"\0"
    return bytes(table), offsets


def elf_file(sections, symbols=(), *, machine=DEVICE, flags=0, kind=EXECUTABLE):
    """`sections` maps names to contents, and a symbol is (name, info, section's name, value)."""
    strings, offsets = string_table(name for name, *_ in symbols)
    index_of = {name: index for index, name in enumerate(sections, 1)}
    rows = [
        struct.pack("<IBxHQQ", offset, info, index_of[section], value, 4)
        for offset, (_, info, section, value) in zip(offsets, symbols, strict=True)
    ]
    sections = sections | {".symtab": bytes(24) + b"".join(rows), ".strtab": strings, ".shstrtab": b""}
    sections[".shstrtab"], offsets = string_table(sections)
    body, headers = bytearray(), [bytes(64)]
    for offset, (name, contents) in zip(offsets, sections.items(), strict=True):
        section_type = {".symtab": 2, ".strtab": 3, ".shstrtab": 3}.get(name, 1)
        link, first_global, row_size = (len(sections) - 1, 1, 24) if name == ".symtab" else (0, 0, 0)
        place = (64 + len(body), len(contents), link, first_global, 8, row_size)
        headers.append(struct.pack("<II16xQQIIQQ", offset, section_type, *place))
        body += contents + bytes(-len(contents) % 8)
    table = (64 + len(body), flags, 64, 0, 0, 64, len(headers), len(headers) - 1)
    header = struct.pack("<4s3B9xHHI16xQI6H", b"\x7fELF", 2, 1, 1, kind, machine, 1, *table)
    return header + body + b"".join(headers)


def device_binary(*functions, flags=VECTOR_A2, kind=EXECUTABLE, sections=None):
    sections, symbols, sizes = {".text": bytes(16)} | (sections or {}), [], b""
    for symbol, argument_bytes, records, info in functions:
        symbols.append((symbol, info, ".text", 0))
        if argument_bytes is not None:
            symbols.append((symbol + "__", WEAK_OBJECT, "__CCE_KernelArgSize", len(sizes)))
            sections["__CCE_KernelArgSize"] = sizes = sizes + struct.pack("<I", argument_bytes)
        if records:
            sections[f".ascend.meta.{symbol}"] = records
    return elf_file(sections, symbols, flags=flags, kind=kind)


def host_file(sections):
    return elf_file({".text": bytes(16)} | sections, machine=X86_64, kind=SHARED)


def host_library(image, magic=None):
    """A library as the compiler links it."""
    registration = {} if magic is None else {".aicoreBinRec": struct.pack("<II16x", magic, 2)}
    return host_file({"__aicore_rel_binary": b"unlinked", ".aicore_binary": image} | registration)


def cmake_library(images):
    """A library as the vendor's CMake functions build it. `images` maps 0 (mixed), 1 (vector) and 2 (cube)."""
    contents = struct.pack("<II", 1, len(images))
    for kind, image in images.items():
        contents += struct.pack("<III", kind, len(image) + 4, len(image)) + image + bytes(4)
    return host_file({".ascend.kernel.ascend910b4.kernels": contents})
