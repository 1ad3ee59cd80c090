# The range of an array's values, which the operators check before they write.

cimport numpy as cnp
from cannops._ext.core.machine cimport CANNOPS_COMPILED_ISA
from cannops._ext.extremes.scan cimport Extremes, find_extremes

cnp.import_array()

__all__ = ["all_finite", "value_range"]
ISA = CANNOPS_COMPILED_ISA.decode()


def value_range(cnp.ndarray integers not None):
    """Returns the least and the greatest value, or (0, 0) if there is none. uint64 is capped at 2^63 - 1."""
    cdef Extremes found = find_extremes(integers, True)
    if found.low > found.high:
        return 0, 0
    return found.low, found.high


def all_finite(cnp.ndarray floats not None):
    return not find_extremes(floats, True).nonfinite
