# The call path of bincount, for dense arrays and sparse matrices.

cimport numpy as cnp

from cannops._ext.calls.call cimport Call, begin_call, kernel
from cannops._ext.calls.checks cimport DTypeCheck, checked_count
from cannops._ext.calls.counting cimport (
    Histogram, check_entries, checked_size, drops_invalid, new_histogram, read_values, read_weights, sum_dtype,
    summation_of, with_advice
)
from cannops._ext.calls.views cimport MAX_RANK, new_view, shape_of
from cannops._ext.core.operands cimport size_of

import functools
import operator

from cannops._base.arrays import LazyArrayError, RecordedTensorError
from cannops._base.arrays.labels import check_labels
from cannops._base.arrays.sparse import stored_entries, stored_weights
from cannops._base.dtypes import INT64
from cannops._ext.calls.counting import VALUE_DTYPES

cnp.import_array()

cdef enum:
    SLAB_ROWS = 1 << 20  # The starts of so many rows are copied at a time.

cdef object NO_MINLENGTH = 0
cdef DTypeCheck VALUE = DTypeCheck(VALUE_DTYPES)


cpdef tuple rule(tuple shape, values, cnp.dtype weights, size, axis, dtype=None, cnp.dtype out=None):
    """Returns the result's shape and dtype for a dense x of this shape, and `size` bins.

    `values`, `weights` and `out` are the dtypes of those arrays, or None. `axis` and `dtype` are the arguments.
    """
    VALUE.checked(values, "the dtype of x")
    cdef cnp.dtype result = sum_dtype(weights, dtype, out)
    cdef int counted = checked_axis(axis, shape)
    return (size,) if len(shape) == 1 else (*shape[:counted], *shape[counted + 1 :], size), result


def compiled(lazy_bincount):
    """Returns the public function, which has the name, signature and docstring of the one for Dask arrays."""

    @functools.wraps(lazy_bincount)
    def bincount(x, /, weights=None, minlength=0, *, size=None, axis=None, binary_output=False, deterministic=False,
                 precise=False, invalid="raise", dtype=None, out=None):
        try:
            return compute(
                x, weights, minlength, size, axis, binary_output, deterministic, precise, invalid, dtype, out
            )
        except (LazyArrayError, RecordedTensorError):
            pass
        return lazy_bincount(
            x, weights, minlength, size=size, axis=axis, binary_output=binary_output, deterministic=deterministic,
            precise=precise, invalid=invalid, dtype=dtype, out=out,
        )

    return bincount


cdef compute(x, weights, minlength, size, axis, bint binary_output, bint deterministic, bint precise, invalid, dtype,
             out):
    cdef cnp.ndarray values, addends, target = None, listed_rows = None
    cdef Histogram histogram
    cdef tuple shape
    cdef int summation
    cdef bint drop
    cdef Call call = begin_call()
    try:
        if size is not None or minlength is not NO_MINLENGTH:
            minlength, size = checked_bins(minlength, size)
        drop = drops_invalid(invalid)
        matrix = stored_entries(x, "x") if call.is_sparse(x) else None
        if matrix is not None and call.is_sparse(weights):
            weights = stored_weights(weights, matrix)
        values = read_values(call, x if matrix is None else matrix.values, "x")
        addends, weights_dtype = read_weights(call, weights, values)
        if call.may_have_labels():
            check_labels({"x": x, "weights": weights})
        if out is not None:
            target = call.write(out)

        summation = summation_of(call, weights_dtype, binary_output, deterministic, precise)
        if size is None and out is None and axis is None and values.ndim == 1:
            counted = kernel("bincount_fitting")(values, addends, sum_dtype(weights_dtype, dtype), summation, minlength)
            if counted is not None:
                return call.adopt(<cnp.ndarray>counted)

        # Without an axis, the stored values of a sparse matrix are counted as one vector.
        shape = shape_of(values) if matrix is None or axis is None else matrix.shape
        needed = needed_bins(values) if size is None else 0
        bins = size if size is not None else max(needed, minlength, length_of_rows(target))
        result_shape, dtype = rule(
            shape, values.descr, weights_dtype, bins, axis, dtype, None if target is None else target.descr
        )
        try:
            histogram = new_histogram(call, result_shape, dtype, values.descr, summation, target)
        except MemoryError as error:
            raise with_advice(error, advice_on_bins(size, bins, needed)) from None

        if len(shape) == 1:
            histogram.count(histogram.bins, values, addends)
        elif matrix is None:
            axis = checked_axis(axis, shape)
            histogram.count(histogram.bins, with_axis_last(values, axis), with_axis_last(addends, axis))
        else:
            listed_rows = count_sparse_rows(histogram, matrix, 1 - checked_axis(axis, shape), addends)
        if histogram.may_have_invalid_entries and not drop:
            check_entries(values, "x" if matrix is None else "x.data", listed_rows, result_shape[0])
        histogram.finish()
        return call.result()
    finally:
        call.end()


