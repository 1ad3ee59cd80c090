cimport numpy as cnp
from libc.stdint cimport int64_t

from cannops._ext.reductions.reducer cimport Reducer

cdef struct BoxedAxis:  # An axis of a tile's valid region. Its steps count elements.
    int64_t length
    int64_t box  # A power of two, or 0 if the axis is not cut into boxes.
    int64_t inner  # The step inside a box.
    int64_t outer  # The step between boxes.

cdef int reduce_tiles(const Reducer* reducer, cnp.ndarray out, cnp.ndarray tiles, BoxedAxis kept,
                      BoxedAxis reduced) except -1
