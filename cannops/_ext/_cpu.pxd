from libc.stdint cimport int64_t

cdef enum:
    MAX_THREADS = 1024

cdef int team_size(int64_t work, int64_t grain) noexcept nogil
