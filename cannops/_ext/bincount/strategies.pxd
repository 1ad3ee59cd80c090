# Bincount's PRIVATE and ROWS strategies, and the tables that PARTITION uses too. None needs an atomic operation.

cimport numpy as cnp
from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memset

from cannops._ext.bincount.columns cimport fetch, index_at
from cannops._ext.bincount.direct cimport add_directly, can_add_directly
from cannops._ext.bincount.entries cimport look_from, row_start
from cannops._ext.bincount.groups cimport add_vectors
from cannops._ext.bincount.job cimport (
    BLOCK, DOUBLE_SUM, FLOAT_SUM, LISTED, OFFSETS, ROW_OUTSIDE, BincountJob, Window, block_end, cell_bytes, first_bin,
    has_groups, place_window, plane_rows, planes_in_use, weight_bytes, window_bins,
)
from cannops._ext.bincount.listed cimport add_listed, suits_listed
from cannops._ext.bincount.options cimport PARTITION
from cannops._ext.bincount.pattern cimport keys_of
from cannops._ext.bincount.results cimport flush, flush_table, seed
from cannops._ext.bincount.schedule cimport MIN_RANGE, PAGE, Schedule, table_bytes, table_pitch, table_span
from cannops._ext.bincount.stretches cimport UNROLLED
from cannops._ext.bincount.tables cimport Table, add_block, spread_keys
from cannops._ext.core.machine cimport CACHE_LINE, CacheAligned
from cannops._ext.core.numbers cimport ceil_div, part_start
from cannops._ext.core.threads cimport TASKS_PER_THREAD, Worker, share_out, should_stop

cdef enum:
    DIRECT_ENTRIES = 1 << 15  # So many are offered to add_directly at a time.
    SMALL_SCRATCH = 1 << 13  # Tables of so many bytes lie on the stack.
    SUMMED_GRAIN = 1 << 12  # So many cells, of all tables together, repay a task.
    BYTE_VALUES = 256

cdef struct Counting:  # The state that the threads share while they count one window.
    const BincountJob* job
    Window window
    Schedule schedule
    Table* tables
    int64_t tasks

cdef struct SmallScratch:
    CacheAligned _aligned
    char bytes[SMALL_SCRATCH]


cdef inline char* scratch(list owner, int64_t size, bint zeroed) except NULL:
    """Returns aligned memory that lives as long as `owner`. NumPy asks for huge pages, and tracemalloc sees it."""
    cdef cnp.npy_intp length = size + CACHE_LINE
    cdef cnp.ndarray memory = (
        cnp.PyArray_ZEROS(1, &length, cnp.NPY_UINT8, 0) if zeroed
        else cnp.PyArray_EMPTY(1, &length, cnp.NPY_UINT8, 0)
    )
    owner.append(memory)
    return memory.data + (-<uintptr_t>memory.data) % CACHE_LINE


cdef inline int make_tables(Counting* counting, list owner, SmallScratch* small) except -1:
    """Gives each thread a zeroed table: in `small` if they all fit, and otherwise in memory that `owner` keeps."""
    cdef const Schedule* schedule = &counting.schedule
    cdef int64_t each = table_bytes(counting.job, schedule.table_bins, schedule.copies)
    cdef int64_t stray = 0  # A masked value of direct.pxd may reach so many cells past a row.
    cdef char* cells
    cdef int k
    if schedule.threads > 1:
        each += PAGE
    if schedule.strategy != PARTITION and counting.window.stop - counting.window.start >= UNROLLED:
        stray = max(min(counting.window.columns, schedule.table_bins), <int64_t>BYTE_VALUES)
    cdef int64_t size = schedule.threads * (sizeof(Table) + each) + stray * cell_bytes(counting.job.cell)
    counting.tables = <Table*>(memset(small, 0, size) if size <= SMALL_SCRATCH else <void*>scratch(owner, size, True))
    cells = <char*>(counting.tables + schedule.threads)
    for k in range(schedule.threads):
        counting.tables[k].cells, counting.tables[k].bins = cells + k * each, schedule.table_bins
        counting.tables[k].copies = schedule.copies
        counting.tables[k].span = table_span(counting.job, schedule.table_bins)
        counting.tables[k].pitch = table_pitch(counting.job, schedule.table_bins, schedule.copies)
        counting.tables[k].data_planes = counting.job.form.data_planes
    return 0


