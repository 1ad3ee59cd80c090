"""Where a matrix's elements lie in memory, and how a rectangle of it becomes a few strided pieces."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

from cannops import _ext
from cannops._base.dtypes import Array


class Stride(NamedTuple):
    """An axis cut into boxes of `box` indices. `inner` is the step inside a box, and `outer` that between boxes."""

    box: int
    inner: int
    outer: int

    @classmethod
    def plain(cls, step: int) -> "Stride":
        """Returns the stride of an axis that is not cut into boxes."""
        return cls(1, step, step)

    def offset(self, index: Any) -> Any:
        return index // self.box * self.outer + index % self.box * self.inner

    def scaled(self, unit: int) -> "Stride":
        return Stride(self.box, self.inner * unit, self.outer * unit)


class Placement(NamedTuple):
    """Element (r, c) is at rows.offset(r) + cols.offset(c)."""

    rows: Stride
    cols: Stride

    @classmethod
    def of(cls, matrices: Array) -> "Placement":
        """Returns the placement, in bytes, of the last two axes of an ordinary array."""
        return cls(*map(Stride.plain, matrices.strides[-2:]))

    def scaled(self, unit: int) -> "Placement":
        return Placement(self.rows.scaled(unit), self.cols.scaled(unit))


# A piece has the offset of its first element in each placement, and for each axis its length and its stride in each.
Piece: TypeAlias = tuple[tuple[int, ...], tuple[tuple[int, ...], ...]]


def _aligned_spans(start: int, stop: int, boxes: list[int]) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """Cuts a range into its whole largest boxes and, likewise, what is left on either side.

    Each of `boxes` divides the one before, and the last is 1. A span is its start and (length, step) axes.
    """
    if start >= stop:
        return
    box = boxes[0]
    low, high = min(-(-start // box) * box, stop), stop // box * box
    yield from _aligned_spans(start, low, boxes[1:])
    if low < high:
        yield low, [((high - low) // box, box), *((big // small, small) for big, small in pairwise(boxes))]
    yield from _aligned_spans(max(low, high), stop, boxes[1:])


def _axis_pieces(strides: list[Stride], indices: range) -> list[Piece]:
    """Returns the pieces of one axis, given its stride in each placement."""
    boxes = {stride.box for stride in strides if stride.outer != stride.box * stride.inner} | {1}
    return [
        (
            tuple(stride.offset(start) for stride in strides),
            tuple((length, *(stride.offset(step) for stride in strides)) for length, step in axes),
        )
        for start, axes in _aligned_spans(indices.start, indices.stop, sorted(boxes, reverse=True))
    ]


@lru_cache(maxsize=1024)
def pieces(placements: tuple[Placement, ...], rows: range, cols: range) -> tuple[Piece, ...]:
    """Returns pieces that are strided in every placement and together hold each element of the rectangle once."""
    return tuple(
        (tuple(map(sum, zip(row_offsets, col_offsets, strict=True))), row_axes + col_axes)
        for row_offsets, row_axes in _axis_pieces([each.rows for each in placements], rows)
        for col_offsets, col_axes in _axis_pieces([each.cols for each in placements], cols)
    )


def copy_region(
    target: Array, to: Placement, source: Array, origin: Placement, batch_rank: int, rows: range, cols: range
) -> None:
    """Copies a rectangle of each matrix in a batch. Placements are in bytes, and the arrays do not overlap."""
    region = pieces((to, origin), rows, cols)
    _ext.kernels.tile_copy(target, source, batch_rank, region)
