# Kernels cut their work into numbered tasks and hand them to share_out.

from libc.stdint cimport int64_t

cdef enum:
    MAX_THREADS = 1024
    TASKS_PER_THREAD = 8  # So many even out threads of unequal speed.

cdef struct Worker:  # A thread at work on a job.
    int index  # It is below the job's thread count, to index scratch memory.

ctypedef void (*Task)(void* job, int64_t index, Worker* worker) noexcept nogil

cdef int team_size(int64_t work, int64_t grain) noexcept nogil
cdef int share_out(Task task, void* job, int64_t count, int threads) except -1 nogil
