"""Reads what a kernel's `DumpTensor` calls print: a header, and then the values in nested brackets."""

import collections
import dataclasses
import math
import re
import reprlib

import numpy as np
from numpy.typing import NDArray

from cannops._base.checks import MAX_RANK
from cannops._base.dtypes import C_TYPE_NAMES, SCALARS, DType, dtype_named
from cannops._base.errors import TilingError
from cannops.tiling.dumps.text import Source, open_text

PRINT_ERROR = 5e-7  # Floats are printed with six decimals.
MAX_TENSORS = 100_000
MAX_TEXT = 1 << 27  # All the lists together may have this many characters.

_HEADER = re.compile(
    r"(?:\[(?P<block>AI[CV] Block \d{1,9})\] )?DumpTensor: desc=(?P<desc>\d{1,10}), addr=\w{1,20}, "
    r"data_type=(?P<dtype>\w{1,30}), position=\w{1,20}(?:, dump_size=(?P<size>\d{1,10}))?",
    re.ASCII,
)
_SHAPE_WARNING = re.compile(r"shape is \[[\d, ]*\], dumpSize is")
# In a plog each piece of a list has this before it. Only the line breaks inside a piece have not.
_LOGGED_PIECE = re.compile(r"DumpTensor(?:: | \(Part\d+\):)")
_PLOG_LINE = re.compile(r"\[[A-Z]+\] [A-Z]+\(")
_NOT_DUMPED = "-"  # This fills a shape that is larger than the dump.

# NumPy lacks the 8-bit floats, and float32 holds every value of theirs.
_FLOAT8 = ("hifloat8", "float8_e5m2", "float8_e4m3fn", "float8_e8m0")


@dataclasses.dataclass(frozen=True)
class DumpedTensor:
    """One print. `size` is the count that its header gives, and `line` is where that header is."""

    name: str
    desc: int
    block: str | None
    dtype_name: str
    size: int | None
    line: int
    pieces: list[str] = dataclasses.field(default_factory=list, repr=False)

    @property
    def dtype(self) -> DType | None:
        name = "float32" if self.dtype_name in _FLOAT8 else C_TYPE_NAMES.get(self.dtype_name, self.dtype_name)
        return dtype_named(name) if name in SCALARS.names else None

    def array(self) -> NDArray[np.generic]:
        """Returns the values in their printed shape, or flat if the dump did not fill that shape."""
        values, is_whole = self.values()
        if not is_whole:
            raise self._error(f"is cut short after {values.size} values")
        shape = _shape_of("".join(self.pieces))
        if not 0 < len(shape) <= MAX_RANK:
            raise self._error(f"has brackets that nest {len(shape)} deep")
        # Only a print with a shape, which has no spaces in it, may leave out some of the dump.
        if self.size not in (None, values.size) and ", " in self.pieces[0]:
            raise self._error(f"has {values.size} values, but its header says {self.size}")
        return values.reshape(shape) if math.prod(shape) == values.size else values

    def values(self) -> tuple[NDArray[np.generic], bool]:
        """Returns the values as far as they are certain, flat, and whether the list came to its end."""
        dtype, text = self.dtype, "".join(self.pieces)
        if dtype is None:
            raise self._error(f"has the unknown data_type {self.dtype_name}")
        text, ellipsis, _ = text.partition("...")
        is_whole = not ellipsis and 0 < text.count("[") == text.count("]")
        tokens = re.split(r"[,\]]", text.replace("[", ""))[:-1]  # The last has nothing after it to end it.
        tokens = [token for token in map(str.strip, tokens) if token not in ("", _NOT_DUMPED)]
        try:
            return _converted(tokens, dtype), is_whole
        except ValueError as error:
            raise self._error(f"is not a list of {self.dtype_name}: {reprlib.repr(str(error))}") from None

    def _error(self, problem: str) -> TilingError:
        return TilingError(f"the tensor {self.name} on line {self.line} {problem}")


def _converted(tokens: list[str], dtype: DType) -> NDArray[np.generic]:
    if dtype.kind not in "iub":
        with np.errstate(over="ignore"):
            return np.array([float(token) for token in tokens]).astype(dtype)
    numbers = [int(token) for token in tokens]
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for number in numbers:
        if not low <= number <= high:
            raise ValueError(f"{number} is out of range")
    return np.array(numbers, dtype)


def _shape_of(text: str) -> list[int]:
    """Returns the extents of nested lists, from the number of values before the first end of each depth."""
    text = "".join(text.split())
    rank = len(text) - len(text.lstrip("["))
    depths = range(1, min(rank, MAX_RANK + 1) + 1)
    counts = [1, *(text.partition("]" * depth)[0].count(",") + 1 for depth in depths)]
    return [counts[depth] // counts[depth - 1] for depth in reversed(depths)]


class TensorScanner:
    """Collects the tensors from lines that may hold anything else as well."""

    def __init__(self) -> None:
        self.tensors: list[DumpedTensor] = []
        self._names: collections.Counter[str] = collections.Counter()
        self._pieces: list[str] | None = None  # These belong to the list that is still open.
        self._depth = self._characters = 0

    def feed(self, number: int, line: str) -> None:
        if "DumpTensor: desc=" in line:
            self._pieces = None
            if header := _HEADER.search(line):
                self._begin(number, header)
                if "[" in (rest := line[header.end() :]):  # A paste may have lost the line break.
                    self._extend(rest[rest.index("[") :])
        elif self._pieces is not None:
            if logged := _LOGGED_PIECE.search(line):
                if self._pieces:  # A piece may end within a number.
                    self._pieces[-1] = self._pieces[-1].removesuffix("\n")
                self._extend(line[logged.end() :])
            elif line.strip() and not _SHAPE_WARNING.search(line) and not _PLOG_LINE.search(line):
                self._extend(line)

    def _begin(self, number: int, header: re.Match[str]) -> None:
        if len(self.tensors) == MAX_TENSORS:
            raise TilingError(f"it has more than {MAX_TENSORS:,} tensors; give a part of it")
        block = header["block"] and header["block"].replace(" Block", "")
        name = f"desc{header['desc']}" + (f".{block.replace(' ', '').lower()}" if block else "")
        self._names[name] += 1
        if self._names[name] > 1:
            name += f"#{self._names[name]}"
        size = int(header["size"]) if header["size"] else None
        self.tensors.append(DumpedTensor(name, int(header["desc"]), block, header["dtype"], size, number))
        self._pieces, self._depth = self.tensors[-1].pieces, 0

    def _extend(self, text: str) -> None:
        assert self._pieces is not None
        # Whatever else is printed into a list ends it, for the values after that may be another's.
        values = text[: _length_of_values(text)]
        if not self._pieces and not values.lstrip().startswith("["):
            self._pieces = None
            return
        self._characters += len(values)
        if self._characters > MAX_TEXT:
            raise TilingError(f"its tensors take more than {MAX_TEXT >> 20} MiB of text; give a part of it")
        self._depth += values.count("[") - values.count("]")
        self._pieces.append(values)
        if self._depth <= 0 or values != text:
            self._pieces = None


def _length_of_values(text: str) -> int:
    stranger = re.search(r"[^-+0-9\s.,\[\]enaif]", text, re.ASCII)
    return stranger.start() if stranger else len(text)


def read_tensors(source: Source) -> list[DumpedTensor]:
    """Returns every tensor that is printed in a text, in order."""
    scanner = TensorScanner()
    with open_text(source) as text:
        if not text.is_binary():
            for number, line in enumerate(text.lines(), 1):
                scanner.feed(number, line)
    return scanner.tensors
