# Bincount's entry points: from arrays to a job, and from a job to windows of bins.

cimport numpy as cnp
from libc.stdint cimport int8_t, int64_t
from libc.string cimport memcpy, memset

from cannops._ext.bincount.entries cimport (
    COUNT, DOUBLE_SUM, EQUAL, FLOAT_SUM, LIMBS, LISTED, MARK, NEGATIVE_VALUE, OFFSETS, ONE_ROW, OVERFLOW, ROW_OUTSIDE,
    BincountJob, Column, Totals, Window, column_of, first_bin, window_bins,
)
from cannops._ext.bincount.limbs cimport (
    CARRY_PLANES, EXTRA_PLANES, LimbFormat, any_exponents, limb_format, store_limbs,
)
from cannops._ext.bincount.options cimport BINARY, EXACT, IN_ORDER, PARTITION, ROWS, Summation, Tuning
from cannops._ext.bincount.partition cimport count_by_partition
from cannops._ext.bincount.strategies cimport (
    Counting, choose_schedule, count_by_rows, count_privately, new_tables, repays_a_scan, rows_look_sorted,
)
from cannops._ext.bincount.tables cimport merge_cells
from cannops._ext.core.convert cimport GROUP
from cannops._ext.core.machine cimport CANNOPS_COMPILED_ISA, FloatMode, enter_ieee_mode, leave_ieee_mode
from cannops._ext.core.numbers cimport F64, I8, Kind, is_integer
from cannops._ext.core.operands cimport Operand, kind_of, operand_of
from cannops._ext.core.overlap cimport apart_from
from cannops._ext.core.structs cimport SparseBincountTilingData
from cannops._ext.extremes.scan cimport Extremes, find_extremes

cnp.import_array()

__all__ = ["bincount", "totals_merge", "totals_planes", "totals_store", "totals_update"]
ISA = CANNOPS_COMPILED_ISA.decode()

cdef int8_t ONE = 1
cdef Tuning DEFAULT_TUNING = Tuning()


cdef int count_window(const BincountJob* job, Window window, bint rows_in_order) except -1:
    """Returns what it findings."""
    cdef list owner = []
    cdef Counting run
    cdef int k, findings = 0
    run.job, run.window = job, window
    run.schedule = choose_schedule(job, &window, rows_in_order)
    run.tables = new_tables(owner, job, &run.schedule)
    if job.outcome:
        job.outcome.strategy = run.schedule.strategy
    if run.schedule.strategy == PARTITION:
        count_by_partition(&run, owner)
    else:
        with nogil:
            if run.schedule.strategy == ROWS:
                count_by_rows(&run)
            else:
                count_privately(&run)
    for k in range(run.schedule.threads):
        findings |= run.tables[k].findings
    if run.schedule.strategy == ROWS and findings & ROW_OUTSIDE:  # the rows were not sorted after all
        del owner[:]
        memset(job.out.data + first_bin(job, &window) * job.out.item, 0, window_bins(&window) * job.out.item)
        return count_window(job, window, False)
    return findings


cdef int run_bincount(const BincountJob* job) except -1:
    """Returns what it findings. With several windows, ROW_OUTSIDE may be a row of another window."""
    cdef int64_t columns = min(job.size, job.tuning.window_bins), row = 0, column
    cdef int64_t rows = job.tuning.window_bins // max(columns, 1)
    cdef bint rows_in_order = job.row_source != ONE_ROW and columns == job.size
    cdef int findings = 0
    if job.tiling.num_values == 0:
        return 0
    if job.row_count == 0 or job.size == 0:
        return NEGATIVE_VALUE | ROW_OUTSIDE  # for all that is known: nothing has been read
    if job.row_source == LISTED:
        rows_in_order = rows_in_order and job.row_count <= rows and rows_look_sorted(job)
    while row < job.row_count:
        column = 0
        while column < job.size:
            findings |= count_window(
                job, Window(row, min(rows, job.row_count - row), column, min(columns, job.size - column)),
                rows_in_order,
            )
            column += columns
        row += rows
    return findings


cdef void clear_job(BincountJob* job, Tuning tuning) noexcept:
    memset(job, 0, sizeof(BincountJob))
    job.tuning = (tuning or DEFAULT_TUNING).limits
    if tuning is not None:
        job.outcome = &tuning.outcome


