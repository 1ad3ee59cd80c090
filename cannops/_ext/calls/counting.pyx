# What the dense, sparse and accumulating bincounts share: their arguments, dtypes, bins and errors.

cimport cython
cimport numpy as cnp

from cannops._ext.bincount.options cimport Summation, Verdict
from cannops._ext.calls.call cimport Call, copy_into, fill_with_zeros, kernel, new_zeros
from cannops._ext.calls.checks cimport DTypeCheck, check_out_shape, checked_count, is_float, result_dtype
from cannops._ext.calls.views cimport shape_of
from cannops._ext.core.operands cimport size_of

import numpy as np

from cannops._base.arrays import as_array
from cannops._base.arrays.libraries import SEQUENCES
from cannops._base.checks import position_of
from cannops._base.dtypes import FLOAT32, FLOAT64, INT64, INTEGERS, SCALARS, DTypeSet

cnp.import_array()

cdef enum:
    BYTE_VALUES = 256

VALUE_DTYPES = DTypeSet(*INTEGERS.names, "bool")
cdef DTypeCheck VALUE = DTypeCheck(VALUE_DTYPES)
cdef DTypeCheck INDEX = DTypeCheck(INTEGERS)
cdef DTypeCheck WEIGHT = DTypeCheck(SCALARS)


cdef cnp.ndarray read_integers(Call call, integers, str name, DTypeCheck check):
    cdef cnp.ndarray array = call.read(integers, name)
    if not size_of(array) and not hasattr(integers, "dtype"):  # NumPy makes floats of an empty list.
        return array.astype(INT64)
    if not cnp.PyArray_ISINTEGER(array):
        check.checked(array.descr, f"the dtype of {name}")
    return array


cpdef cnp.ndarray read_values(Call call, values, str name):
    """Returns an array of integers or bool, whose elements name bins."""
    return read_integers(call, values, name, VALUE)


cdef cnp.ndarray read_indices(Call call, indices, str name):
    return read_integers(call, indices, name, INDEX)


cpdef tuple read_weights(Call call, weights, cnp.ndarray values):
    """Returns the weights and their native dtype. Both are None for no weights, as for empty ones on the device.

    But the weights of an empty batch keep their dtype, so that its result has the dtype of a full batch's.
    """
    if weights is None:
        return None, None
    cdef cnp.ndarray array = call.read(weights, "weights")
    if not size_of(array):
        if size_of(values) or isinstance(weights, SEQUENCES):
            return None, None
        return None, WEIGHT.checked(array.descr, "the dtype of weights")
    dtype = WEIGHT.checked(array.descr, "the dtype of weights")
    if not cnp.PyArray_SAMESHAPE(array, values):
        raise ValueError(
            f"weights must have the shape of the values, {shape_of(values)}, or be empty; got {shape_of(array)}"
        )
    return array, dtype


cpdef checked_size(size):
    """Returns the number of bins, which may come as an integer or as an array of one."""
    if type(size) is not int and (isinstance(size, SEQUENCES) or np.ndim(size)):
        array = as_array(size, "size")
        if array.size != 1:
            raise ValueError(f"size must be an integer or an array of one; got shape {array.shape}")
        size = array.item()
    return checked_count(size, "size")


cpdef bint drops_invalid(invalid) except -1:
    if isinstance(invalid, str):
        if invalid == "raise":
            return False
        if invalid == "drop":
            return True
    raise ValueError(f'invalid must be "raise" or "drop"; got {invalid!r}')


cpdef cnp.dtype sum_dtype(cnp.dtype weights, dtype, cnp.dtype out=None, cnp.dtype of_counts=INT64):
    """Returns the result's dtype, from that of the weights, the `dtype` argument and the dtype of `out`."""
    if weights is None:
        return result_dtype(dtype, out, of_counts)
    weights = WEIGHT.checked(weights, "the dtype of weights")
    if not is_float(weights):
        return result_dtype(dtype, out, INT64)
    cdef cnp.dtype chosen = result_dtype(dtype, out, FLOAT64 if weights is FLOAT64 else FLOAT32)
    if not is_float(chosen):
        raise TypeError(f"{weights} weights need a float result; got {chosen} from `dtype` or `out`")
    return chosen


