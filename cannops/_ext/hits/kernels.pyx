# The bins that entries hit, for the bincounts that must not take time or memory for every bin.

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t
from libc.string cimport memset

from cannops._ext.bincount.arguments cimport Axes, elements_in, flat_column, indices_of, take_entries_in_order
from cannops._ext.bincount.columns cimport Step, set_index
from cannops._ext.bincount.job cimport BincountJob
from cannops._ext.bincount.options cimport AUTOMATIC, BINARY, EXACT, OVERFLOWED, Outcome, Summation, Tuning
from cannops._ext.bincount.schedule cimport PAGE
from cannops._ext.bincount.strategies cimport scratch
from cannops._ext.core.machine cimport CACHE_LINE, CANNOPS_COMPILED_ISA
from cannops._ext.core.numbers cimport BF16, F16
from cannops._ext.core.operands cimport Operand, operand_of, size_of
from cannops._ext.core.threads cimport BRIEF_WORK, TASKS_PER_THREAD, Task, share_out, team_size
from cannops._ext.core.walk cimport MAX_AXES
from cannops._ext.hits.journal cimport Journal, add_with_journal, has_float_weights, places_repeat, take_back
from cannops._ext.hits.places cimport Locating, Transfer, locate_some, lowest_bin, transfer_some
from cannops._ext.hits.runs cimport COUNTERS_BYTES, Runs, Share, share_segments, sort_task, store_task
from cannops._ext.hits.segments cimport Segments, count_part, distribute_part, place_cursors, plan_segments

cnp.import_array()

__all__ = ["add_at_places", "fetch_places", "find_pattern", "find_places", "swap_places"]
ISA = CANNOPS_COMPILED_ISA.decode()

cdef enum:
    SORT_GRAIN = 1 << 13  # So many entries repay a thread for sorting,
    PLACES_GRAIN = 1 << 15  # and so many for finding or copying their places.
    SPARE_BYTES = 1 << 20  # A thread's spare buffer has no more,
    ALL_SPARE_BYTES = 1 << 24  # and those of all threads have no more together.

cdef Tuning DEFAULT_TUNING = Tuning()


cdef int run_tasks(Task task, void* context, int64_t tasks, int threads, int64_t work,
                   bint interruptible=True) except -1:
    if work <= BRIEF_WORK:
        return share_out(task, context, tasks, threads, interruptible)
    with nogil:
        return share_out(task, context, tasks, threads, interruptible)


cdef int64_t tasks_for(int threads) noexcept:
    return threads * TASKS_PER_THREAD if threads > 1 else 1


cdef int fill_segments(Segments* segments, list owner, int threads) except -1:
    """Gives the segments memory, and distributes the entries if they need that."""
    cdef int64_t entries = segments.job.tiling.num_values, work = entries + segments.count
    segments.values = scratch(owner, entries * segments.item, False)
    if segments.parts:
        segments.cursors.data = scratch(
            owner, segments.parts * segments.pitch * (8 if segments.cursors.wide else 4), True
        )
        run_tasks(count_part, segments, segments.parts, threads, work)
        run_tasks(place_cursors, segments, 1, 1, work)
        run_tasks(distribute_part, segments, segments.parts, threads, work)
    return 0


