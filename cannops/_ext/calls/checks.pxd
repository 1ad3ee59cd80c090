cimport cython
cimport numpy as cnp


@cython.final
cdef class DTypeCheck:
    cdef object allowed
    cdef tuple by_type_number
    cdef dict accepted

    cdef cnp.dtype checked(self, spec, str name)


cpdef tuple broadcast_shape(tuple first, tuple second)
cdef cnp.dtype result_dtype(dtype, cnp.dtype out, cnp.dtype default, DTypeCheck allowed=*)
cpdef check_out_shape(cnp.ndarray out, tuple shape)
cdef checked_count(value, str name)


cdef inline bint is_float(cnp.dtype number) noexcept:
    """Tells a float from an integer or bool. NumPy itself does not know that bfloat16 is one."""
    return not cnp.PyTypeNum_ISINTEGER(number.type_num) and number.type_num != cnp.NPY_BOOL
