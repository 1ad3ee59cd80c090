# The checks that the operators' rules share.

cimport cython
cimport numpy as cnp

from cannops._ext.calls.views cimport shape_of

import numpy as np

from cannops._base.arrays.tensors import check_concrete
from cannops._base.checks import checked_int
from cannops._base.dtypes import NUMBERS, as_dtype

cnp.import_array()


@cython.final
cdef class DTypeCheck:
    """`as_dtype` for one DTypeSet, which remembers the spellings that it has accepted."""

    def __init__(self, allowed):
        self.allowed, self.accepted = allowed, {}
        builtin = {np.dtype(name).num: np.dtype(name) for name in allowed.names if name != "bfloat16"}
        self.by_type_number = tuple([builtin.get(number) for number in range(max(builtin) + 1)])

    cdef cnp.dtype checked(self, spec, str name):
        """Returns the one object for the native dtype that `spec` stands for, so `is` can compare two answers."""
        cdef int number = (<cnp.dtype>spec).type_num if isinstance(spec, cnp.dtype) else -1
        if 0 <= number < len(self.by_type_number) and self.by_type_number[number] is spec:
            return <cnp.dtype>spec
        try:
            return self.accepted[spec]
        except (KeyError, TypeError):
            pass
        dtype = as_dtype(spec, name, self.allowed)
        if isinstance(spec, (cnp.dtype, str, type)) or type(spec).__module__ == "torch":
            self.accepted[spec] = dtype
        return dtype


cdef DTypeCheck NUMBER = DTypeCheck(NUMBERS)


cpdef tuple broadcast_shape(tuple first, tuple second):
    """Returns the shape that both broadcast to, or None if they clash. Dask's unknown extent, NaN, fits any.

    np.broadcast_shapes stops at 32 axes, and reports a huge result as a clash.
    """
    if len(first) < len(second):
        first, second = second, first
    if first is second or not second or first == second:
        return first
    cdef list shape = list(first)
    cdef Py_ssize_t axis = len(first) - len(second)
    for extent in second:
        if shape[axis] == 1:
            shape[axis] = extent
        elif extent != 1 and abs(extent - shape[axis]) > 0:
            return None
        axis += 1
    return tuple(shape)


cdef cnp.dtype result_dtype(dtype, cnp.dtype out, cnp.dtype default, DTypeCheck allowed=NUMBER):
    """Returns `dtype` if it is given, else the dtype of `out` if there is one, and else the default."""
    if dtype is None:
        return default if out is None else allowed.checked(out, "the dtype of out")
    cdef cnp.dtype chosen = allowed.checked(dtype, "dtype")
    if out is not None and out is not chosen and out.newbyteorder("=") != chosen:
        raise TypeError(f"out must have dtype {chosen}, as `dtype` asks; got {out}")
    return chosen


cpdef check_out_shape(cnp.ndarray out, tuple shape):
    if shape_of(out) != shape:
        raise ValueError(f"out must have shape {shape}; got {shape_of(out)}")


cdef checked_count(value, str name):
    """Returns an integer that is not negative as a Python int."""
    if type(value) is int and value >= 0:
        return value
    check_concrete(value, name)
    return checked_int(value, name)