cdef int start_bincount(BincountJob* job, cnp.ndarray values, cnp.ndarray weights, Summation summation) except -1:
    """Fills in the entries and the cell. `job` has its bins and its destination, and is otherwise zeros."""
    cdef Extremes exponents
    cdef Kind kind
    job.tiling = SparseBincountTilingData(values.shape[0], 1, 1)
    job.values = column_of(values)
    if summation == BINARY or (weights is None and values.shape[0] < job.tuning.count_limit):
        job.cell = MARK if summation == BINARY else COUNT
        return 0
    if weights is None:
        job.weights = Column(Operand(<char*>&ONE, 1, I8, False, True), 0, False)
    elif weights.ndim == 1 and weights.shape[0] == values.shape[0]:
        job.weights = column_of(weights)
    else:
        raise ValueError("weights and values differ in shape")
    kind = job.weights.operand.kind
    if summation != EXACT and not is_integer(kind):
        job.cell = DOUBLE_SUM if job.out.kind == F64 else FLOAT_SUM
        job.ordered = summation == IN_ORDER
        return 0
    exponents = any_exponents(kind)
    if not is_integer(kind) and repays_a_scan(job, limb_format(kind, exponents).data_planes):
        exponents = find_extremes(weights)
        if job.totals.limbs:  # its planes begin at multiples of 32 bits
            exponents.low = max(min(exponents.low, exponents.high) - 1, 0) // 32 * 32 + 1
    job.cell = LIMBS
    job.form = limb_format(kind, exponents)
    return 0


def bincount(cnp.ndarray values not None, cnp.ndarray weights, cnp.ndarray out not None, Summation summation,
             cnp.ndarray rows=None, cnp.ndarray row_starts=None, bytes blob=None, Tuning tuning=None):
    """Counts 1-D values into `out`, which is zeroed, native and packed, of shape (size,) or (rows, size).

    An entry's row comes from `rows`, or from `row_starts` (packed int64, checked by the caller), or else the
    rows are equally long. `blob`, a SparseBincountTilingData that the caller has checked, says how many entries
    to read and how far apart their rows are. Returns whether an entry may be invalid, and whether a result
    overflowed.
    """
    cdef BincountJob job
    cdef int findings
    clear_job(&job, tuning)
    job.out = operand_of(out)
    job.row_count, job.size = out.shape[0] if out.ndim == 2 else 1, out.shape[out.ndim - 1]
    job.row_source = EQUAL if job.row_count > 1 else ONE_ROW
    start_bincount(&job, values, weights, summation)
    if blob is not None:
        if len(blob) != sizeof(SparseBincountTilingData):
            raise ValueError("blob is not a SparseBincountTilingData")
        memcpy(&job.tiling, <const char*>blob, sizeof(SparseBincountTilingData))
    if rows is not None:
        job.row_source, job.rows = LISTED, column_of(rows)
        job.rows.stride *= job.tiling.indices_col_num if job.tiling.num_values > 1 else 1
    elif row_starts is not None:
        job.row_source, job.row_starts = OFFSETS, <const int64_t*>row_starts.data
    findings = run_bincount(&job)
    return findings & (NEGATIVE_VALUE | ROW_OUTSIDE) != 0, findings & OVERFLOW != 0


# An accumulator's totals are a packed int64 array of shape (planes, size), with planes for any weight that
# `widest` can hold: float32, float64, or uint64 for integers and counts.

cdef LimbFormat totals_format(cnp.dtype widest) noexcept:
    cdef Kind kind = kind_of(widest)
    return limb_format(kind, any_exponents(kind))


def totals_planes(cnp.dtype widest not None):
    cdef LimbFormat form = totals_format(widest)
    return form.data_planes + (EXTRA_PLANES if form.nonfinite else CARRY_PLANES)


def totals_update(cnp.ndarray totals not None, cnp.dtype widest not None, cnp.ndarray values not None,
                  cnp.ndarray weights, Tuning tuning=None):
    """Drops invalid values."""
    cdef BincountJob job
    clear_job(&job, tuning)
    job.totals = Totals(<int64_t*>totals.data, totals_format(widest))
    job.row_count, job.size = 1, totals.shape[1]
    start_bincount(&job, values, weights, EXACT)
    run_bincount(&job)


def totals_merge(cnp.ndarray totals not None, cnp.dtype widest not None, cnp.ndarray other not None):
    cdef BincountJob job
    cdef int64_t size = totals.shape[1]
    cdef int planes = totals.shape[0]
    job.cell, job.form = LIMBS, totals_format(widest)
    other = apart_from(other, totals, False)
    with nogil:
        merge_cells(&job, totals.data, other.data, size, planes, size)


def totals_store(cnp.ndarray totals not None, cnp.dtype widest not None, cnp.ndarray out not None):
    """Returns whether a result overflowed."""
    cdef LimbFormat form = totals_format(widest)
    cdef Operand result = operand_of(out)
    cdef FloatMode host_mode
    cdef int64_t start = 0, size = totals.shape[1]
    cdef int planes = totals.shape[0]
    cdef bint fits = True
    with nogil:
        enter_ieee_mode(&host_mode)
        while start < size:
            fits &= store_limbs(<int64_t*>totals.data + start, size, planes, &form,
                                min(size - start, <int64_t>GROUP), result.kind, result.data + start * result.item)
            start += GROUP
        leave_ieee_mode(&host_mode)
    return not fits
