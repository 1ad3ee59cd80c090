"""The thread count, and the one parallel region."""

from cython.parallel cimport prange, threadid
from libc.stdint cimport int64_t

from cannops._ext.core.machine cimport FloatMode, enter_ieee_mode, leave_ieee_mode

cdef extern from "threads.h" nogil:
    const bint CANNOPS_HAS_OPENMP
    int omp_get_max_threads()
    int omp_get_num_procs()

cdef extern from "<pthread.h>" nogil:
    int pthread_atfork(void (*prepare)() noexcept nogil, void (*parent)() noexcept nogil,
                       void (*child)() noexcept nogil)

OPENMP = CANNOPS_HAS_OPENMP
THREAD_LIMIT = MAX_THREADS

cdef int requested = 0  # by set_num_threads; 0 leaves the choice to the environment
cdef int openmp_limit_at_request = 0
cdef int quota = 0  # whole CPUs that the default may use; 0 leaves it to OMP_NUM_THREADS
cdef bint forked = False


cdef void note_fork() noexcept nogil:
    global forked
    forked = True


pthread_atfork(NULL, NULL, note_fork)


cdef int allowed_threads() noexcept nogil:
    # OpenMP's pool does not survive a fork, and a child that waits for it hangs.
    if forked or not CANNOPS_HAS_OPENMP:
        return 1
    # Read on each call, because threadpoolctl changes it.
    cdef int openmp_limit = min(omp_get_max_threads(), <int>MAX_THREADS)
    if requested:
        return min(requested, openmp_limit) if openmp_limit < openmp_limit_at_request else requested
    return min(openmp_limit, quota, omp_get_num_procs()) if quota else openmp_limit


cdef int team_size(int64_t work, int64_t grain) noexcept nogil:
    """Threads for `work` units, where `grain` units repay waking one thread."""
    if work < 2 * grain:
        return 1
    return <int>min(work // grain, <int64_t>allowed_threads())


cdef void run_task(Task task, void* job, int64_t index, int thread) noexcept nogil:
    cdef Worker worker = Worker(thread)
    cdef FloatMode host_mode
    enter_ieee_mode(&host_mode)
    task(job, index, &worker)
    leave_ieee_mode(&host_mode)


cdef int share_out(Task task, void* job, int64_t count, int threads) except -1 nogil:
    """Runs tasks 0 to count - 1, in any order, on at most `threads` threads."""
    cdef int64_t index
    if threads == 1 or count == 1:
        for index in range(count):
            run_task(task, job, index, 0)
    else:
        for index in prange(count, num_threads=threads, schedule="dynamic"):
            run_task(task, job, index, threadid())
    return 0


def configure(int cpu_quota, bint in_forked_child):
    global quota, forked
    quota = cpu_quota
    forked = forked or in_forked_child


def request_threads(int count):
    global requested, openmp_limit_at_request
    requested = count
    openmp_limit_at_request = omp_get_max_threads()


def thread_count():
    return allowed_threads()
