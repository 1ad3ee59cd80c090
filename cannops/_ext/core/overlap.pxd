cimport numpy as cnp

cpdef cnp.ndarray apart_from(cnp.ndarray source, cnp.ndarray out, bint in_step)
