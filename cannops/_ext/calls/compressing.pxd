cimport numpy as cnp

from cannops._ext.calls.call cimport Call
from cannops._ext.calls.entries cimport Entries

cpdef tuple sparse_shape(tuple shape, int trailing_rank)
cdef sparse_result(Call call, Entries entries, tuple shape, cnp.dtype dtype)
