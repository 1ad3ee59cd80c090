"""Whole tensors to and from FRACTAL_NZ."""

import math
from typing import Any, TypeAlias, overload

import numpy as np

from cannops import _ext
from cannops._base.checks import checked_int
from cannops._base.dtypes import Array, DType
from cannops._ext.calls.call import Call
from cannops._ext.calls.checks import check_out_shape
from cannops.ops.formats.layout import BLOCK_BYTES, FRACTAL_ROWS
from cannops.ops.formats.placement import Placement, Stride, copy_region
from cannops.ops.hints import AnyTensor, Out

Shape: TypeAlias = tuple[int, ...]

_ONE_ELEMENT = Placement(Stride.plain(0), Stride.plain(0))


@overload
def to_nz(a: Any, *, c0: int | None = None, out: Out) -> Out: ...
@overload
def to_nz(a: AnyTensor, *, c0: int | None = None, out: None = None) -> AnyTensor: ...
@overload
def to_nz(a: Any, *, c0: int | None = None, out: None = None) -> Array: ...
def to_nz(a: Any, *, c0: int | None = None, out: Any = None) -> Any:
    """Rearranges (..., M, N) as (..., ceil(N / c0), ceil(M / 16), 16, c0), padded with zeros.

    `c0` defaults to the elements in 32 bytes. Any dtype without Python objects will do.

    >>> cannops.to_nz(np.ones((17, 18), np.float16)).shape
    (2, 2, 16, 16)
    """
    with Call() as call:
        source = read_matrices(call, a)
        target = _target(call, out, *to_nz_rule(source.shape, source.dtype, c0))
        capacity = target.shape[-3] * FRACTAL_ROWS, target.shape[-4] * target.shape[-1]
        pack(
            target,
            _placement(target, source.ndim - 2),
            capacity,
            _ext.kernels.apart_from(source, target, False),
        )
        return call.result()


@overload
def from_nz(a: Any, shape: Any, *, c0: int | None = None, out: Out) -> Out: ...
@overload
def from_nz(a: AnyTensor, shape: Any, *, c0: int | None = None, out: None = None) -> AnyTensor: ...
@overload
def from_nz(a: Any, shape: Any, *, c0: int | None = None, out: None = None) -> Array: ...
def from_nz(a: Any, shape: Any, *, c0: int | None = None, out: Any = None) -> Any:
    """Undoes `to_nz`. `shape` is that of the result, or its last two extents.

    `a` is shaped as `to_nz` gives it, or as (..., ceil(N / c0), M, c0), where M may include its padding. Or it is
    flat, as read from a file; then it needs the `c0` that `to_nz` was given, if any.

    >>> a = np.arange(6, dtype=np.int32).reshape(2, 3)
    >>> cannops.from_nz(cannops.to_nz(a), a.shape)
    array([[0, 1, 2],
           [3, 4, 5]], dtype=int32)
    """
    with Call() as call:
        source = _read_plain_data(call, a)
        shape, stored_shape = from_nz_rule(source.shape, source.dtype, shape, c0)
        target = _target(call, out, shape, source.dtype)
        source = _ext.kernels.apart_from(source.reshape(stored_shape), target, False)
        unpack(target, source, _placement(source, len(shape) - 2))
        return call.result()


def to_nz_rule(shape: Shape, dtype: DType, c0: int | None) -> tuple[Shape, DType]:
    """Returns the shape and dtype of the result for matrices of this shape and dtype."""
    return _nz_shape(shape, _checked_c0(c0, dtype)), dtype