cdef inline int findings_of(const Counting* counting) noexcept nogil:
    cdef int k, findings = 0
    for k in range(counting.schedule.threads):
        findings |= counting.tables[k].findings
    return findings


cdef inline void add_by_keys(const BincountJob* job, const Window* window, int64_t start, int64_t n,
                             Table* table) noexcept nogil:
    """Adds n <= BLOCK entries of any kind, valid or not."""
    cdef uint32_t keys[BLOCK]
    cdef uint64_t buffer[BLOCK]
    cdef uint32_t largest = 0
    cdef int64_t i
    cdef int findings = keys_of(job, window, start, n, table.bins, keys)
    table.findings |= findings
    if has_groups(job):
        add_vectors(job, table, keys, start, NULL, n)
        return
    if job.fitting:
        for i in range(n):
            largest = max(largest, keys[i])
        table.reach = max(table.reach, min(largest + 1, table.bins))
    if findings or table.copies > 1:
        spread_keys(table, keys, n)
    table.ahead = look_from(job, window, start)
    add_block(job, table, keys, fetch(&window.weights, start, n, buffer) if weight_bytes(job) else <const char*>NULL, n)


cdef inline void add_entries(const BincountJob* job, const Window* window, int64_t start, int64_t stop,
                             Table* table, Worker* worker) noexcept nogil:
    """Adds entries [start, stop) in their order: directly where that can be done, and else by keys."""
    cdef bint direct = can_add_directly(job, window), listed = direct and suits_listed(job, table)
    # Where rows are listed or ragged, a long offer would seldom lie in one.
    cdef int64_t n, offer = BLOCK if job.row_source == LISTED or job.row_source == OFFSETS else DIRECT_ENTRIES
    while start < stop:
        if listed:
            n = add_listed(job, window, start, min(stop - start, <int64_t>DIRECT_ENTRIES), table)
        else:
            n = add_directly(job, window, start, min(stop - start, offer), table) if direct else 0
        if not n:
            n = block_end(job, window, start, stop) - start
            add_by_keys(job, window, start, n, table)
        start += n
        if should_stop(worker, n * job.groups.strip):
            return
        if job.fitting and table.findings:  # A wrong guess makes the rest useless.
            return


cdef inline void fill_private_table(void* context, int64_t task, Worker* worker) noexcept nogil:
    """Is the task of PRIVATE's first pass: it adds one share of the entries to a table."""
    cdef const Counting* counting = <const Counting*>context
    cdef int64_t start = counting.window.start, entries = counting.window.stop - start
    cdef Table* table = &counting.tables[task if counting.tasks == counting.schedule.threads else worker.index]
    if task == 0:
        seed(counting.job, table, 0, window_bins(&counting.window), first_bin(counting.job, &counting.window), NULL)
    add_entries(counting.job, &counting.window, start + part_start(entries, counting.tasks, task),
                start + part_start(entries, counting.tasks, task + 1), table, worker)


cdef inline int fill_private_tables(Counting* counting) except -1 nogil:
    # Rounded sums get fixed shares, so that they repeat from run to run. Others go to whoever is free.
    cdef bint fixed_shares = counting.job.cell in (FLOAT_SUM, DOUBLE_SUM) or counting.schedule.threads == 1
    counting.tasks = counting.schedule.threads * (1 if fixed_shares else TASKS_PER_THREAD)
    return share_out(fill_private_table, counting, counting.tasks, counting.schedule.threads,
                     counting.job.interruptible)


cdef inline void sum_some_bins(void* context, int64_t task, Worker* worker) noexcept nogil:
    """Is the task of PRIVATE's second pass: it sums one share of the bins over all tables, into the result."""
    cdef const Counting* counting = <const Counting*>context
    cdef int64_t bins = window_bins(&counting.window)
    counting.tables[worker.index].findings |= flush(
        counting.job, counting.tables, counting.schedule.threads, part_start(bins, counting.tasks, task),
        part_start(bins, counting.tasks, task + 1), first_bin(counting.job, &counting.window), NULL,
    )


