# Bincount: how the work is shared among threads. No strategy needs an atomic operation.

cimport numpy as cnp
from libc.stdint cimport int64_t, uint32_t, uintptr_t

from cannops._ext.bincount.entries cimport (
    BLOCK, DOUBLE_SUM, FLOAT_SUM, LIMBS, MARK, ROW_OUTSIDE, BincountJob, Window, first_bin, listed_row, read_keys,
    row_start, window_bins,
)
from cannops._ext.bincount.options cimport AUTOMATIC, PARTITION, PRIVATE, ROWS, Strategy
from cannops._ext.bincount.tables cimport (
    COPIES, DUMP_CELLS, Table, add_entries, cell_bytes, flush, flush_own, planes_in_use,
)
from cannops._ext.core.machine cimport CACHE_LINE
from cannops._ext.core.numbers cimport bit_length, ceil_div, part_start
from cannops._ext.core.threads cimport TASKS_PER_THREAD, Worker, share_out, team_size

cdef enum:
    BINCOUNT_GRAIN = 1 << 14  # entries and bins for each thread
    ROWS_TABLE_BYTES = 1 << 14  # short rows are taken together up to this
    RANGE_TABLE_BYTES = 1 << 18
    OPEN_RANGES = 512  # dealing to more misses the cache more than a larger table does
    MAX_RANGES = 1 << 16  # each holds a chunk open
    MAX_RANGE_BITS = 16  # a partitioned key is a uint16
    CACHED_TABLE_BYTES = 1 << 22  # beyond this, partitioning costs less than the cache misses
    ALL_TABLES_BYTES = 1 << 25
    SPARSE = 8  # bins for each entry, from which visiting only the bins that were hit is faster
    LEDGER_BYTES = 8  # for each bin of a range, to find those that were hit
    SAMPLES = 32
    PAGE = 4096  # between threads' tables, or each core would prefetch the other's lines

cdef struct Schedule:
    Strategy strategy
    int threads
    int copies
    int64_t table_bins

cdef struct Counting:  # a schedule under way
    const BincountJob* job
    Window window
    Schedule schedule
    Table* tables
    int64_t tasks

cdef inline bint rows_look_sorted(const BincountJob* job) noexcept nogil:
    """A guess from samples; ROWS checks every entry."""
    cdef uint32_t row, previous = 0
    cdef int64_t k, samples = min(job.tiling.num_values, <int64_t>SAMPLES)
    for k in range(samples):
        row = listed_row(job, part_start(job.tiling.num_values, samples, k))
        if row < previous or row >= job.row_count:
            return False
        previous = row
    return True


cdef inline bint keys_repeat(const BincountJob* job, const Window* window) noexcept nogil:
    """Whether, in samples from all over the input, a key often equals one of the three before it."""
    cdef uint32_t keys[16]
    cdef uint32_t dump = window_bins(window)
    cdef int k, i, repeats = 0
    for k in range(SAMPLES):
        read_keys(job, window, part_start(job.tiling.num_values - 16, SAMPLES, k), 16, dump, keys)
        for i in range(3, 16):
            repeats += keys[i] != dump and keys[i] in (keys[i - 1], keys[i - 2], keys[i - 3])
    return repeats >= SAMPLES // 2


cdef inline bint repays_a_scan(const BincountJob* job, int all_planes) noexcept nogil:
    """Whether finding the weights' exponents first costs less than planes for all of them would."""
    cdef int64_t limbs = job.row_count * job.size * all_planes
    return limbs * 8 * COPIES > CACHED_TABLE_BYTES or limbs * 64 > job.tiling.num_values


