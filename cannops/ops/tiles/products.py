"""Matrix products of tiles. The kernels make row-major float32 of the operands, and NumPy's BLAS multiplies."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cannops._base.dtypes import FLOAT32, INT32, Array, DType, native
from cannops._base.memory import allocate
from cannops._ext import kernels
from cannops._ext.calls.call import Call
from cannops._ext.calls.tiles import geometries_of, run_loop
from cannops._ext.tiles import loops
from cannops._ext.tiles.instructions import BY_NAME
from cannops.ops.formats.placement import Placement, Stride, pieces
from cannops.ops.tiles.checks import check_tiles, check_valid
from cannops.ops.tiles.tile import Geometry, Tile

# No sum of so many products of int8 exceeds 2^24, up to which float32 holds every integer.
_EXACT_DEPTH = 2**24 // 128**2
# BLAS cannot be interrupted, so one call gets no more multiply-adds than a core does in a fraction of a second.
_LONGEST_CALL = 2**32
# Rows of a multiple of so many elements crowd into few cache sets, unless a cache line is left between them.
_CROWDED_ELEMENTS, _LINE_ELEMENTS = 256, 16


class _Matrices(NamedTuple):
    """A batch of matrices, as the data of tiles and the placement of their elements in bytes."""

    data: Array
    placement: Placement
    shape: tuple[int, int]

    @property
    def full_shape(self) -> tuple[int, ...]:
        return *self.data.shape[:-1], *self.shape

    @property
    def suits_blas(self) -> bool:
        rows, cols = self.placement
        is_row_major = not rows.boxes and not cols.boxes and cols.inner == FLOAT32.itemsize
        return is_row_major and self.data.dtype == FLOAT32 and self.data.flags.aligned

    def view(self) -> Array:
        """Returns row-major matrices as an ordinary array."""
        (*batch, size), (rows, cols) = self.data.shape, self.shape
        if rows <= 1 or cols == 0:
            # The step between rows means nothing here. In an NZ tile of one row, it is shorter than the row.
            return self.data[..., : rows * cols].reshape(*batch, rows, cols)
        pitch = self.placement.rows.inner // self.data.itemsize
        return self.data.reshape(*batch, size // pitch, pitch)[..., :rows, :cols]

    def fill(self, loop: loops.Loop, *sources: "_Matrices") -> "_Matrices":
        every = self, *sources
        region = pieces(tuple(each.placement for each in every), *map(range, self.shape))
        run_loop(loop.address, tuple(each.data for each in every), region)
        return self

    def convert(self, source: "_Matrices") -> "_Matrices":
        """Fills these matrices with values that need no rounding."""
        return self.fill(_conversion(native(source.data.dtype), self.data.dtype), source)

    def converted(self, dtype: DType) -> "_Matrices":
        """Returns a row-major copy."""
        return next(_new_matrices([self.full_shape], dtype)).convert(self)


def _new_matrices(shapes: list[tuple[int, ...]], dtype: DType) -> Iterator[_Matrices]:
    """Yields row-major batches in one allocation. malloc keeps that for the next call, and would give several back."""
    rest = allocate((sum(math.prod(others) * _pitch(cols) for *others, cols in shapes),), dtype)
    for *batch, rows, cols in shapes:
        pitch = _pitch(cols)
        size = math.prod(batch) * rows * pitch
        data, rest = rest[:size].reshape(*batch, rows * pitch), rest[size:]
        placement = Placement(Stride.plain(pitch * dtype.itemsize), Stride.plain(dtype.itemsize))
        yield _Matrices(data, placement, (rows, cols))


def _pitch(cols: int) -> int:
    """Returns the elements from one row of a new matrix to the next."""
    return cols + _LINE_ELEMENTS if cols % _CROWDED_ELEMENTS == 0 else cols


@lru_cache
def _conversion(source: DType, dst: DType) -> loops.Loop:
    if source == dst:  # Unlike a copy of bytes, this loop gives the native order.
        return loops.loop_of(BY_NAME["tmov"], source.name, dst.name)
    return loops.conversion_of(BY_NAME["tcvt"], source.name, dst.name, "rint", True)


@lru_cache
def _addition(dtype: DType) -> loops.Loop:
    return loops.loop_of(BY_NAME["tadd"], dtype.name, dtype.name)


@lru_cache(maxsize=1024)
def _check(instruction: str, dst: Geometry, *sources: Geometry) -> None:
    check_tiles(BY_NAME[instruction], dst, sources)
    *acc, a, b = sources
    check_valid("b", b, "as tall as that of a is wide", (a.valid[1], b.valid[1]))
    for name, tile in zip(("dst", "acc"), (dst, *acc), strict=False):
        check_valid(name, tile, "the rows of a by the columns of b", (a.valid[0], b.valid[1]))


def multiply(instruction: str, tiles: tuple[Tile, ...]) -> Tile:
    """Runs a product on dst, perhaps acc, then a and b. Returns dst."""
    geometries = geometries_of(instruction, tiles)
    _check(instruction, *geometries)
    with Call() as call, np.errstate(all="ignore"):
        arrays = [call.write(tiles[0]._data, "dst")]
        arrays += map(call.read, (tile._data for tile in tiles[1:]), BY_NAME[instruction].form.sources)
        dst, *acc, a, b = (
            _Matrices(data, each.placement, each.valid) for data, each in zip(arrays, geometries, strict=True)
        )
        dtype = geometries[0].layout.dtype
        if 0 in dst.shape or 0 in dst.data.shape:
            return tiles[0]
        is_direct = (
            dst.suits_blas
            and not acc
            and not any(each.suits_blas and np.may_share_memory(dst.data, each.view()) for each in (a, b))
        )
        shapes = [each.full_shape for each in (a, b) if not each.suits_blas]
        if not is_direct:
            shapes.append((*np.broadcast_shapes(a.data.shape[:-1], b.data.shape[:-1]), *dst.shape))
        scratch = _new_matrices(shapes, FLOAT32)
        left, right = ((each if each.suits_blas else next(scratch).convert(each)).view() for each in (a, b))
        if is_direct:
            _multiply_floats(dst.view(), left, right)
        else:
            product = _product(next(scratch), left, right, dtype)
            if (
                acc
                and kernels.apart_from(acc[0].data, dst.data, acc[0].placement == dst.placement)
                is not acc[0].data
            ):
                acc = [acc[0].converted(dtype)]
            dst.fill(_addition(dtype) if acc else _conversion(dtype, dtype), *acc, product)
        call.result()
    return tiles[0]


def _product(floats: _Matrices, left: Array, right: Array, dtype: DType) -> _Matrices:
    """Returns the product in `floats`, or, if the operands hold int8 values, exactly and wrapped to int32."""
    if dtype == FLOAT32:
        _multiply_floats(floats.view(), left, right)
        return floats
    total = None
    for k in range(0, max(left.shape[-1], 1), _EXACT_DEPTH):
        _multiply_floats(floats.view(), left[..., k : k + _EXACT_DEPTH], right[..., k : k + _EXACT_DEPTH, :])
        part = floats.converted(INT32)
        total = part if total is None else total.fill(_addition(INT32), total, part)
    assert total is not None
    return total


def _multiply_floats(out: Array, left: Array, right: Array) -> None:
    """Halves the longest axis of `out`, the batch first, until a call is short enough to wait for."""
    if out.size * left.shape[-1] <= _LONGEST_CALL or out.size == 1:
        np.matmul(left, right, out=out)
        return
    batch = out.shape[:-2]
    left, right = (np.broadcast_to(each, batch + each.shape[-2:]) for each in (left, right))
    axis = int(np.argmax(batch)) if math.prod(batch) > 1 else len(batch) + int(np.argmax(out.shape[-2:]))
    for half in slice(out.shape[axis] // 2), slice(out.shape[axis] // 2, None):
        part = (slice(None),) * axis + (half,)
        _multiply_floats(
            out[part],
            left if axis == out.ndim - 1 else left[part],
            right if axis == out.ndim - 2 else right[part],
        )
