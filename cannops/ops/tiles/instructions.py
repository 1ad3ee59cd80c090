"""Element-wise operations on tiles."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cannops import _ext
from cannops._base.arrays import as_array, as_output, mark_modified
from cannops._ext.tiles.instructions import CODES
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
    return _apply("tadd", dst, src0, src1)


def tsub(dst: Tile, src0: Tile, src1: Tile) -> Tile:
    """dst = src0 - src1, by the rules of `tadd`.

    >>> a, b = cannops.Tile.from_array([[1, 5]]), cannops.Tile.from_array([[3, 2]])
    >>> cannops.tsub(a, a, b).to_array()
    array([[-2,  3]])
    """
    return _apply("tsub", dst, src0, src1)


def tmul(dst: Tile, src0: Tile, src1: Tile) -> Tile:
    """dst = src0 * src1, by the rules of `tadd`.

    >>> a = cannops.Tile.from_array([[3, -4]])
    >>> cannops.tmul(a, a, a).to_array()
    array([[ 9, 16]])
    """
    return _apply("tmul", dst, src0, src1)


def tmax(dst: Tile, src0: Tile, src1: Tile) -> Tile:
    """dst = src1 if src0 < src1 else src0, by the rules of `tadd`. So only a NaN in src0 comes through.

    >>> a, b = cannops.Tile.from_array([[1, np.nan, 5]]), cannops.Tile.from_array([[3, 2, np.nan]])
    >>> cannops.tmax(a, a, b).to_array()
    array([[ 3., nan,  5.]])
    """
    return _apply("tmax", dst, src0, src1)


def tmin(dst: Tile, src0: Tile, src1: Tile) -> Tile:
    """dst = src1 if src1 < src0 else src0, by the rules of `tadd`. So only a NaN in src0 comes through.

    >>> a, b = cannops.Tile.from_array([[1, 5]]), cannops.Tile.from_array([[3, 2]])
    >>> cannops.tmin(a, a, b).to_array()
    array([[1, 2]])
    """
    return _apply("tmin", dst, src0, src1)


class _Traversal(NamedTuple):
    pieces: tuple[Piece, ...]
    batch_rank: int
    src0_in_step: bool
    src1_in_step: bool
    broadcasts: bool


@lru_cache(maxsize=1024)
def _traversal(dst: Geometry, src0: Geometry, src1: Geometry) -> _Traversal:
    if not dst.writable:
        raise ValueError("dst must be writable; its data is a read-only or broadcast array")
    for name, source in (("src0", src0), ("src1", src1)):
        if source.layout.dtype != dst.layout.dtype:
            raise TypeError(
                f"{name} must have the dtype of dst, {dst.layout.dtype}; got {source.layout.dtype}"
            )
        if source.valid[0] < dst.valid[0] or source.valid[1] < dst.valid[1]:
            raise ValueError(
                f"the valid region of {name} must cover that of dst, {dst.valid}; got {source.valid}"
            )
        pairs = zip(reversed(source.batch), reversed(dst.batch), strict=False)
        if len(source.batch) > len(dst.batch) or any(m not in (1, n) for m, n in pairs):
            raise ValueError(
                f"the batch of {name} must broadcast to that of dst, {dst.batch}; got {source.batch}"
            )
    return _Traversal(
        pieces((dst.placement, src0.placement, src1.placement), *map(range, dst.valid)),
        len(dst.batch),
        src0.placement == dst.placement,
        src1.placement == dst.placement,
        not dst.batch == src0.batch == src1.batch,
    )


def _apply(name: str, dst: Tile, src0: Tile, src1: Tile) -> Tile:
    try:
        traversal = _traversal(dst._geometry, src0._geometry, src1._geometry)
    except AttributeError:
        got = ", ".join(type(operand).__name__ for operand in (dst, src0, src1))
        raise TypeError(f"dst, src0 and src1 must be Tiles; got {got}. See Tile.from_array.") from None
    region, batch_rank, src0_in_step, src1_in_step, broadcasts = traversal
    # A tensor is viewed anew each time, because share_memory_() moves its data.
    kernels, out = _ext.kernels, as_output(dst._data, "dst")
    given0, given1 = as_array(src0._data, "src0"), as_array(src1._data, "src1")
    a, b = kernels.apart_from(given0, out, src0_in_step), kernels.apart_from(given1, out, src1_in_step)
    if a is not given0 or b is not given1 or broadcasts:
        # A copy has other strides.
        a, b = (np.broadcast_to(each, out.shape[:-1] + each.shape[-1:]) for each in (a, b))
        return _apply(name, dst, Tile(src0.layout, a, src0.valid), Tile(src1.layout, b, src1.valid))
    kernels.tile_apply(CODES[name], (out, a, b), batch_rank, region)
    mark_modified(dst._data)
    return dst
