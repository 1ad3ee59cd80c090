"""Bincount of dense arrays and sparse matrices."""

import math
import operator
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from cannops import _ext
from cannops._base.arrays import as_output, as_result, is_lazy, is_sparse, mark_modified, unlabelled
from cannops._base.arrays.labels import check_labels
from cannops._base.arrays.sparse import StoredEntries, stored_entries
from cannops._base.arrays.tensors import wants_determinism
from cannops._base.checks import checked_int
from cannops._base.dtypes import BOOL, INT64, Array
from cannops.ops.bincount import lazy
from cannops.ops.bincount.counting import (
    ANY_ORDER,
    VALUE_DTYPES,
    Histogram,
    as_size,
    as_values,
    as_weights,
    check_entries,
    declared_dtype,
    drops_invalid,
    sum_dtype,
    summation_of,
)

_SHORT_PATH_DTYPES = frozenset(VALUE_DTYPES) - {BOOL}
_SHORT_PATH_SIZE = 1 << 16  # of the input and of the result
_SLAB_ENTRIES = 1 << 20  # rows that are not one strided run are packed this many entries at a time


def bincount(
    x: Any,
    /,
    weights: Any = None,
    minlength: int = 0,
    *,
    size: Any = None,
    axis: int | None = None,
    binary_output: bool = False,
    deterministic: bool = False,
    precise: bool = False,
    invalid: str = "raise",
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """Counts each value of x, or sums its weights.

    size: fixes the number of bins, and larger values are dropped. Without it there are as many as the largest
        value needs, and at least `minlength`, or the length of `out`.
    axis: counts along that axis and puts the bins last. None takes 1-D input, or a whole sparse matrix.
    binary_output: gives 1 for each bin that is hit.
    deterministic: adds each bin's weights in input order, so the bits are those of a sequential loop.
    precise: gives the exact sum, rounded once, whatever the order.
    invalid: "raise" or "drop", for negative values.
    dtype: defaults to that of `out`; else to int64 for counts and integer weights, which are summed exactly,
        and to the dtype of float weights, float32 at the least.

    >>> cannops.bincount([1, 3, 1])
    array([0, 2, 0, 1])
    >>> cannops.bincount([[2, 0, 2], [1, -1, -1]], size=3, axis=1, invalid="drop")
    array([[1, 0, 2],
           [0, 1, 0]])
    >>> cannops.bincount([0, 0, 0], [2.0**60, 1, -(2.0**60)], precise=True)
    array([1.])
    """
    plain = weights is axis is dtype is out is None and not binary_output and invalid == "raise"
    if plain and type(x) is np.ndarray and (counts := _few_counts(x, minlength, size)) is not None:
        return counts

    minlength, drop = checked_int(minlength, "minlength"), drops_invalid(invalid)
    if size is not None:
        size = as_size(size)
        if minlength:
            raise ValueError(f"pass size or minlength, not both; got size={size} and minlength={minlength}")
    check_labels({"x": x, "weights": weights})
    x, weights = unlabelled(x), unlabelled(weights)
    if is_lazy(x) or is_lazy(weights):
        axis = _checked_axis(axis, np.shape(x))
        modes = lazy.Modes(binary_output, deterministic, precise, invalid)
        return lazy.bincount(bincount, x, weights, size, axis, modes, dtype, out)

    matrix = stored_entries(x, "x") if is_sparse(x) else None
    values = as_values(x if matrix is None else matrix.values, "x")
    stored_weights = _stored_weights(weights, matrix)
    addends = as_weights(stored_weights, values.shape)
    target = None if out is None else as_output(out)
    dtype = sum_dtype(declared_dtype(stored_weights, addends, values.size), dtype, target)
    shape = values.shape if matrix is None else matrix.shape
    if matrix is None or axis is not None:
        axis = _checked_axis(axis, shape)
    advice = "pass a smaller size"
    if size is None:
        size, advice = _needed_size(values, minlength, target)
    rows = () if axis is None else shape[:axis] + shape[axis + 1 :]
    summation = summation_of(binary_output, deterministic or wants_determinism(x, weights, out), precise)
    histogram = Histogram((*rows, size), dtype, values.dtype, summation, target, advice)

    listed_rows = None
    if axis is None or not rows:
        histogram.count(histogram.bins, values, addends)
    elif matrix is None:
        moved = None if addends is None else np.moveaxis(addends, axis, -1)
        for slab in _slabs(histogram.bins, np.moveaxis(values, axis, -1), moved):
            histogram.count(*slab)
    elif matrix.compressed_axis == 1 - axis:
        for part, entries, starts in _compressed_slabs(matrix.positions[1 - axis], rows[0], len(values)):
            part_weights = None if addends is None else addends[entries]
            histogram.count(histogram.bins[part], values[entries], part_weights, row_starts=starts)
    else:
        listed_rows = as_values(matrix.positions[1 - axis], "the indices of x")
        if listed_rows.shape != values.shape:
            raise ValueError(f"x has {values.size} stored values but {listed_rows.size} indices")
        histogram.count(histogram.bins, values, addends, rows=listed_rows)
    if histogram.suspect and not drop:
        check_entries(values, "x" if matrix is None else "x.data", listed_rows, math.prod(rows))
    result = histogram.finish()
    return as_result(result, x, weights) if out is None else mark_modified(out)


def _few_counts(x: Array, minlength: Any, size: Any) -> Array | None:
    """The short path. None leaves anything unusual, and every error, to the general one."""
    if x.ndim != 1 or not 0 < x.size < _SHORT_PATH_SIZE or x.dtype not in _SHORT_PATH_DTYPES:
        return None
    if type(minlength) is not int or minlength < 0 or (minlength and size is not None):
        return None
    if size is None:
        size = max(_ext.kernels.value_range(x)[1] + 1, minlength)
    if type(size) is not int or not 0 < size < _SHORT_PATH_SIZE:
        return None
    counts = np.zeros(size, INT64)
    suspect, _ = _ext.kernels.bincount(x, None, counts, ANY_ORDER)
    return None if suspect else counts


def _checked_axis(axis: Any, shape: tuple[int, ...]) -> int:
    rank = len(shape)
    if axis is None:
        if rank != 1:
            raise ValueError(f"x must have 1 axis unless `axis` says which to count along; got shape {shape}")
        return 0
    try:
        axis = operator.index(axis)
    except TypeError:
        raise TypeError(f"axis must be an integer or None; got {axis!r}") from None
    if not -rank <= axis < rank:
        raise ValueError(f"axis must be one of the {rank} axes of x, whose shape is {shape}; got {axis}")
    return int(axis % rank)


def _needed_size(values: Array, minlength: int, out: Array | None) -> tuple[int, str]:
    """The number of bins without `size`, and what to say if they cannot be allocated."""
    low, high = _ext.kernels.value_range(values)
    if values.dtype == BOOL:
        high = min(high, 1)
    needed = high + 1 if values.size and (high or not low or values.max() == 0) else 0
    if out is not None and out.ndim:
        minlength = max(minlength, out.shape[-1])
    if minlength >= needed:
        return minlength, "pass a smaller minlength"
    return needed, f"x holds a value of {high} or more; pass size= to fix the bins and drop larger values"


def _is_one_run(array: Array) -> bool:
    """Whether reshape(-1) is a view."""
    axes = [
        (length, stride) for length, stride in zip(array.shape, array.strides, strict=True) if length != 1
    ]
    return all(outer == length * stride for (_, outer), (length, stride) in pairwise(axes))


def _slabs(bins: Array, values: Array, weights: Array | None) -> Iterator[tuple[Array, Array, Array | None]]:
    """Whole rows as 1-D entries with their bins, copying no more than a slab at a time."""
    if values.size <= _SLAB_ENTRIES or all(
        _is_one_run(each) for each in (values, weights) if each is not None
    ):
        flat_bins = bins.reshape(math.prod(bins.shape[:-1]), bins.shape[-1])
        yield flat_bins, values.reshape(-1), None if weights is None else weights.reshape(-1)
        return
    step = _SLAB_ENTRIES * len(values) // values.size
    for start in range(0, len(values), max(step, 1)):
        part = slice(start, start + step) if step else start
        yield from _slabs(bins[part], values[part], None if weights is None else weights[part])


def _stored_weights(weights: Any, matrix: StoredEntries | None) -> Any:
    if matrix is None or not is_sparse(weights):
        return weights
    stored = stored_entries(weights, "weights")
    same_form = (stored.shape, stored.compressed_axis) == (matrix.shape, matrix.compressed_axis)
    if not (same_form and all(map(np.array_equal, stored.positions, matrix.positions))):
        raise ValueError("sparse weights must store the same entries as x, in the same format and order")
    return stored.values


def _compressed_slabs(pointers: Array, row_count: int, count: int) -> Iterator[tuple[slice, slice, Array]]:
    """Runs of rows, their entries, and a checked, private copy of where each row starts among those."""
    error = ValueError(f"the index pointers of x must rise from 0 to its {count} stored values")
    if pointers.shape != (row_count + 1,) or pointers[0] != 0 or pointers[-1] != count:
        raise error
    for first in range(0, row_count, _SLAB_ENTRIES):
        starts = pointers[first : first + _SLAB_ENTRIES + 1].astype(INT64)
        if starts[0] < 0 or starts[-1] > count or (starts[1:] < starts[:-1]).any():
            raise error
        yield slice(first, first + _SLAB_ENTRIES), slice(starts[0], starts[-1]), starts - starts[0]
