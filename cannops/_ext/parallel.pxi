# The one parallel region. Kernels cut their work into numbered tasks and hand them to share_out.

ctypedef void (*Task)(void* job, int64_t index, int thread) noexcept nogil


cdef void run_task(Task task, void* job, int64_t index, int thread) noexcept nogil:
    cdef FloatMode host_mode
    enter_ieee_mode(&host_mode)
    task(job, index, thread)
    leave_ieee_mode(&host_mode)


cdef void share_out(Task task, void* job, int64_t count, int threads) noexcept nogil:
    """Runs tasks 0 to count - 1, in any order. `thread` is below `threads`, to index scratch memory."""
    cdef int64_t index
    if threads == 1 or count == 1:
        for index in range(count):
            run_task(task, job, index, 0)
    else:
        for index in prange(count, num_threads=threads, schedule="dynamic"):
            run_task(task, job, index, threadid())


cdef inline int64_t part_start(int64_t total, int64_t parts, int64_t part) noexcept nogil:
    """Where a part begins when `total` is cut evenly."""
    return part * (total // parts) + min(part, total % parts)
