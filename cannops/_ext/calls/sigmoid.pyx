# The call path of sigmoid.

cimport numpy as cnp

from cannops._ext.calls.call cimport Call, begin_call, kernel
from cannops._ext.calls.checks cimport DTypeCheck, check_out_shape
from cannops._ext.calls.views cimport shape_of

import functools

from cannops._base.arrays import LazyArrayError
from cannops._base.dtypes import FLOATS, as_dtype

cnp.import_array()

cdef DTypeCheck FLOAT = DTypeCheck(FLOATS)


cpdef tuple rule(tuple shape, dtype):
    """Returns the shape and dtype of the result for an x of this shape and dtype."""
    return shape, FLOAT.checked(dtype, "the dtype of x")


def compiled(lazy_sigmoid):
    """Returns the public function, which has the name, signature and docstring of the one for Dask arrays."""

    @functools.wraps(lazy_sigmoid)
    def sigmoid(x, /, *, out=None):
        try:
            return compute(x, out)
        except LazyArrayError:
            pass
        return lazy_sigmoid(x, out=out)

    return sigmoid


cdef compute(x, out):
    cdef cnp.ndarray source, target
    cdef Call call = begin_call()
    try:
        source = call.read(x, "x")
        shape, dtype = rule(shape_of(source), source.descr)
        if out is None:
            target = call.allocate(shape, dtype)
        else:
            target = call.write(out)
            if target.descr is not dtype:
                as_dtype(target.descr, "the dtype of out", (dtype,))
            check_out_shape(target, shape)
        kernel("sigmoid")(source, target)
        return call.result_or_scalar()
    finally:
        call.end()
