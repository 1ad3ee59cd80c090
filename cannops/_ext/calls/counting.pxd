cimport cython
cimport numpy as cnp

from cannops._ext.calls.call cimport Call


@cython.final
@cython.no_gc
cdef class Histogram:
    cdef cnp.ndarray result  # The view of the call's result.
    cdef cnp.ndarray bins  # What the kernel fills: the result itself, or zeros that are copied to it in the end.
    cdef bint result_is_new
    cdef int summation
    cdef bint may_have_invalid_entries, overflowed

    cdef count(self, cnp.ndarray bins, cnp.ndarray values, cnp.ndarray weights, cnp.ndarray rows=*,
               cnp.ndarray row_starts=*)
    cdef finish(self)


cdef Histogram new_histogram(Call call, tuple shape, cnp.dtype dtype, cnp.dtype values, int summation,
                             cnp.ndarray out)
cpdef cnp.ndarray read_values(Call call, values, str name)
cdef cnp.ndarray read_indices(Call call, indices, str name)
cpdef tuple read_weights(Call call, weights, cnp.ndarray values)
cpdef checked_size(size)
cpdef bint drops_invalid(invalid) except -1
cpdef cnp.dtype sum_dtype(cnp.dtype weights, dtype, cnp.dtype out=*, cnp.dtype of_counts=*)
cdef int summation_of(Call call, cnp.dtype weights, bint binary_output, bint deterministic, bint precise) except -1
cpdef check_entries(cnp.ndarray values, str name, cnp.ndarray rows=*, row_count=*)
cdef with_advice(error, str advice)
