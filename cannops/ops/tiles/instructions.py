"""Element-wise operations on tiles."""

from functools import lru_cache

from cannops._ext.calls.checks import broadcast_shape
from cannops._ext.calls.tiles import apply
from cannops._ext.tiles.instructions import CODES, INSTRUCTIONS
from cannops.ops.formats.placement import Piece, pieces
from cannops.ops.tiles.tile import Geometry, Tile


def tadd(dst: Tile, src0: Tile, src1: Tile) -> Tile:
    """dst = src0 + src1 over dst's valid region; nothing outside it is written. Returns dst.

    The sources have dst's dtype and any layout, their valid regions cover dst's, and their batches broadcast to
    its batch. dst may be a source. Integers wrap; floats round once, to nearest even.

    >>> a = cannops.Tile.from_array([[1, 2]], "NZ")
    >>> cannops.tadd(a, a, cannops.Tile.from_array([[10, 20]], "ND")).to_array()
    array([[11, 22]])
    """
    return apply(_rule, "tadd", (dst, src0, src1))


def tsub(dst: Tile, src0: Tile, src1: Tile) -> Tile:
    """dst = src0 - src1, by the rules of `tadd`.

    >>> a, b = cannops.Tile.from_array([[1, 5]]), cannops.Tile.from_array([[3, 2]])
    >>> cannops.tsub(a, a, b).to_array()
    array([[-2,  3]])
    """
    return apply(_rule, "tsub", (dst, src0, src1))


def tmul(dst: Tile, src0: Tile, src1: Tile) -> Tile:
    """dst = src0 * src1, by the rules of `tadd`.

    >>> a = cannops.Tile.from_array([[3, -4]])
    >>> cannops.tmul(a, a, a).to_array()
    array([[ 9, 16]])
    """
    return apply(_rule, "tmul", (dst, src0, src1))


def tmax(dst: Tile, src0: Tile, src1: Tile) -> Tile:
    """dst = src1 if src0 < src1 else src0, by the rules of `tadd`. So only a NaN in src0 comes through.

    >>> a, b = cannops.Tile.from_array([[1, np.nan, 5]]), cannops.Tile.from_array([[3, 2, np.nan]])
    >>> cannops.tmax(a, a, b).to_array()
    array([[ 3., nan,  5.]])
    """
    return apply(_rule, "tmax", (dst, src0, src1))


def tmin(dst: Tile, src0: Tile, src1: Tile) -> Tile:
    """dst = src1 if src1 < src0 else src0, by the rules of `tadd`. So only a NaN in src0 comes through.

    >>> a, b = cannops.Tile.from_array([[1, 5]]), cannops.Tile.from_array([[3, 2]])
    >>> cannops.tmin(a, a, b).to_array()
    array([[1, 2]])
    """
    return apply(_rule, "tmin", (dst, src0, src1))


@lru_cache(maxsize=1024)
def _rule(
    instruction: str, dst: Geometry, *sources: Geometry
) -> tuple[int, tuple[Piece, ...], tuple[bool, ...]]:
    """Checks tiles without their data, and returns what `apply` needs to run the instruction on them."""
    if not dst.writable:
        raise ValueError("dst must be writable; its data is a read-only or broadcast array")
    code, dtype = CODES[instruction], dst.layout.dtype
    if dtype.name not in INSTRUCTIONS[code].dtypes:
        raise TypeError(f"{instruction} takes tiles of {', '.join(INSTRUCTIONS[code].dtypes)}; got {dtype}")
    for index, source in enumerate(sources):
        name = f"src{index}"
        if source.layout.dtype != dtype:
            raise TypeError(f"{name} must have the dtype of dst, {dtype}; got {source.layout.dtype}")
        if source.valid[0] < dst.valid[0] or source.valid[1] < dst.valid[1]:
            raise ValueError(
                f"the valid region of {name} must cover that of dst, {dst.valid}; got {source.valid}"
            )
        if broadcast_shape(source.batch, dst.batch) != dst.batch:
            raise ValueError(
                f"the batch of {name} must broadcast to that of dst, {dst.batch}; got {source.batch}"
            )
    placements = tuple(tile.placement for tile in (dst, *sources))
    return (
        code,
        pieces(placements, *map(range, dst.valid)),
        tuple(each == dst.placement for each in placements),
    )
