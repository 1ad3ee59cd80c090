# A Python number as an element of an array: an instruction's scalar, or an operand of gcd.

cimport numpy as cnp
from libc.math cimport fabs
from libc.stdint cimport UINT64_MAX, int8_t, int16_t, int32_t, int64_t, uint64_t

from cannops._ext.core.convert cimport store_doubles
from cannops._ext.core.machine cimport FloatMode, enter_ieee_mode, leave_ieee_mode
from cannops._ext.core.numbers cimport Kind, is_integer, is_signed, item_size, precision

cdef extern from "Python.h":
    long long PyLong_AsLongLongAndOverflow(object number, int* overflow)


cdef inline bint store_plain_scalar(scalar, Kind kind, uint64_t* element) except -1:
    """Stores a Python float, rounded once, or an int that fits, which for a float kind is one below 2^53.

    Returns False for any other scalar. It takes whatever `plain_scalar` returns.
    """
    cdef int overflow = 0
    cdef int64_t whole = PyLong_AsLongLongAndOverflow(scalar, &overflow) if type(scalar) is int else 0
    cdef double real = <double>scalar if type(scalar) is float else whole
    cdef FloatMode host_mode
    if kind == Kind.U64 and overflow > 0 and scalar <= UINT64_MAX:
        element[0] = scalar
        return True
    if is_integer(kind):
        if type(scalar) is not int or overflow or (whole < 0 and not is_signed(kind)):
            return False
        if item_size(kind) == 1:
            (<int8_t*>element)[0] = <int8_t>whole
        elif item_size(kind) == 2:
            (<int16_t*>element)[0] = <int16_t>whole
        elif item_size(kind) == 4:
            (<int32_t*>element)[0] = <int32_t>whole
        else:
            element[0] = whole
        return (~whole if whole < 0 else whole) >> min(precision(kind), 63) == 0
    if type(scalar) is not float and (type(scalar) is not int or overflow or fabs(real) >= 2.0**53):
        return False
    enter_ieee_mode(&host_mode)
    store_doubles(&real, 1, kind, <char*>element)
    leave_ieee_mode(&host_mode)
    return True
