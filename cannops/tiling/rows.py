"""A struct as a flat list of rows, for printing it, comparing it and reading a part of it."""

import enum
import itertools
import textwrap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cannops._base.dtypes import FLOATS, DType
from cannops.tiling.fields import Field

if TYPE_CHECKING:
    from cannops.tiling.structs import Struct

LINE_WIDTH = 110
LONG_RUN = 12  # equal neighbours that are printed once, with their number
MAX_DIGITS = 17  # that tell any two float64 values apart


class Row:
    """A scalar, or the last axis of an array of scalars. `offset` counts from the outermost struct."""

    def __init__(self, path: str, offset: int, field: Field) -> None:
        self.path, self.offset, self.field = path, offset, field
        self.length = field.shape[-1] if field.shape else 1
        self.end = offset + self.length * field.dtype.itemsize

    def values(self, data: bytes) -> Sequence[Any]:
        """The items that lie wholly within `data`, which may be cut short."""
        count = min(self.length, (len(data) - self.offset) // self.field.dtype.itemsize)
        return self.field.items(data, self.offset, count) if count > 0 else ()


def rows_of(struct: "type[Struct]", prefix: str = "", base: int = 0) -> Iterator[Row]:
    """The rows of `struct` in the order of its bytes, with paths such as "axes[1].length"."""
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


def scalars_of(struct: "type[Struct]", data: bytes) -> Iterator[tuple[str, Any]]:
    """The path and value of each scalar within `data`."""
    for row in rows_of(struct):
        for index, value in enumerate(row.values(data)):
            yield f"{row.path}[{index}]" if row.field.shape else row.path, value


def differences(struct: "type[Struct]", ours: bytes, theirs: bytes) -> dict[str, tuple[Any, Any]]:
    """Each scalar that both blobs hold and that differs."""
    pairs = zip(scalars_of(struct, ours), scalars_of(struct, theirs), strict=False)
    # Comparing reprs makes NaN equal to NaN and tells the two zeros apart.
    return {path: (here, there) for (path, here), (_, there) in pairs if repr(here) != repr(there)}


def missing_paths(struct: "type[Struct]", size: int) -> list[str]:
    """What the first `size` bytes of `struct` lack. The rest of an array is written as "dims[3:]"."""
    paths = []
    for row in rows_of(struct):
        if row.end > size and row.length:
            present = max(0, size - row.offset) // row.field.dtype.itemsize
            paths.append(f"{row.path}[{present}:]" if present else row.path)
    return paths


def padding_of(struct: "type[Struct]") -> Iterator[range]:
    """The stretches of bytes that belong to no field."""
    end = 0
    for row in rows_of(struct):
        if row.offset > end:
            yield range(end, row.offset)
        end = row.end
    if struct._layout.itemsize > end:
        yield range(end, struct._layout.itemsize)


def table_of(struct: "type[Struct]", data: bytes) -> list[str]:
    """Lines that show each row within `data`, with the values in one column."""
    shown = [(row, values) for row in rows_of(struct) if (values := row.values(data))]
    width = max((len(row.path) for row, _ in shown), default=0) + 2
    lines = []
    for row, values in shown:
        wrapped = textwrap.wrap(
            values_text(values, row.field.dtype), max(LINE_WIDTH - width, LINE_WIDTH // 2)
        )
        lines += [
            f"{label:{width}}{text}"
            for label, text in itertools.zip_longest([row.path], wrapped, fillvalue="")
        ]
    return lines


def values_text(values: Sequence[Any], dtype: DType) -> str:
    """The items of a row, with a long run of one value shortened to "0 (x64)"."""
    words = []
    for word, run in itertools.groupby(_item_text(value, dtype) for value in values):
        length = sum(1 for _ in run)
        words += [f"{word} (x{length})"] if length >= LONG_RUN else [word] * length
    return " ".join(words)


def _item_text(value: Any, dtype: DType) -> str:
    if isinstance(value, enum.IntEnum):
        return f"{value.value} ({value.name})"
    if dtype in FLOATS and np.isfinite(value):
        # The fewest digits that give this value again: 0.1 and not 0.10000000149011612.
        shorter = (float(f"{value:.{digits}g}") for digits in range(1, MAX_DIGITS + 1))
        with np.errstate(all="ignore"):
            return str(next(each for each in shorter if float(np.array(each).astype(dtype)) == value))
    return str(value)