cdef int summation_of(Call call, cnp.dtype weights, bint binary_output, bint deterministic, bint precise) except -1:
    """Returns the Summation that the options ask for, or that PyTorch's own setting does."""
    if binary_output:
        return Summation.BINARY
    if precise:
        return Summation.EXACT
    if deterministic or (weights is not None and is_float(weights) and call.wants_determinism()):
        return Summation.IN_ORDER
    return Summation.ANY_ORDER


def overflow_error(dtype):
    return OverflowError(f"a bin's total does not fit {dtype}; pass a wider or a float dtype")


cdef with_advice(error, str advice):
    """Returns a MemoryError that also says what to do."""
    return MemoryError(f"{error}; {advice}")


cpdef check_entries(cnp.ndarray values, str name, cnp.ndarray rows=None, row_count=0):
    """Raises a ValueError for the first entry that has a negative value or a row outside the matrix."""
    invalid = values < 0 if kernel("value_range")(values)[0] < 0 else None
    if rows is not None and rows.size:
        least, greatest = kernel("value_range")(rows)
        if least < 0 or greatest >= row_count:
            outside = rows < 0
            if greatest >= row_count:
                outside |= rows >= rows.dtype.type(row_count)
            invalid = outside if invalid is None else invalid | outside
    if invalid is None:
        return
    first = int(invalid.argmax())
    if rows is not None and values[first] >= 0:
        problem = f"entry {first} is in row {rows[first]}, outside the {row_count} rows of the dense shape"
    else:
        problem = f"{name}{position_of(first, shape_of(values))} is {values.flat[first]}, which is negative"
    raise ValueError(f'{problem}; pass invalid="drop" to skip such entries')


cdef Histogram new_histogram(Call call, tuple shape, cnp.dtype dtype, cnp.dtype values, int summation,
                             cnp.ndarray out):
    """Returns empty bins for a result of this shape and dtype. `out` is the view of that argument, or None."""
    cdef Histogram histogram = Histogram.__new__(Histogram)
    cdef Py_ssize_t last = len(shape) - 1
    histogram.summation, histogram.result_is_new = summation, out is None
    if out is not None:
        check_out_shape(out, shape)
    histogram.result = call.new_result(shape, dtype, True, ()) if out is None else out
    if values.itemsize == 1 and shape[last] > BYTE_VALUES:
        # Bins that no value can reach would only cost time and scratch memory.
        histogram.bins = new_zeros((*shape[:last], BYTE_VALUES), dtype)
    else:
        histogram.bins = histogram.result if out is None else new_zeros(shape, dtype)
    return histogram


@cython.final
@cython.no_gc
@cython.freelist(2)
cdef class Histogram:
    """A result under construction. Its bins are apart from `out`, which must stay untouched if the call fails."""

    cdef count(self, cnp.ndarray bins, cnp.ndarray values, cnp.ndarray weights, cnp.ndarray rows=None,
               cnp.ndarray row_starts=None):
        """Fills `bins`, which are some rows of self.bins. This is where every bincount meets its kernel."""
        cdef int verdicts = kernel("bincount")(values, weights, bins, self.summation, rows, row_starts)
        self.may_have_invalid_entries |= verdicts & Verdict.MAY_HAVE_INVALID_ENTRIES != 0
        self.overflowed |= verdicts & Verdict.OVERFLOWED != 0

    cdef finish(self):
        """Completes the result, or raises an OverflowError."""
        if self.overflowed:
            raise overflow_error(self.bins.descr)
        if self.bins is self.result:
            return
        if cnp.PyArray_SAMESHAPE(self.bins, self.result):
            copy_into(self.result, self.bins)
            return
        copy_into(self.result[..., :BYTE_VALUES], self.bins)
        if not self.result_is_new:
            fill_with_zeros(self.result[..., BYTE_VALUES:])