def from_nz_rule(nz_shape: Shape, dtype: DType, shape: Any, c0: int | None) -> tuple[Shape, Shape]:
    """Returns the result's shape, and a shape for the input that has three or four axes after the batch."""
    if not np.iterable(shape):
        raise TypeError(f"shape must be a sequence of integers; got {shape!r}")
    shape = tuple(checked_int(extent, "each extent of shape") for extent in shape)
    if len(shape) < 2:
        raise ValueError(f"shape must have at least 2 extents; got {shape}")
    c0 = max(nz_shape[-1], 1) if c0 is None and len(nz_shape) >= 3 else _checked_c0(c0, dtype)
    batch, matrix = shape[:-2], shape[-2:]
    boxed = col_boxes, row_boxes, _, _ = _nz_shape(matrix, c0)
    merged = (col_boxes, row_boxes * FRACTAL_ROWS, c0)
    size = math.prod(batch + boxed)
    if nz_shape == (size,):
        return shape, batch + boxed
    for form in (boxed, merged, (col_boxes, matrix[0], c0)):
        leading = nz_shape[: -len(form)]
        if nz_shape[-len(form) :] != form:
            continue
        if len(form) == 3 and leading == (1,) and not batch:  # This is how vllm-ascend keeps one matrix.
            return matrix, form
        if batch in ((), leading):
            return leading + matrix, nz_shape
    raise ValueError(
        f"a must have shape {batch + boxed} or {batch + merged}, or {size} elements in a row, to hold shape "
        f"{shape} with its padding where c0 is {c0}; got shape {nz_shape}"
    )


def pack(target: Array, placement: Placement, capacity: tuple[int, int], matrices: Array) -> None:
    """Places `matrices` in `target` and zeroes the rest of its capacity."""
    *batch, rows, cols = matrices.shape
    copy_region(target, placement, matrices, Placement.of(matrices), len(batch), range(rows), range(cols))
    if (rows, cols) != capacity:
        zeros = np.broadcast_to(np.zeros((), target.dtype), batch)
        right, below = (range(rows), range(cols, capacity[1])), (range(rows, capacity[0]), range(capacity[1]))
        for padding in (right, below):
            copy_region(target, placement, zeros, _ONE_ELEMENT, len(batch), *padding)


def unpack(matrices: Array, source: Array, placement: Placement) -> None:
    """Fills `matrices` with the elements that `placement` finds in `source`."""
    *batch, rows, cols = matrices.shape
    copy_region(matrices, Placement.of(matrices), source, placement, len(batch), range(rows), range(cols))


def read_matrices(call: Call, a: Any) -> Array:
    """Returns `a` as an array of plain data with at least two axes."""
    array = _read_plain_data(call, a)
    if array.ndim < 2:
        raise ValueError(f"a must have at least 2 axes; got shape {array.shape}")
    return array


def _read_plain_data(call: Call, a: Any) -> Array:
    array = call.read(a, "a")
    if array.dtype.hasobject or not array.dtype.itemsize:
        raise TypeError(f"a must hold plain data of a fixed size; got dtype {array.dtype}")
    return array


def _nz_shape(shape: Shape, c0: int) -> Shape:
    *batch, rows, cols = shape
    return (*batch, -(-cols // c0), -(-rows // FRACTAL_ROWS), FRACTAL_ROWS, c0)


def _checked_c0(c0: int | None, dtype: DType) -> int:
    if c0 is not None:
        return checked_int(c0, "c0", 1)
    if BLOCK_BYTES % dtype.itemsize:
        raise ValueError(f"items of {dtype.itemsize} bytes do not fill {BLOCK_BYTES} bytes evenly; pass c0")
    return BLOCK_BYTES // dtype.itemsize


def _placement(nz: Array, batch_rank: int) -> Placement:
    """Returns where the elements of each matrix lie. Its rows are on two axes, or on one."""
    col_box, *row_steps, col = nz.strides[batch_rank:]
    rows = (
        Stride(FRACTAL_ROWS, row_steps[1], row_steps[0]) if len(row_steps) == 2 else Stride.plain(*row_steps)
    )
    return Placement(rows, Stride(nz.shape[-1], col, col_box))


def _target(call: Call, out: Any, shape: Shape, dtype: DType) -> Array:
    """Returns the view of `out`, checked, or of a new result."""
    if out is None:
        return call.allocate(shape, dtype)
    target = call.write(out)
    if target.dtype != dtype:
        raise TypeError(f"out must have the dtype of a, {dtype}; got {target.dtype}")
    check_out_shape(target, shape)
    return target
