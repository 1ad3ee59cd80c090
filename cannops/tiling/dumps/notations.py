"""The ways to write bytes as numbers, and how to tell them apart by their looks."""

import dataclasses
import re
import reprlib
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cannops._base.dtypes import DType
from cannops._base.errors import TilingError
from cannops._base.memory import round_up

LITERAL = 0  # As a base, this means decimal, or hex after 0x, as in C and Python.
_ORDINARY_FLOATS = (1e-12, 1e12)  # A magnitude outside these suggests that the bytes are in the wrong order.
_CLEAR_RATIO = 1.5  # A reading loses if its fields have over this many times the significant bits of another.
_DIGITS = {
    8: ("octal", r"[0-7]{1,22}"),
    10: ("decimal", r"[-+]?(0|[1-9][0-9]{0,19})"),  # With a leading zero it is another notation.
    16: ("hex", r"(0x)?[0-9a-f]{1,16}"),
    LITERAL: ("decimal or hex", r"[-+]?(0|[1-9][0-9]{0,19}|0x[0-9a-f]{1,16})"),
}


class Notation(NamedTuple):
    """Little-endian words of `width` bytes. With no width, hex digits in the order of memory."""

    base: int
    width: int

    @property
    def form(self) -> str:
        """The name by which a user asks for it."""
        if not self.width:
            return "hex"
        name = {16: "log", 8: "octal"}.get(self.base, "words")
        return name if self.width == 8 else f"{name}{8 * self.width}"

    def decode(self, tokens: Sequence[str]) -> bytes:
        if not self.width:
            return _from_hex(tokens)
        (name, pattern), bits = _DIGITS[self.base], 8 * self.width
        data = bytearray()
        for token in tokens:
            value = int(token, self.base) if re.fullmatch(pattern, token) else None
            if value is None or not -(1 << (bits - 1)) <= value < 1 << bits:
                raise TilingError(f"{reprlib.repr(token)} is not a {bits}-bit {name} word")
            data += (value % (1 << bits)).to_bytes(self.width, "little")
        return bytes(data)


def _from_hex(tokens: Sequence[str]) -> bytes:
    for token in tokens:
        # With 0x, a few digits are a number and not bytes in memory order; only a lone byte is both.
        if not re.fullmatch(r"[0-9a-f]+|0x[0-9a-f]{2}|0x[0-9a-f]{17,}", token):
            raise TilingError(f"{reprlib.repr(token)} is not hex")
    digits = "".join(token.removeprefix("0x") for token in tokens)
    if len(digits) % 2:
        raise TilingError(f"it has an odd number of hex digits, {len(digits)}")
    return bytes.fromhex(digits)


WIDTHS = (8, 4, 2, 1)
MEMORY_ORDER = Notation(16, 0)
NOTATIONS = {
    notation.form: notation
    for notation in (MEMORY_ORDER, *(Notation(base, width) for base in (10, 16) for width in WIDTHS))
}

# od and hexdump pad hex and octal with zeros, so the number of digits gives the notation.
_BY_DIGITS = {2 * width: Notation(16, width) for width in WIDTHS} | {
    digits: Notation(8, width) for digits, width in zip((22, 11, 6, 3), WIDTHS, strict=True)
}
# od pads decimals with spaces, to the longest signed or unsigned number and one more.
_BY_COLUMN = {4: 1, 5: 1, 6: 2, 7: 2, 11: 4, 12: 4, 21: 8}
_HEXDUMP_COLUMN = 8  # hexdump's options -x, -o and -d print columns of this width.


def read_columns(lines: Sequence[str]) -> tuple[list[Notation], list[list[str]]]:
    """Returns the notations that fit lines laid out as od or hexdump does it, and their tokens less a cut one."""
    cells = [re.findall(r" *[^ ]+", line.rstrip()) for line in lines]
    flat = [cell for row in cells for cell in row]
    if not flat:
        return [], []
    # The first cell may have lost its spaces, and the last its digits.
    column = statistics.mode(map(len, flat[1:-1] or flat[:1]))
    digits = len(flat[0].strip())
    notations = []
    if all(len(cell.strip()) == digits for cell in flat[:-1]) and column in (digits + 1, _HEXDUMP_COLUMN):
        notations = [_BY_DIGITS[digits]] if digits in _BY_DIGITS else []
        is_cut = len(flat[-1].strip()) < digits
    rows = [[cell.strip() for cell in row] for row in cells]
    if (digits, column) == (5, _HEXDUMP_COLUMN) and all(len(cell.strip()) == digits for cell in flat[:-1]):
        notations, rows = [Notation(10, 2)], [[token.lstrip("0") or "0" for token in row] for row in rows]
    is_decimal = all(re.fullmatch(_DIGITS[10][1], cell.strip()) for cell in flat[:-1] or flat)
    could_be_hex = any(notation.base == 16 for notation in notations)
    is_aligned = all(len(cell) == column for cell in flat[1:-1])
    if column in _BY_COLUMN and is_decimal and is_aligned and not could_be_hex:
        notations.append(Notation(10, _BY_COLUMN[column]))
        is_cut = len(flat[-1]) < column
    if notations and is_cut:
        next(filter(None, reversed(rows))).pop()
    return notations, rows


@dataclasses.dataclass(frozen=True)
class Target:
    """The struct that is looked for in a text, and the byte at which the user says it starts."""

    layout: DType
    alignment: int
    offset: int | None

    def prefers(self, one: bytes, other: bytes) -> bool:
        """Returns whether the fields look far likelier in `one`. The wrong byte order makes small numbers huge."""
        return sum(self._bits_of_fields(one)) * _CLEAR_RATIO < sum(self._bits_of_fields(other))

    def _bits_of_fields(self, data: bytes) -> list[int]:
        """Returns the significant bits of each scalar, and last a large number if the padding is not zero."""
        start, size = self.offset or 0, self.layout.itemsize
        padded = data[start : start + round_up(size, 8)].ljust(size, b"\0")
        leaves = list(scalar_arrays(np.frombuffer(padded, self.layout, 1)))
        in_fields = sum(np.count_nonzero(bytearray(leaf.tobytes())) for leaf in leaves)
        is_padding_set = self.offset is None and np.count_nonzero(bytearray(padded)) > in_fields
        return [*(bits for leaf in leaves for bits in _significant_bits(leaf)), 64 * int(is_padding_set)]


def scalar_arrays(records: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Yields the fields of a structured array, and of the structs inside it, that are no structs themselves."""
    if records.dtype.names is None:
        yield records
    for name in records.dtype.names or ():
        yield from scalar_arrays(records[name])


def _significant_bits(values: NDArray[Any]) -> list[int]:
    numbers = values.ravel().tolist()
    if values.dtype.kind in "iub":
        return [int(number).bit_length() for number in numbers]
    low, high = _ORDINARY_FLOATS
    return [0 if not number or low < abs(number) < high else 8 * values.itemsize for number in numbers]
