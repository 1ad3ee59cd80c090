"""A struct as a flat list of rows, for printing it, comparing it and reading a part of it."""

import enum
import itertools
import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from cannops._base.dtypes import FLOATS, DType
from cannops.tiling.fields import Field

if TYPE_CHECKING:
    from cannops.tiling.structs import Struct

Gaps: TypeAlias = Sequence[range]  # A dump lacks these bytes of a struct.

LINE_WIDTH = 110
LONG_RUN = 12  # This many equal neighbours are printed once, with their number.
MAX_DIGITS = 17  # These tell any two float64 values apart.


class Row:
    """A scalar, or the last axis of an array of scalars. `offset` counts from the outermost struct."""

    def __init__(self, path: str, offset: int, field: Field) -> None:
        self.path, self.offset, self.field = path, offset, field
        self.length = field.shape[-1] if field.shape else 1
        self.end = offset + self.length * field.dtype.itemsize

    def values(self, data: bytes, gaps: Gaps = ()) -> list[Any]:
        """Returns the items of the row in the struct `data`, with None for each that touches a gap."""
        size = self.field.dtype.itemsize
        starts = range(self.offset, self.end, size)
        items = zip(self.field.items(data, self.offset, self.length), starts, strict=True)
        return [None if touches(gaps, start, start + size) else item for item, start in items]


def touches(gaps: Gaps, start: int, end: int) -> bool:
    return any(gap.start < end and start < gap.stop for gap in gaps)


def rows_of(struct: "type[Struct]", prefix: str = "", base: int = 0) -> Iterator[Row]:
    """Yields the rows of `struct` in the order of its bytes, with paths such as "axes[1].length"."""
    for field in struct._fields.values():
        nested = isinstance(field.kind, type)
        axes = field.shape if nested else field.shape[:-1]
        stride = field.dtype.itemsize * (field.shape[-1] if field.shape and not nested else 1)
        for position, index in enumerate(itertools.product(*map(range, axes))):
            path = prefix + field.name + "".join(f"[{each}]" for each in index)
            offset = base + field.offset + position * stride
            if isinstance(field.kind, type):
                yield from rows_of(field.kind, f"{path}.", offset)
            else:
                yield Row(path, offset, field)


def differences(
    struct: "type[Struct]", ours: bytes, theirs: bytes, gaps: Gaps = ()
) -> dict[str, tuple[Any, Any]]:
    """Returns each scalar outside the gaps that differs, by its path."""
    found = {}
    for row in rows_of(struct):
        for index, pair in enumerate(zip(row.values(ours, gaps), row.values(theirs, gaps), strict=True)):
            if repr(pair[0]) != repr(pair[1]):  # So NaN equals NaN, and the two zeros differ.
                found[f"{row.path}[{index}]" if row.field.shape else row.path] = pair
    return found


def missing_paths(struct: "type[Struct]", gaps: Gaps) -> list[str]:
    """Returns the rows that touch a gap. A part of an array is written as "dims[3:8]"."""
    paths = []
    for row in rows_of(struct) if gaps else ():
        start = 0
        values = row.values(struct._defaults, gaps)
        for is_missing, run in itertools.groupby(value is None for value in values):
            end = start + sum(1 for _ in run)
            if is_missing:
                paths.append(row.path if end - start == row.length else f"{row.path}[{start}:{end}]")
            start = end
    return paths


def padding_of(struct: "type[Struct]") -> Iterator[range]:
    """Yields the stretches of bytes that belong to no field."""
    end = 0
    for row in rows_of(struct):
        if row.offset > end:
            yield range(end, row.offset)
        end = row.end
    if struct._layout.itemsize > end:
        yield range(end, struct._layout.itemsize)


def table_of(struct: "type[Struct]", data: bytes, gaps: Gaps = ()) -> list[str]:
    """Returns lines that show the rows, with the values in one column. An item that touches a gap is shown as ?."""
    every_row = ((row, row.values(data, gaps)) for row in rows_of(struct))
    shown = [(row, values) for row, values in every_row if any(value is not None for value in values)]
    width = max((len(row.path) for row, _ in shown), default=0) + 2
    text_width = max(LINE_WIDTH - width, LINE_WIDTH // 2)
    lines = []
    for row, values in shown:
        wrapped = textwrap.wrap(values_text(values, row.field.dtype), text_width)
        for label, text in itertools.zip_longest([row.path], wrapped, fillvalue=""):
            lines.append(f"{label:{width}}{text}")
    return lines


def values_text(values: Sequence[Any], dtype: DType) -> str:
    """Returns the items of a row, with a long run of one value shortened to "0 (x64)"."""
    words = []
    for word, run in itertools.groupby(_item_text(value, dtype) for value in values):
        length = sum(1 for _ in run)
        words += [f"{word} (x{length})"] if length >= LONG_RUN else [word] * length
    return " ".join(words)


def _item_text(value: Any, dtype: DType) -> str:
    if value is None:
        return "?"
    if isinstance(value, enum.IntEnum):
        return f"{value.value} ({value.name})"
    if dtype in FLOATS and np.isfinite(value):
        # The fewest digits that give this value again: 0.1 and not 0.10000000149011612.
        shorter = (float(f"{value:.{digits}g}") for digits in range(1, MAX_DIGITS + 1))
        with np.errstate(all="ignore"):
            return str(next(each for each in shorter if float(np.array(each).astype(dtype)) == value))
    return str(value)
