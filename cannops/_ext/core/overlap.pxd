cimport numpy as cnp

cdef bint may_overwrite(cnp.ndarray source, cnp.ndarray out, bint in_step) except -1
cpdef cnp.ndarray apart_from(cnp.ndarray source, cnp.ndarray out, bint in_step)
