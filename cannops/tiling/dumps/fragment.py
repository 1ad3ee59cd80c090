"""Bytes of which only some are known."""

import dataclasses
import re
from collections.abc import Iterable

from cannops._base.errors import abridged
from cannops._base.memory import ceil_div

WORD = 8  # A slot of a launch's arguments has this many bytes.
_RANGES_SHOWN = 8


def describe_ranges(ranges: Iterable[range]) -> str:
    """Returns a text such as "0-159, 208-215", with both ends included, and shortened if there are many."""
    parts = [f"{each[0]}-{each[-1]}" if len(each) > 1 else str(each[0]) for each in ranges]
    return abridged(parts, _RANGES_SHOWN)


@dataclasses.dataclass(frozen=True, repr=False)
class Fragment:
    """`size` bytes as one little-endian integer, and a mask of the bits that are known. Others are zero."""

    bits: int = 0
    known: int = 0
    size: int = 0

    @classmethod
    def at(cls, start: int, data: bytes) -> "Fragment":
        """Returns `data` from byte `start` on, with nothing known before it."""
        if not data:
            return cls()
        shift = 8 * start
        return cls(int.from_bytes(data, "little") << shift, _ones(len(data)) << shift, start + len(data))

    def __len__(self) -> int:
        return self.size

    @property
    def data(self) -> bytes:
        return self.bits.to_bytes(self.size, "little")

    @property
    def known_count(self) -> int:
        return self.known.bit_count() // 8

    @property
    def start(self) -> int:
        """The first byte that is known, or 0 if none is."""
        return (self.known & -self.known).bit_length() // 8

    def window(self, start: int, size: int | None = None) -> "Fragment":
        """Returns exactly `size` bytes from `start`, or else all the rest. What lies past the end is unknown."""
        size = max(self.size - start, 0) if size is None else size
        return Fragment(self.bits >> 8 * start & _ones(size), self.known >> 8 * start & _ones(size), size)

    def _runs(self, pattern: bytes) -> tuple[range, ...]:
        mask = self.known.to_bytes(self.size, "little")
        return tuple(range(*run.span()) for run in re.finditer(pattern, mask))

    def missing(self) -> tuple[range, ...]:
        return self._runs(b"\0+")

    def known_prefix(self) -> bytes:
        gaps = self.missing()
        return self.data[: gaps[0].start] if gaps else self.data

    def words(self) -> dict[int, int]:
        """Returns the 64-bit words that are known, by their slots."""
        data = self.data
        known = self._runs(b"\xff+")
        slots = (slot for run in known for slot in range(ceil_div(run.start, WORD), run.stop // WORD))
        return {slot: int.from_bytes(data[slot * WORD : (slot + 1) * WORD], "little") for slot in slots}

    def overlaps(self, other: "Fragment") -> bool:
        return bool(self.known & other.known)

    def contradicts(self, other: "Fragment") -> bool:
        """Returns whether some byte is known to both, and differs."""
        return self.bits & other.known != other.bits & self.known

    def filled_from(self, other: "Fragment") -> "Fragment":
        """Returns these bytes, and those of `other` where these are unknown."""
        bits = self.bits | (other.bits ^ (other.bits & self.known))
        return Fragment(bits, self.known | other.known, max(self.size, other.size))


def _ones(size: int) -> int:
    return (1 << 8 * size) - 1
