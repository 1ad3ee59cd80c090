"""Bytes of which only some are known."""

import dataclasses
import re
from collections.abc import Iterable

WORD = 8  # the bytes in a slot of a launch's arguments


def describe_ranges(ranges: Iterable[range]) -> str:
    """Such as "0-159, 208-215", with both ends included, and shortened if there are many."""
    parts = [f"{each[0]}-{each[-1]}" if len(each) > 1 else str(each[0]) for each in ranges]
    return ", ".join(parts if len(parts) <= 8 else [*parts[:8], "..."])


@dataclasses.dataclass(frozen=True)
class Fragment:
    """`mask` is 0xff for each byte of `data` that is known. Elsewhere both are zero."""

    data: bytes = b""
    mask: bytes = b""

    @classmethod
    def at(cls, start: int, data: bytes) -> "Fragment":
        """`data` from byte `start` on, with nothing known before it."""
        return cls(bytes(start) + data, bytes(start) + b"\xff" * len(data)) if data else cls()

    def __len__(self) -> int:
        return len(self.data)

    def window(self, start: int, size: int) -> "Fragment":
        """Exactly `size` bytes from `start`. What lies past the end is unknown."""
        return Fragment(*(each[start : start + size].ljust(size, b"\0") for each in (self.data, self.mask)))

    def missing(self) -> tuple[range, ...]:
        return tuple(range(*gap.span()) for gap in re.finditer(b"\0+", self.mask))

    def known_prefix(self) -> bytes:
        return self.data[: len(self.mask) - len(self.mask.lstrip(b"\xff"))]

    def word(self, slot: int) -> int | None:
        """The 64-bit word in a slot, if it is known."""
        place = slice(slot * WORD, (slot + 1) * WORD)
        return int.from_bytes(self.data[place], "little") if self.mask[place] == b"\xff" * WORD else None

    def overlaps(self, other: "Fragment") -> bool:
        return bool(_bits(self.mask) & _bits(other.mask))

    def contradicts(self, other: "Fragment") -> bool:
        """Whether some byte is known to both, and differs."""
        return bool((_bits(self.data) ^ _bits(other.data)) & _bits(self.mask) & _bits(other.mask))

    def filled_from(self, other: "Fragment") -> "Fragment":
        """These bytes, and those of `other` where these are unknown."""
        size, mask = max(len(self), len(other)), _bits(self.mask)
        data = _bits(self.data) | _bits(other.data) & ~mask
        return Fragment(data.to_bytes(size, "little"), (mask | _bits(other.mask)).to_bytes(size, "little"))


def _bits(data: bytes) -> int:
    return int.from_bytes(data, "little")
