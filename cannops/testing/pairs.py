"""An output file beside its golden one: whether they can be compared, and their elements side by side."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence

from cannops._base.dtypes import Array
from cannops.testing import streams
from cannops.testing.datafiles import DataFile, TileRegion
from cannops.testing.rules import Rule
from cannops.testing.verdict import CHUNK, Comparison, Observer, dtype_conflict


@dataclasses.dataclass(frozen=True)
class FilePair:
    """The golden array has `shape`. The output is all of it, or the part from element `start` on."""

    output: DataFile
    golden: DataFile
    shape: tuple[int, ...]
    tile: TileRegion | None = None
    start: int = 0

    def __post_init__(self) -> None:
        if not self.size:
            raise ValueError(f"nothing was compared: {self.output.label} holds no elements")
        if self.tile is not None and 0 in self.tile.valid:
            raise ValueError(f"nothing was compared: the valid region, {self.tile.valid}, is empty")
        has_fractals = self.tile is not None and self.tile.layout.order not in ("ND", "DN")
        if has_fractals and self.output.array.dtype != self.golden.array.dtype:
            raise ValueError("a tile of fractals lays out each dtype differently, and the files have two")
        if self.start + self.size > math.prod(self.shape):
            raise ValueError(
                f"{self.output.label} has {self.size} elements, which from {self.start} on reach past the "
                f"{math.prod(self.shape)} of {self.golden.label}"
            )

    @property
    def size(self) -> int:
        return math.prod(self.output.array.shape)

    @property
    def compared_shape(self) -> tuple[int, ...]:
        """The shape in which places are reported. Of a tile, that is its valid region."""
        return self.shape if self.tile is None else (*self.shape[:-2], *self.tile.valid)

    @property
    def compared_range(self) -> range:
        """Which elements of `compared_shape` the output holds."""
        return range(self.start, min(self.start + self.size, math.prod(self.compared_shape)))

    @property
    def storage_error(self) -> float:
        """How far apart the two files may show equal numbers."""
        return max(self.output.array.storage_error, self.golden.array.storage_error)

    def compare(
        self, rule: Rule, observers: Sequence[Observer], progress: Callable[[int], object]
    ) -> Comparison:
        """Streams the files, holding a chunk or one tile of each, and tells `progress` the length of each."""
        dtypes = self.output.array.dtype, self.golden.array.dtype
        if conflict := dtype_conflict(*dtypes, rule):
            raise TypeError(f"{self.output.label} and {self.golden.label}: {conflict}")
        comparison = Comparison(self.compared_shape, *dtypes, rule, self.start)
        comparison.consume(self._chunks(progress), observers)
        return comparison

    def _chunks(self, progress: Callable[[int], object]) -> Iterator[tuple[Array, Array]]:
        unit, offsets = (1, None) if self.tile is None else (math.prod(self.shape[-2:]), self.tile.offsets())
        length = max(CHUNK // unit, 1) * unit
        golden = streams.between(self.golden.pieces(), self.start, self.start + self.size)
        sides = self.output.pieces(), golden
        for got, wanted in zip(*(streams.regrouped(side, length) for side in sides), strict=True):
            progress(got.size)
            if offsets is not None:
                got = got.reshape(-1, unit).take(offsets, axis=1).reshape(-1)
                wanted = wanted.reshape(-1, unit).take(offsets, axis=1).reshape(-1)
            yield got, wanted