cpdef tuple checked_bins(minlength, size):
    """Returns `minlength`, and `size` or None, as Python integers."""
    minlength = checked_count(minlength, "minlength")
    if size is not None:
        size = checked_size(size)
        if minlength:
            raise ValueError(f"pass size or minlength, not both; got size={size} and minlength={minlength}")
    return minlength, size


cpdef int checked_axis(axis, tuple shape) except -1:
    """Returns the axis that is counted along, from 0."""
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
    return axis + rank if axis < 0 else axis


cdef needed_bins(cnp.ndarray values):
    """Returns the number of bins that hold every value that is not negative."""
    greatest = kernel("value_range")(values)[1]
    if greatest < 0 or not size_of(values):
        return 0
    return min(greatest, 1) + 1 if values.descr.type_num == cnp.NPY_BOOL else greatest + 1


cdef length_of_rows(cnp.ndarray out):
    return out.shape[out.ndim - 1] if out is not None and out.ndim else 0


cdef str advice_on_bins(size, bins, needed):
    if size is not None:
        return "pass a smaller size"
    if bins > needed:
        return "pass a smaller minlength"
    return f"x holds a value of {needed - 1} or more; pass size= to fix the bins and drop larger values"


cdef cnp.ndarray with_axis_last(cnp.ndarray array, int axis):
    """Returns a view with `axis` moved to the end. None stays None."""
    cdef cnp.npy_intp shape[MAX_RANK]
    cdef cnp.npy_intp strides[MAX_RANK]
    cdef int place, source
    if array is None or axis == array.ndim - 1:
        return array
    for place in range(array.ndim):
        source = axis if place == array.ndim - 1 else place + (place >= axis)
        shape[place], strides[place] = array.shape[source], array.strides[source]
    return new_view(array, array.data, array.descr, array.ndim, shape, strides)


cdef cnp.ndarray count_sparse_rows(Histogram histogram, matrix, int row_axis, cnp.ndarray weights):
    """Counts a sparse matrix for each index of `row_axis`. Returns each entry's row, if the matrix lists them."""
    values, positions, row_count = matrix.values, matrix.positions[row_axis], matrix.shape[row_axis]
    if matrix.compressed_axis != row_axis:
        rows = read_values(Call(), positions, "the indices of x")
        if shape_of(rows) != values.shape:
            raise ValueError(f"x has {values.size} stored values but {rows.size} indices")
        histogram.count(histogram.bins, values, weights, rows)
        return rows

    error = ValueError(f"the index pointers of x must rise from 0 to its {len(values)} stored values")
    if positions.shape != (row_count + 1,) or positions[0] != 0 or positions[row_count] != len(values):
        raise error
    for first in range(0, row_count, SLAB_ROWS):
        starts = positions[first : first + SLAB_ROWS + 1].astype(INT64)  # A copy cannot change once checked.
        begin, end = starts[0], starts[len(starts) - 1]
        if begin < 0 or end > len(values) or (starts[1:] < starts[: len(starts) - 1]).any():
            raise error
        part = None if weights is None else weights[begin:end]
        histogram.count(histogram.bins[first : first + SLAB_ROWS], values[begin:end], part, None, starts - begin)
    return None
