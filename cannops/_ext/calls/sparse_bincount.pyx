# The call path of sparse_bincount.

cimport numpy as cnp

from cannops._ext.calls.call cimport Call, begin_call, copy_into
from cannops._ext.calls.checks cimport checked_count
from cannops._ext.calls.counting cimport (
    Histogram, check_entries, checked_size, drops_invalid, new_histogram, read_indices, read_values, read_weights,
    sum_dtype, summation_of, with_advice
)
from cannops._ext.calls.views cimport shape_of

from cannops._base.arrays.labels import check_labels
from cannops._base.dtypes import FLOAT32

cnp.import_array()


cpdef tuple rule(tuple indices, tuple values, tuple dense_shape, size, cnp.dtype weights, dtype=None,
                 cnp.dtype out=None):
    """Returns the result's shape and dtype for `indices` and `values` of these shapes.

    `weights` and `out` are the dtypes of those arrays, or None. The others are the checked arguments.
    """
    if len(values) != 1:
        raise ValueError(f"values must have 1 axis; got shape {values}")
    expected = (values[0], len(dense_shape))
    if indices != expected and not indices == values == (0,):
        raise ValueError(
            f"indices must have shape {expected}, a row for each value and a column for each extent of dense_shape; "
            f"got {indices}"
        )
    return (size,) if len(dense_shape) == 1 else (dense_shape[0], size), sum_dtype(weights, dtype, out, FLOAT32)


def sparse_bincount(indices, values, dense_shape, size, weights, bint binary_output, bint deterministic, bint precise,
                    invalid, dtype, out, on_device):
    """`on_device` may be None. It takes the checked arguments, and returns the result or None for "use the CPU"."""
    cdef cnp.ndarray entries, positions, addends, rows = None, target = None
    cdef Histogram histogram
    cdef bint drop
    cdef Call call = begin_call()
    try:
        entries, positions = read_values(call, values, "values"), read_indices(call, indices, "indices")
        extents, size, drop = checked_dense_shape(dense_shape), checked_size(size), drops_invalid(invalid)
        addends, weights_dtype = read_weights(call, weights, entries)
        if call.may_have_labels():
            check_labels({"indices": indices, "values": values, "weights": weights})
        if out is not None:
            target = call.write(out)
        shape, dtype = rule(
            shape_of(positions), shape_of(entries), extents, size, weights_dtype, dtype,
            None if target is None else target.descr,
        )
        if positions.ndim == 1:  # An empty list does not show its columns.
            positions = positions.reshape(0, len(extents))
        if len(extents) > 1:
            rows = positions[:, 0]
        summation = summation_of(call, weights_dtype, binary_output, deterministic, precise)
        try:
            histogram = new_histogram(call, shape, dtype, entries.descr, summation, target)
        except MemoryError as error:
            raise with_advice(error, "pass a smaller size or dense_shape") from None

        computed = None
        if on_device is not None:
            if not drop:
                check_entries(entries, "values", rows, extents[0])
            computed = on_device(
                positions, entries, extents, size, addends, dtype=dtype, binary_output=binary_output,
                deterministic=deterministic or call.wants_determinism(), precise=precise,
            )
        if computed is None:
            histogram.count(histogram.bins, entries, addends, rows)
            if histogram.may_have_invalid_entries and not drop:
                check_entries(entries, "values", rows, extents[0])
            histogram.finish()
        else:
            copy_into(histogram.result, computed)
        return call.result()
    finally:
        call.end()


cpdef tuple checked_dense_shape(dense_shape):
    """Returns the extents as Python integers."""
    if type(dense_shape) not in (tuple, list) or set(map(type, dense_shape)) != {int}:
        # A Call of its own reads it, since a tensor here does not make the result a tensor.
        extents = read_indices(Call(), dense_shape, "dense_shape")
        if extents.ndim != 1 or not extents.size:
            raise ValueError(f"dense_shape must list at least one extent; got shape {shape_of(extents)}")
        dense_shape = extents.tolist()
    return tuple([checked_count(extent, "each extent of dense_shape") for extent in dense_shape])
