# NumPy arrays as the kernels see them.

cimport numpy as cnp
from libc.stdint cimport int64_t

from cannops._ext.core.machine cimport trailing_zeros
from cannops._ext.core.numbers cimport BF16, F16, F32, F64, OPAQUE, Kind

cdef struct Operand:
    char* data
    int64_t item  # The bytes of an element.
    Kind kind
    bint swapped  # The bytes are in the other order.
    bint usable  # The elements are native and aligned, so a leaf may address them.


cdef inline Kind kind_of(cnp.dtype dtype) noexcept:
    """Returns the kind of a dtype. bool counts as U8, and what the kernels can only move is OPAQUE."""
    cdef int number = dtype.type_num
    if cnp.PyTypeNum_ISINTEGER(number) or number == cnp.NPY_BOOL:
        return <Kind>(2 * trailing_zeros(dtype.itemsize) + <int>cnp.PyTypeNum_ISSIGNED(number))
    if number == cnp.NPY_FLOAT16:
        return F16
    if number == cnp.NPY_FLOAT32:
        return F32
    if number == cnp.NPY_FLOAT64:
        return F64
    # bfloat16 is known by name, so that ml_dtypes need not be imported.
    return BF16 if cnp.PyTypeNum_ISUSERDEF(number) and (<object>dtype.typeobj).__name__ == "bfloat16" else OPAQUE


cdef inline int64_t size_of(cnp.ndarray array) noexcept:
    """Returns the number of elements. PyArray_SIZE does so by a call into NumPy, which a small operation feels."""
    cdef int64_t size = 1
    cdef int axis
    for axis in range(array.ndim):
        size *= array.shape[axis]
    return size


cdef inline Operand operand_of(cnp.ndarray array) noexcept:
    cdef Operand operand
    operand.data = cnp.PyArray_BYTES(array)
    operand.item = cnp.PyArray_ITEMSIZE(array)
    operand.kind = kind_of(array.descr)
    operand.swapped = cnp.PyArray_ISBYTESWAPPED(array)
    operand.usable = cnp.PyArray_ISALIGNED(array) and not operand.swapped
    return operand