cdef inline Schedule choose_schedule(const BincountJob* job, const Window* window,
                                     bint rows_in_order) noexcept nogil:
    """The one place that picks a strategy. The thresholds come from benchmarks/strategies.py."""
    cdef int64_t entries = job.tiling.num_values, bins = window_bins(window)
    cdef int64_t hot_bytes = cell_bytes(job.cell) * (job.form.data_planes if job.cell == LIMBS else 1)
    cdef int64_t all_bytes = cell_bytes(job.cell) * planes_in_use(job, True)
    cdef int threads = team_size(entries + bins, BINCOUNT_GRAIN if job.tuning.strategy == AUTOMATIC else 1)
    cdef bint sparse = bins > SPARSE * entries and bins * hot_bytes > ROWS_TABLE_BYTES
    cdef bint row_fits = rows_in_order and window.columns * all_bytes <= ALL_TABLES_BYTES
    cdef Schedule schedule = Schedule(job.tuning.strategy, threads, 1, bins)

    if schedule.strategy == AUTOMATIC or (schedule.strategy == ROWS and not row_fits):
        if sparse and (job.cell == LIMBS or not row_fits or bins > SPARSE * SPARSE * entries):
            schedule.strategy = PARTITION
        elif row_fits and window.columns * hot_bytes <= CACHED_TABLE_BYTES and (
            window.rows >= 4 * threads or (job.ordered and window.rows > 1)
        ):
            schedule.strategy = ROWS
        elif bins * hot_bytes <= CACHED_TABLE_BYTES:
            schedule.strategy = PRIVATE
        else:
            schedule.strategy = PARTITION

    if schedule.strategy == PRIVATE:
        # One thread keeps the order. Otherwise each table must see more entries than it has bins to merge.
        if job.ordered:
            schedule.threads = 1
        elif job.tuning.strategy == AUTOMATIC:
            schedule.threads = min(threads, 1 + entries // bins)
    elif schedule.strategy == ROWS:
        schedule.table_bins = window.columns * max(
            min(ROWS_TABLE_BYTES // (window.columns * hot_bytes), window.rows // threads), 1
        )
    else:
        schedule.table_bins = min(
            max(RANGE_TABLE_BYTES // hot_bytes, 0 if sparse else bins // OPEN_RANGES),
            CACHED_TABLE_BYTES // hot_bytes, bins // (4 * threads), 1 << MAX_RANGE_BITS,
        )
        schedule.table_bins = <int64_t>1 << max(
            bit_length(schedule.table_bins) - 1, bit_length((bins - 1) // MAX_RANGES)
        )

    if (
        schedule.strategy != PARTITION and not job.ordered and job.cell != MARK
        and entries >= max(4 * COPIES * bins * (schedule.threads if schedule.strategy == PRIVATE else 1), 8 * BLOCK)
        and COPIES * schedule.table_bins * hot_bytes <= CACHED_TABLE_BYTES and keys_repeat(job, window)
    ):
        schedule.copies = COPIES
    if schedule.strategy == PARTITION:
        all_bytes += LEDGER_BYTES
    all_bytes *= schedule.copies * (schedule.table_bins + DUMP_CELLS)
    schedule.threads = max(min(<int64_t>schedule.threads, ALL_TABLES_BYTES // all_bytes), 1)
    return schedule


cdef inline char* scratch(list owner, int64_t size, bint zeroed) except NULL:
    """Aligned memory that lives as long as `owner`. NumPy asks for huge pages, and tracemalloc sees it."""
    cdef cnp.npy_intp length = size + CACHE_LINE
    cdef cnp.ndarray memory = (
        cnp.PyArray_ZEROS(1, &length, cnp.NPY_UINT8, 0) if zeroed
        else cnp.PyArray_EMPTY(1, &length, cnp.NPY_UINT8, 0)
    )
    owner.append(memory)
    return memory.data + (-<uintptr_t>memory.data) % CACHE_LINE


cdef inline Table* new_tables(list owner, const BincountJob* job, const Schedule* schedule) except NULL:
    # An odd number of cache lines keeps one bin's copies and planes out of each other's cache sets.
    cdef int64_t span = (ceil_div(schedule.table_bins + DUMP_CELLS, 16) | 1) * 16
    cdef int64_t pitch = span * schedule.copies + (16 if schedule.copies > 1 else 0)
    cdef int64_t gap = PAGE if schedule.threads > 1 else 0
    cdef int64_t size = pitch * planes_in_use(job, True) * cell_bytes(job.cell) + gap
    cdef char* cells = scratch(owner, schedule.threads * (size + sizeof(Table)), True)
    cdef Table* tables = <Table*>(cells + schedule.threads * size)
    cdef int k
    for k in range(schedule.threads):
        tables[k].cells, tables[k].bins, tables[k].copies = cells + k * size, schedule.table_bins, schedule.copies
        tables[k].span, tables[k].pitch = span, pitch
    return tables


cdef inline void fill_private_table(void* context, int64_t task, Worker* worker) noexcept nogil:
    cdef const Counting* run = <const Counting*>context
    cdef int64_t entries = run.job.tiling.num_values
    cdef Table* table = &run.tables[task if run.tasks == run.schedule.threads else worker.index]
    add_entries(run.job, &run.window, part_start(entries, run.tasks, task),
                part_start(entries, run.tasks, task + 1), table)


cdef inline void sum_private_tables(void* context, int64_t task, Worker* worker) noexcept nogil:
    cdef const Counting* run = <const Counting*>context
    cdef int64_t bins = run.schedule.table_bins
    run.tables[worker.index].findings |= flush(
        run.job, run.tables, run.schedule.threads, part_start(bins, run.tasks, task),
        part_start(bins, run.tasks, task + 1), first_bin(run.job, &run.window), NULL,
    )


cdef inline int count_privately(Counting* run) except -1 nogil:
    # Rounded sums get fixed shares, so that they repeat from run to run. Others go to whoever is free.
    cdef bint fixed_shares = run.job.cell in (FLOAT_SUM, DOUBLE_SUM) or run.schedule.threads == 1
    run.tasks = run.schedule.threads * (1 if fixed_shares else TASKS_PER_THREAD)
    share_out(fill_private_table, run, run.tasks, run.schedule.threads)
    run.tasks = max(min(<int64_t>run.schedule.threads, run.schedule.table_bins // BLOCK), 1)
    return share_out(sum_private_tables, run, run.tasks, run.schedule.threads)


cdef inline void count_some_rows(void* context, int64_t task, Worker* worker) noexcept nogil:
    # Bisection is monotonic even on unsorted rows, so each entry falls to exactly one window. If it does not
    # belong there, ROW_OUTSIDE says so.
    cdef const Counting* run = <const Counting*>context
    cdef const BincountJob* job = run.job
    cdef Table* table = &run.tables[worker.index]
    cdef Window window = run.window
    cdef int64_t end_row = window.first_row + part_start(window.rows, run.tasks, task + 1)
    cdef int64_t start, stop, end = row_start(job, end_row, 0, job.tiling.num_values)
    window.first_row += part_start(window.rows, run.tasks, task)
    start = row_start(job, window.first_row, 0, job.tiling.num_values)
    while window.first_row < end_row and not table.findings & ROW_OUTSIDE:
        window.rows = min(run.schedule.table_bins // window.columns, end_row - window.first_row)
        stop = end
        if window.first_row + window.rows < end_row:
            stop = row_start(job, window.first_row + window.rows, start, end)
        add_entries(job, &window, start, stop, table)
        flush_own(job, table, window_bins(&window), first_bin(job, &window), NULL)
        window.first_row += window.rows
        start = stop


cdef inline int count_by_rows(Counting* run) except -1 nogil:
    run.tasks = min(run.window.rows, <int64_t>run.schedule.threads * TASKS_PER_THREAD)
    return share_out(count_some_rows, run, run.tasks, run.schedule.threads)