cdef int64_t sort_segments(Runs* runs, list owner, int threads) except -1:
    """Returns the number of runs."""
    cdef int64_t task, entries = runs.segments.job.tiling.num_values, item = runs.segments.item
    runs.tasks = min(tasks_for(threads), runs.segments.count)
    runs.capacity = min(entries, min(<int64_t>SPARE_BYTES, ALL_SPARE_BYTES // threads) // item)
    runs.sorter_bytes = COUNTERS_BYTES + runs.capacity * item + (PAGE if threads > 1 else 0)
    runs.sorter_bytes += -runs.sorter_bytes & (CACHE_LINE - 1)
    runs.sorters = scratch(owner, threads * runs.sorter_bytes, False)
    runs.shares = <Share*>scratch(owner, (runs.tasks + 1) * sizeof(Share), False)
    share_segments(runs)
    run_tasks(sort_task, runs, runs.tasks, threads, entries + runs.segments.count)
    for task in range(runs.tasks):
        runs.shares[task + 1].run += runs.shares[task].run
    return runs.shares[runs.tasks].run


def find_pattern(cnp.ndarray values not None, cnp.ndarray rows, cnp.ndarray row_starts, int64_t row_count,
                 int64_t least, int64_t size, bint drops, bint binary, allocate, Tuning tuning=None):
    """Finds the bins in [least, size) that the entries hit, as sorted CSR. Returns the bits of a Verdict.

    There is at least one row and one such bin. The entries and their rows are those of bincount_into_pattern. `drops`
    says that a value may lie outside. `allocate` is told how many bins were hit. It returns packed, native arrays for
    the starts of the rows, for the bins, and for the count of each, or for a 1 if `binary`; or None for the last.
    """
    cdef list owner = []
    cdef BincountJob job
    cdef Axes axes
    cdef Runs runs
    cdef cnp.ndarray starts, bins, counts
    memset(&job, 0, sizeof(job))
    memset(&runs, 0, sizeof(runs))
    take_entries_in_order(&job, &axes, values, rows, row_starts, row_count)
    job.size, job.tuning = size, (DEFAULT_TUNING if tuning is None else tuning).limits
    cdef int64_t work = job.tiling.num_values + row_count
    cdef int threads = team_size(work, SORT_GRAIN if job.tuning.strategy == AUTOMATIC else 1)
    runs.segments = plan_segments(&job, least, drops, threads)
    fill_segments(&runs.segments, owner, threads)
    cdef int64_t count = sort_segments(&runs, owner, threads)
    if tuning is not None:
        tuning.outcome = Outcome(AUTOMATIC, min(runs.segments.parts or threads, runs.tasks))
    starts, bins, counts = allocate(count)
    runs.row_starts, runs.bins, runs.binary = indices_of(starts), indices_of(bins), binary
    if counts is not None:
        runs.counts = operand_of(counts)
    run_tasks(store_task, &runs, runs.tasks, threads, work)
    set_index(runs.row_starts, row_count, count)
    return <int>OVERFLOWED if runs.overflowed else 0


def find_places(cnp.ndarray values not None, cnp.ndarray rows, cnp.ndarray row_starts, cnp.ndarray out not None,
                int bins_axis):
    """Returns the place in `out` of each entry, in the shape of `values`, and whether any entry has none.

    The entries and their rows are those of `bincount`.
    """
    cdef BincountJob job
    cdef Axes axes
    cdef Step row_axes[MAX_AXES]
    cdef cnp.ndarray places = cnp.PyArray_EMPTY(values.ndim, values.shape, cnp.NPY_INT64, 0)
    memset(&job, 0, sizeof(job))
    take_entries_in_order(&job, &axes, values, rows, row_starts, elements_in(out, 0, bins_axis))
    job.size = out.shape[bins_axis]
    cdef int threads = team_size(job.tiling.num_values, PLACES_GRAIN)
    cdef Locating work = Locating(&job, flat_column(out, 0, bins_axis, row_axes), out.strides[bins_axis],
                                  lowest_bin(out, bins_axis), <int64_t*>places.data, tasks_for(threads), False)
    run_tasks(locate_some, &work, work.tasks, threads, job.tiling.num_values)
    return places, work.dropped != 0


def add_at_places(cnp.ndarray places not None, cnp.ndarray weights, cnp.ndarray out not None, Summation summation):
    """Adds each weight, or 1, at its place in `out`, whose last axis has the bins. The weights lie apart from `out`.

    Returns whether it could. If not, and if it raises, `out` is as it was.
    """
    cdef list owner = []
    cdef Journal journal
    cdef Step axes[MAX_AXES]
    cdef Operand target = operand_of(out)
    if not target.usable or target.kind in (F16, BF16):
        return False
    memset(&journal, 0, sizeof(journal))
    journal.lowest, journal.kind, journal.item = lowest_bin(out, out.ndim - 1), target.kind, target.item
    journal.places, journal.count = <const int64_t*>places.data, size_of(places)
    journal.marks, journal.repeats = out.descr.type_num == cnp.NPY_BOOL, places_repeat(journal.places, journal.count)
    if summation == BINARY and journal.repeats and not journal.marks:
        return False
    if weights is not None and summation != BINARY:
        journal.weights = flat_column(weights, 0, weights.ndim, axes)
    journal.exact = summation == EXACT or not has_float_weights(&journal)
    journal.held = scratch(owner, journal.count * journal.item, False)
    run_tasks(add_with_journal, &journal, 1, 1, journal.count, False)
    try:
        PyErr_CheckSignals()
    except BaseException:
        take_back(&journal)
        raise
    if journal.done < journal.count:
        take_back(&journal)
    return journal.done == journal.count


cdef int transfer(cnp.ndarray out, int bins_axis, cnp.ndarray places, cnp.ndarray copy, bint swaps) except -1:
    cdef Step axes[MAX_AXES]
    cdef Transfer work
    cdef int64_t whole = 0, elements = size_of(copy)
    cdef int threads = team_size(elements, PLACES_GRAIN)
    if places is None:
        bins_axis, work.places, work.count = -1, &whole, 1
    else:
        work.places, work.count = <const int64_t*>places.data, size_of(places)
    work.components = flat_column(out, bins_axis + 1, out.ndim, axes)
    work.width, work.lowest = elements_in(out, bins_axis + 1, out.ndim), lowest_bin(out, bins_axis)
    work.copy, work.swaps, work.tasks = copy.data, swaps, tasks_for(threads)
    if elements != work.count * work.width:
        raise ValueError("copy and places differ in their elements")
    return run_tasks(transfer_some, &work, work.tasks, threads, elements, not swaps) if elements else 0


def fetch_places(cnp.ndarray out not None, int bins_axis, cnp.ndarray places, cnp.ndarray copy not None):
    """Fills the packed `copy` with the bytes that `out` has at these int64 places, or everywhere if they are None."""
    transfer(out, bins_axis, places, copy, False)


def swap_places(cnp.ndarray out not None, int bins_axis, cnp.ndarray places, cnp.ndarray copy not None):
    """Swaps the bytes that fetch_places pairs. If a signal handler raises meanwhile, it swaps them back."""
    transfer(out, bins_axis, places, copy, True)
    try:
        PyErr_CheckSignals()
    except BaseException:
        transfer(out, bins_axis, places, copy, True)
        raise
