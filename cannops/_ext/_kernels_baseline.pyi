# Every level's module has this interface.
from enum import IntEnum

from cannops._base.dtypes import Array, DType

ISA: str

class TileOperation(IntEnum):
    COPY = 0
    ADD = 1
    SUBTRACT = 2
    MULTIPLY = 3
    MAXIMUM = 4
    MINIMUM = 5

class Strategy(IntEnum):
    AUTOMATIC = 0
    PRIVATE = 1
    ROWS = 2
    PARTITION = 3

class Summation(IntEnum):
    ANY_ORDER = 0
    IN_ORDER = 1
    EXACT = 2
    BINARY = 3

def apart_from(source: Array, out: Array, in_step: bool) -> Array: ...
def value_range(integers: Array) -> tuple[int, int]: ...
def all_finite(floats: Array) -> bool: ...
def gcd(x1: Array, x2: Array, out: Array, promoted: DType) -> None: ...
def gcd_tiled(blob: bytes, x1: Array, x2: Array, y: Array, promoted: DType) -> None: ...
def sigmoid(x: Array, out: Array) -> None: ...
def tile_apply(
    op: int,
    out: Array,
    first: Array,
    second: Array | None,
    batch_rank: int,
    pieces: tuple[tuple[tuple[int, ...], tuple[tuple[int, ...], ...]], ...],
) -> None: ...
def bincount(
    values: Array,
    weights: Array | None,
    out: Array,
    summation: int,
    rows: Array | None = None,
    row_starts: Array | None = None,
    blob: bytes | None = None,
) -> tuple[bool, bool]: ...
def bincount_for_testing(strategy: int = ..., window: int = ..., counts: int = ...) -> Strategy: ...
def totals_planes(widest: DType) -> int: ...
def totals_update(totals: Array, widest: DType, values: Array, weights: Array | None) -> None: ...
def totals_merge(totals: Array, widest: DType, other: Array) -> None: ...
def totals_store(totals: Array, widest: DType, out: Array) -> bool: ...