cdef inline int sum_private_tables(Counting* counting) except -1 nogil:
    cdef int64_t bins = window_bins(&counting.window), threads = counting.schedule.threads
    cdef int64_t sums = bins * counting.job.groups.strip
    cdef int64_t cells = sums * threads * counting.schedule.copies * planes_in_use(counting.job, False)
    counting.tasks = max(min(threads, bins, sums // MIN_RANGE, cells // SUMMED_GRAIN), 1)
    return share_out(sum_some_bins, counting, counting.tasks, threads, counting.job.interruptible)


cdef inline void count_some_rows(void* context, int64_t task, Worker* worker) noexcept nogil:
    """Is the task of ROWS: it counts one share of the rows, as many at a time as its table holds.

    Bisection is monotonic even on unsorted rows, so each entry falls to exactly one window. If it does not belong
    there, ROW_OUTSIDE says so.
    """
    cdef const Counting* counting = <const Counting*>context
    cdef const BincountJob* job = counting.job
    cdef Table* table = &counting.tables[worker.index]
    cdef Window window = counting.window
    cdef int64_t together = counting.schedule.table_bins // window.columns, groups = ceil_div(window.rows, together)
    cdef int64_t rows, row = window.first_row + together * part_start(groups, counting.tasks, task)
    cdef int64_t end_row = window.first_row + min(together * part_start(groups, counting.tasks, task + 1), window.rows)
    cdef int64_t stop, start = row_start(job, row, 0, job.tiling.num_values)
    cdef int64_t end = row_start(job, end_row, 0, job.tiling.num_values)
    while row < end_row and not table.findings & ROW_OUTSIDE:
        rows = min(together, end_row - row)
        if job.transposed and plane_rows(job) * job.values.run >= BLOCK:  # Only one plane's rows can interleave.
            rows = min(rows, plane_rows(job) - row % plane_rows(job))
        stop = row_start(job, row + rows, start, end) if row + rows < end_row else end
        place_window(job, &window, row, rows, start, stop)
        seed(job, table, 0, window_bins(&window), first_bin(job, &window), NULL)
        add_entries(job, &window, window.start, window.stop, table, worker)
        if should_stop(worker, window_bins(&window) * job.groups.strip):
            return
        flush_table(job, table, window_bins(&window), first_bin(job, &window), NULL)
        row, start = row + rows, stop


cdef inline void count_pattern_rows(void* context, int64_t task, Worker* worker) noexcept nogil:
    """Is the task of ROWS for a job with a pattern.

    The stored bins of consecutive rows are consecutive too, so a window takes as many rows as its table holds.
    """
    cdef const Counting* counting = <const Counting*>context
    cdef const BincountJob* job = counting.job
    cdef Table* table = &counting.tables[worker.index]
    cdef Window window = counting.window
    cdef int64_t entries = job.tiling.num_values, row = part_start(job.source.row_count, counting.tasks, task)
    cdef int64_t start, end_row = part_start(job.source.row_count, counting.tasks, task + 1)
    while row < end_row:
        start, window.first_column = row_start(job.source, row, 0, entries), index_at(job.pattern_starts, row)
        while row < end_row and index_at(job.pattern_starts, row + 1) - window.first_column <= table.bins:
            row += 1
        window.columns = index_at(job.pattern_starts, row) - window.first_column
        seed(job, table, 0, window.columns, window.first_column, NULL)
        add_entries(job, &window, start, row_start(job.source, row, 0, entries), table, worker)
        if should_stop(worker, window.columns):
            return
        flush_table(job, table, window.columns, window.first_column, NULL)


cdef inline int count_by_rows(Counting* counting) except -1 nogil:
    if counting.job.source:
        counting.tasks = min(counting.job.source.row_count, <int64_t>counting.schedule.threads * TASKS_PER_THREAD)
        return share_out(count_pattern_rows, counting, counting.tasks, counting.schedule.threads,
                         counting.job.interruptible)
    cdef int64_t groups = ceil_div(counting.window.rows, counting.schedule.table_bins // counting.window.columns)
    counting.tasks = min(groups, <int64_t>counting.schedule.threads * TASKS_PER_THREAD)
    return share_out(count_some_rows, counting, counting.tasks, counting.schedule.threads, counting.job.interruptible)
