# Kernels cut their work into numbered tasks and hand them to share_out. threads.pyx says who runs them.

from libc.stdint cimport int64_t

from cannops._ext.core.machine cimport shared_load

cdef enum:
    MAX_THREADS = 1024
    TASKS_PER_THREAD = 8  # So many even out threads of unequal speed.
    BRIEF_WORK = 2048  # So few elements are done with the GIL held, as letting go of it would be much of their time.
    WATCHED_WORK = 1 << 14  # So many elements take far longer than a look at the clock.

cdef struct Worker:  # A thread at work on a job.
    int index  # It is below the job's thread count, to index scratch memory.
    bint watches_signals
    int64_t* stopped
    int64_t unwatched  # The work since it last looked at the clock.

ctypedef void (*Task)(void* job, int64_t index, Worker* worker) noexcept nogil

cdef int team_size(int64_t work, int64_t grain) noexcept nogil
cdef int share_out(Task task, void* job, int64_t count, int threads, bint interruptible) except -1 nogil
cdef void watch_signals(Worker* worker) noexcept nogil


cdef inline bint should_stop(Worker* worker, int64_t work) noexcept nogil:
    """Tells whether a signal handler has raised, after `work` more elements. If so, the task just returns."""
    worker.unwatched += work
    if worker.watches_signals and worker.unwatched >= WATCHED_WORK:
        worker.unwatched = 0
        watch_signals(worker)
    return shared_load(worker.stopped)
