# An accumulator's totals: a packed int64 array of shape (planes, size), with planes for any weight that the dtype
# `widest` can hold. That is float32, float64, or uint64 for integers and counts.

cimport numpy as cnp
from libc.stdint cimport int64_t

from cannops._ext.bincount.job cimport LIMBS, BincountJob
from cannops._ext.bincount.limbs cimport LimbFormat, any_exponents, limb_format, store_limbs
from cannops._ext.bincount.results cimport merge_cells
from cannops._ext.core.convert cimport GROUP
from cannops._ext.core.machine cimport shared_store
from cannops._ext.core.numbers cimport Kind, part_start
from cannops._ext.core.operands cimport kind_of
from cannops._ext.core.threads cimport TASKS_PER_THREAD, Worker, share_out, should_stop, team_size

cdef enum:
    TOTALS_GRAIN = 1 << 16  # So many limbs repay a thread.

cdef struct TotalsPass:  # It goes over all bins, and either adds `other` to them or stores them in job.out.
    BincountJob* job
    int planes
    const int64_t* other
    int64_t tasks
    int64_t overflowed


cdef inline LimbFormat totals_format(cnp.dtype widest) noexcept:
    cdef Kind kind = kind_of(widest)
    return limb_format(kind, any_exponents(kind))


cdef inline void pass_over_bins(void* context, int64_t task, Worker* worker) noexcept nogil:
    cdef TotalsPass* work = <TotalsPass*>context
    cdef const BincountJob* job = work.job
    cdef int64_t n, start = part_start(job.size, work.tasks, task), stop = part_start(job.size, work.tasks, task + 1)
    while start < stop and not should_stop(worker, GROUP):
        n = min(stop - start, <int64_t>GROUP)
        if work.other:
            merge_cells(job, <char*>(job.totals.limbs + start), <const char*>(work.other + start), job.size,
                        work.planes, n)
        elif not store_limbs(job.totals.limbs + start, job.size, work.planes, &job.form, n, job.out.kind,
                             job.out.data + start * job.out.item):
            shared_store(&work.overflowed, True)
        start += n


cdef inline int pass_over_totals(BincountJob* job, int planes, const int64_t* other) except -1:
    """Adds `other` to the totals or, if it is NULL, stores them in job.out. Returns whether a result overflowed."""
    cdef int threads = team_size(job.size * planes, TOTALS_GRAIN)
    cdef TotalsPass work = TotalsPass(job, planes, other, threads * TASKS_PER_THREAD if threads > 1 else 1, False)
    job.cell, job.form = LIMBS, job.totals.form
    with nogil:
        share_out(pass_over_bins, &work, work.tasks, threads, job.interruptible)
    return work.overflowed
