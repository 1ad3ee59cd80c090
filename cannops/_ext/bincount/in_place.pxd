# Bincount's IN_PLACE strategy. A few entries go straight into the result, in less time than a table takes to set up.

from libc.stdint cimport int64_t, uint32_t, uint64_t

from cannops._ext.bincount.columns cimport fetch
from cannops._ext.bincount.entries cimport read_offsets
from cannops._ext.bincount.job cimport BLOCK, COUNT, DOUBLE_SUM, FLOAT_SUM, ONE_ROW, BincountJob, has_groups
from cannops._ext.bincount.options cimport AUTOMATIC, IN_PLACE, Outcome
from cannops._ext.core.convert cimport as_doubles, as_floats
from cannops._ext.core.machine cimport FloatMode, enter_ieee_mode, leave_ieee_mode
from cannops._ext.core.numbers cimport F32, I64, Kind
from cannops._ext.core.threads cimport BRIEF_WORK

ctypedef fused bin_value:
    int64_t
    float
    double


cdef inline bint suits_in_place(const BincountJob* job) noexcept nogil:
    """Tells whether the job has one brief row, whose sums are formed in the result's own type."""
    cdef bint is_brief = job.tuning.strategy == AUTOMATIC and job.tiling.num_values <= BRIEF_WORK
    return (
        (is_brief or job.tuning.strategy == IN_PLACE) and job.row_source == ONE_ROW
        and job.size <= job.tuning.window_bins and not has_groups(job) and not job.source
        and not (job.accumulates and job.cell == COUNT)  # That could overflow.
        and (job.out.kind == I64 if job.cell == COUNT else job.out.kind == F32 if job.cell == FLOAT_SUM
             else job.cell == DOUBLE_SUM)
    )


cdef inline void add_to_bins(bin_value* bins, uint32_t size, const uint32_t* keys, const bin_value* weights,
                             int64_t n) noexcept nogil:
    """Adds the weights whose keys are below `size`. Integer bins count, and read no weights."""
    cdef int64_t i
    for i in range(n):
        if keys[i] < size:
            if bin_value is int64_t:
                bins[keys[i]] += 1
            else:
                bins[keys[i]] += weights[i]


cdef inline int count_in_place(const BincountJob* job) noexcept nogil:
    """Adds all entries in their order, and returns its findings."""
    cdef uint32_t keys[BLOCK]
    cdef uint64_t fetched[BLOCK]
    cdef double converted[BLOCK]
    cdef const char* weights
    cdef FloatMode host_mode
    cdef Kind kind = job.weights.operand.kind
    cdef int64_t n, start = 0
    cdef int findings = 0
    while start < job.tiling.num_values:
        n = min(job.tiling.num_values - start, <int64_t>BLOCK)
        findings |= read_offsets(&job.values, start, n, 0, job.size, job.size, keys)
        if job.cell == COUNT:
            add_to_bins(<int64_t*>job.out.data, job.size, keys, <const int64_t*>NULL, n)
        else:
            weights = fetch(&job.weights, start, n, fetched)
            enter_ieee_mode(&host_mode)
            if job.cell == FLOAT_SUM:
                add_to_bins(<float*>job.out.data, job.size, keys, as_floats(weights, kind, n, <float*>converted), n)
            else:
                add_to_bins(<double*>job.out.data, job.size, keys, as_doubles(weights, kind, n, converted), n)
            leave_ieee_mode(&host_mode)
        start += n
    if job.outcome:
        job.outcome[0] = Outcome(IN_PLACE, 1)
    return findings
