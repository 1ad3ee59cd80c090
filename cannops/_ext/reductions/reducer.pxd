# What kernels.pyx.tp hands to the driver for each reduction and dtype, in a capsule. driver.pyx explains the steps.

from libc.stdint cimport int64_t

cdef struct Span:  # An axis of a block. Its strides count elements.
    int64_t length
    int64_t source_stride
    int64_t total_stride

cdef struct Reducer:
    void (*start)(char* totals, int64_t n) noexcept nogil
    # Takes n packed elements into n totals, once for each of `steps` in rising order, and all that for each of `runs`.
    void (*fold)(char* totals, const char* source, int64_t n, const Span* steps, const Span* runs) noexcept nogil
    # Joins each two neighbouring groups of `width` totals into one group of `out`.
    void (*pair_up)(char* out, const char* totals, int64_t pairs, int64_t width) noexcept nogil
    void (*finish)(char* out, char* totals, int64_t n) noexcept nogil
    int total_size  # In bytes.
    int lanes
    bint rounds  # The order of the elements shows in the result.
