"""Whole tensors to and from FRACTAL_NZ."""

from typing import Any

import numpy as np

from cannops import _ext
from cannops._base.arrays import as_array, as_output, like, written
from cannops._base.checks import check_out_shape, checked_int
from cannops._base.dtypes import Array, DType
from cannops._base.memory import allocate
from cannops.ops.formats.layout import BLOCK_BYTES, FRACTAL_ROWS
from cannops.ops.formats.placement import Placement, Stride, copy_region

_EVERYWHERE = Placement(Stride.plain(0), Stride.plain(0))


def to_nz(a: Any, *, c0: int | None = None, out: Any = None) -> Any:
    """Rearranges (..., M, N) as (..., ceil(N / c0), ceil(M / 16), 16, c0), padded with zeros.

    `c0` defaults to the elements in 32 bytes. Any dtype without Python objects will do.

    >>> cannops.to_nz(np.ones((17, 18), np.float16)).shape
    (2, 2, 16, 16)
    """
    source = as_matrices(a)
    item = source.dtype.itemsize
    if c0 is None and BLOCK_BYTES % item:
        raise ValueError(f"items of {item} bytes do not fill {BLOCK_BYTES} bytes evenly; pass c0")
    c0 = BLOCK_BYTES // item if c0 is None else checked_int(c0, "c0", 1)
    target = _target(out, _nz_shape(source.shape, c0), source.dtype)
    capacity = target.shape[-3] * FRACTAL_ROWS, target.shape[-4] * c0
    pack(target, _placement(target), capacity, _ext.kernels.apart_from(source, target, False))
    return like(target, a) if out is None else written(out)


def from_nz(a: Any, shape: Any, *, out: Any = None) -> Any:
    """Undoes `to_nz`. `shape` is that of the result, or its last two extents.

    `a` is shaped as `to_nz` gives it, or is flat, as read from a file; then c0 is the elements in 32 bytes.

    >>> a = np.arange(6, dtype=np.int32).reshape(2, 3)
    >>> cannops.from_nz(cannops.to_nz(a), a.shape)
    array([[0, 1, 2],
           [3, 4, 5]], dtype=int32)
    """
    source = _as_plain_data(a)
    if not np.iterable(shape):
        raise TypeError(f"shape must be a sequence of integers; got {shape!r}")
    shape = tuple(checked_int(extent, "each extent of shape") for extent in shape)
    if len(shape) < 2:
        raise ValueError(f"shape must have at least 2 extents; got {shape}")
    if len(shape) == 2:
        shape = source.shape[:-4] + shape
    c0 = source.shape[-1] if source.ndim >= 4 else BLOCK_BYTES // source.dtype.itemsize
    expected = _nz_shape(shape, max(c0, 1))
    padded_size = int(np.prod(expected, dtype=object))
    if source.shape not in (expected, (padded_size,)):
        raise ValueError(
            f"a must have shape {expected}, or {padded_size} elements in a row, to hold shape {shape} with its "
            f"padding; got shape {source.shape}"
        )
    target = _target(out, shape, source.dtype)
    source = _ext.kernels.apart_from(source.reshape(expected), target, False)
    unpack(target, source, _placement(source))
    return like(target, a) if out is None else written(out)


def pack(target: Array, placement: Placement, capacity: tuple[int, int], matrices: Array) -> None:
    """Places `matrices` in `target` and zeroes the rest of its capacity."""
    *batch, rows, cols = matrices.shape
    copy_region(target, placement, matrices, Placement.of(matrices), len(batch), range(rows), range(cols))
    if (rows, cols) != capacity:
        zeros = np.broadcast_to(np.zeros((), target.dtype), batch)
        right, below = (range(rows), range(cols, capacity[1])), (range(rows, capacity[0]), range(capacity[1]))
        for padding in (right, below):
            copy_region(target, placement, zeros, _EVERYWHERE, len(batch), *padding)


def unpack(matrices: Array, source: Array, placement: Placement) -> None:
    *batch, rows, cols = matrices.shape
    copy_region(matrices, Placement.of(matrices), source, placement, len(batch), range(rows), range(cols))


def as_matrices(a: Any) -> Array:
    array = _as_plain_data(a)
    if array.ndim < 2:
        raise ValueError(f"a must have at least 2 axes; got shape {array.shape}")
    return array


def _as_plain_data(a: Any) -> Array:
    array = as_array(a, "a")
    if array.dtype.hasobject or not array.dtype.itemsize:
        raise TypeError(f"a must hold plain data of a fixed size; got dtype {array.dtype}")
    return array


def _nz_shape(shape: tuple[int, ...], c0: int) -> tuple[int, ...]:
    *batch, rows, cols = shape
    return (*batch, -(-cols // c0), -(-rows // FRACTAL_ROWS), FRACTAL_ROWS, c0)


def _placement(nz: Array) -> Placement:
    col_box, row_box, row, col = nz.strides[-4:]
    return Placement(Stride(FRACTAL_ROWS, row, row_box), Stride(nz.shape[-1], col, col_box))


def _target(out: Any, shape: tuple[int, ...], dtype: DType) -> Array:
    if out is None:
        return allocate(shape, dtype)
    target = as_output(out)
    if target.dtype != dtype:
        raise TypeError(f"out must have the dtype of a, {dtype}; got {target.dtype}")
    check_out_shape(target, shape)
    return target
