# Bincount without keys: packed values that are all inside one row are added straight from the input.
#
# Each stretch of values is tested with vectors, and then read again to be added. Another thread may change it in
# between, so a value is also masked to a power of two, for which the tables leave room. A 64-bit value takes a load
# of its own anyway, and is tested there instead.

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from cannops._ext.bincount.columns cimport Column, packed_entries
from cannops._ext.bincount.entries cimport common_row
from cannops._ext.bincount.job cimport (
    COUNT, DOUBLE_SUM, FLOAT_SUM, LIMBS, MARK, BincountJob, Cell, Window, cell_bytes, has_groups, run_end,
)
from cannops._ext.bincount.tables cimport COPIES, Table
from cannops._ext.core.lookahead cimport prefetch_bytes
from cannops._ext.core.machine cimport always_inlined, never_inlined, prefetch, unlikely
from cannops._ext.core.numbers cimport F32, F64, Kind, bit_length, ceil_div, precision, word
from cannops._ext.core.vectors cimport VECTOR_BYTES, bytes_equal, bytes_of, sums_of_bytes, vuint64, vuint8

cdef enum:
    STRETCH = 128  # So many entries are tested at a time.
    FEW_BINS = VECTOR_BYTES // 2  # Comparing with each of so few is faster than an addition in memory.
    COMPARED = 2048  # So many entries are compared at a time. A byte lane can count its share of them.
    PAIRED_BINS = 64  # With so few, one addition counts two entries, in a table of all pairs of bins.
    FEWEST_PAIRED = 4096  # So many entries repay clearing and summing that table.
    PAIRED_AHEAD = 1024  # Memory is asked for the entry so far on.
    UNROLLED = 16
    STRETCHES_AHEAD = 4  # A stretch asks memory for the one so far on.

cdef enum Spread:  # Where a stretch's entries go.
    ONE_TABLE
    OVER_COPIES  # Entry i goes to copy i % COPIES.
    OVER_ROWS  # Entry i goes to row i.

cdef struct Stretches:
    const char* values
    const char* weights
    int64_t value_step, weight_step  # So many bytes lead from a stretch to the next.
    int64_t count
    int64_t length
    uint64_t last  # No value may be above it.
    char* cells
    Spread spread
    int64_t span  # So many cells lead from a copy, or a row, to the next.
    int64_t done  # So many entries have been added.

ctypedef fused direct_cell:
    uint32_t
    float
    double


cdef inline bint all_up_to(const word* values, int64_t n, word last) noexcept nogil:
    cdef word largest = 0
    cdef int64_t i
    for i in range(n):
        if word is uint64_t:  # No level has this maximum. With `last` below 2^63, a sign bit tells as much.
            largest |= values[i] | (last - values[i])
        else:
            largest = max(largest, values[i])
    return <int64_t>largest >= 0 if word is uint64_t else largest <= last


cdef inline always_inlined add_unrolled(const word* values, const direct_cell* weights, uint64_t masks, word last,
                                        direct_cell** tables, int64_t row_step, Spread spread,
                                        int* added) noexcept nogil:
    """Adds up to UNROLLED entries in their order. Loads are what limits this, so each takes several values."""
    cdef int load, lane, i, per_load = 8 // sizeof(word) if sizeof(word) > 1 else 2
    cdef uint64_t keys
    cdef uint16_t two_bytes
    cdef direct_cell* cell
    for load in range(UNROLLED // per_load):
        if word is uint8_t:
            memcpy(&two_bytes, values + load * per_load, 2)
            keys = two_bytes
        else:
            memcpy(&keys, values + load * per_load, 8)
            if word is not uint64_t:
                keys &= masks
            elif unlikely(keys > last):
                added[0] = load
                return
        for lane in range(per_load):
            i = load * per_load + lane
            cell = tables[i % COPIES if spread == OVER_COPIES else 0] + <word>(keys >> (8 * sizeof(word) * lane))
            tables[0] += row_step
            if direct_cell is uint32_t:
                cell[0] += 1
            else:
                cell[0] += weights[i]
    added[0] = UNROLLED


cdef inline always_inlined add_spread(const word* _word, const direct_cell* _cell, Stretches* work,
                                      Spread spread) noexcept nogil:
    cdef direct_cell* tables[COPIES]
    cdef const word* values
    cdef const direct_cell* weights
    cdef word last = work.last
    cdef uint64_t masks = ((<uint64_t>1 << bit_length(last)) - 1) * (~<uint64_t>0 // <word>-1)
    cdef int64_t stretch, part, length = work.length if spread == OVER_ROWS else STRETCH
    cdef int64_t value_step = work.value_step if spread == OVER_ROWS else STRETCH * sizeof(word)
    cdef int64_t weight_step = work.weight_step if spread == OVER_ROWS else STRETCH * sizeof(direct_cell)
    cdef int k, added
    for stretch in range(work.count):
        values = <const word*>(work.values + stretch * value_step)
        weights = <const direct_cell*>(work.weights + stretch * weight_step)
        if word is not uint64_t and not all_up_to(values, length, last):
            return
        if spread == OVER_ROWS:  # Stretches that lie apart, and are not aligned, each end in a further cache line.
            prefetch(<const char*>(values + length - 1) + STRETCHES_AHEAD * value_step)
            if direct_cell is not uint32_t:
                prefetch(<const char*>(weights + length - 1) + STRETCHES_AHEAD * weight_step)
        for k in range(COPIES):
            tables[k] = <direct_cell*>work.cells + (k * work.span if spread == OVER_COPIES else 0)
        for part in range(length // UNROLLED):
            prefetch_bytes(<const char*>(values + part * UNROLLED) + STRETCHES_AHEAD * value_step,
                           UNROLLED * sizeof(word) if sizeof(word) > 1 or spread == OVER_ROWS else 0)
            if direct_cell is not uint32_t:
                prefetch_bytes(<const char*>(weights + part * UNROLLED) + STRETCHES_AHEAD * weight_step,
                               UNROLLED * sizeof(direct_cell))
            add_unrolled(values + part * UNROLLED, weights + part * UNROLLED, masks, last, tables,
                         work.span if spread == OVER_ROWS else 0, spread, &added)
            if added < UNROLLED:
                work.done += part * UNROLLED + added
                return
        work.done += length


cdef inline never_inlined add_stretches(const word* _word, const direct_cell* _cell,
                                        Stretches* work) noexcept nogil:
    """Adds stretches until one has a value above the last. Each spread gets a compiled loop of its own."""
    if work.spread == ONE_TABLE:
        add_spread(_word, _cell, work, ONE_TABLE)
    elif work.spread == OVER_COPIES:
        add_spread(_word, _cell, work, OVER_COPIES)
    else:
        add_spread(_word, _cell, work, OVER_ROWS)


cdef inline void count_bytes(const uint8_t* values, int n, int bins, uint32_t* counts) noexcept nogil:
    """Counts n <= COMPARED bytes, in whole vectors, by comparing them with four bins at a time."""
    cdef vuint8 hits[4]
    cdef vuint8 lanes
    cdef vuint64 sums
    cdef uint64_t parts[VECTOR_BYTES >> 3]
    cdef int i, k, four
    for four in range(ceil_div(bins, 4)):
        for k in range(4):
            hits[k] = bytes_of(0)
        for i in range(n // VECTOR_BYTES):
            memcpy(&lanes, values + i * VECTOR_BYTES, VECTOR_BYTES)
            prefetch(values + i * VECTOR_BYTES + <int>COMPARED)
            for k in range(4):
                hits[k] = hits[k] - bytes_equal(lanes, bytes_of(4 * four + k))
        for k in range(4):
            sums = sums_of_bytes(hits[k])
            memcpy(parts, &sums, VECTOR_BYTES)
            if 4 * four + k < bins:
                for i in range(VECTOR_BYTES >> 3):
                    counts[4 * four + k] += parts[i]


cdef inline int64_t count_few_bins(const word* values, int64_t n, word last, uint32_t* counts) noexcept nogil:
    """Counts whole stretches until one has a value above `last`, which is below FEW_BINS. Returns the entries done."""
    cdef uint8_t narrowed[COMPARED]
    cdef int64_t done = 0
    cdef int i, count = min(n, <int64_t>COMPARED) // STRETCH * STRETCH
    while count and all_up_to(values + done, count, last):
        if word is uint8_t:
            count_bytes(values + done, count, last + 1, counts)
        else:
            for i in range(count):
                narrowed[i] = <uint8_t>values[done + i]
            count_bytes(narrowed, count, last + 1, counts)
        done += count
        count = min(n - done, <int64_t>COMPARED) // STRETCH * STRETCH
    return done


cdef inline bint suits_pairs(const word* values, int64_t n, word last) noexcept nogil:
    """Pairs have no copies, so they do not suit values that repeat themselves, nor ones that soon leave the bins."""
    cdef int i, repeats = 0
    if last >= PAIRED_BINS or n < FEWEST_PAIRED:
        return False
    for i in range(STRETCH):
        repeats += values[i] == values[i + 2]
    return repeats < STRETCH // 2 and all_up_to(values, FEWEST_PAIRED // 8, last)


cdef inline void sum_pairs(const uint32_t* pairs, int bins, uint32_t* counts) noexcept nogil:
    """A bin's count is the sum of its row and its column in the table of pairs."""
    cdef uint32_t columns[PAIRED_BINS]
    cdef uint32_t of_row
    cdef int64_t row, column
    memset(columns, 0, sizeof(columns))
    for row in range(bins):
        of_row = 0
        for column in range(PAIRED_BINS):
            of_row += pairs[row * PAIRED_BINS + column]
            columns[column] += pairs[row * PAIRED_BINS + column]
        counts[row] += of_row
    for column in range(bins):
        counts[column] += columns[column]


cdef inline never_inlined count_in_pairs(const word* _word, Stretches* work) noexcept nogil:
    """Counts stretches until one has a value above the last. Entry i of each pairs with the one half a stretch on."""
    cdef uint32_t pairs[PAIRED_BINS * PAIRED_BINS]
    cdef uint16_t keys[STRETCH >> 1]
    cdef uint32_t two_keys
    cdef const word* values = <const word*>work.values
    cdef int64_t _stretch, part, i
    memset(pairs, 0, (work.last + 1) * PAIRED_BINS * sizeof(pairs[0]))
    for _stretch in range(work.count):
        if not all_up_to(values, STRETCH, <word>work.last):
            break
        for i in range(STRETCH // 2):
            keys[i] = <uint16_t>(values[i] * PAIRED_BINS + values[i + STRETCH // 2]) % (PAIRED_BINS * PAIRED_BINS)
        for part in range(STRETCH // UNROLLED):
            prefetch_bytes(<const char*>(values + part * UNROLLED + <int>PAIRED_AHEAD), UNROLLED * sizeof(word))
            for i in range(UNROLLED // 4):
                memcpy(&two_keys, keys + part * (UNROLLED // 2) + 2 * i, 4)
                pairs[<uint16_t>two_keys] += 1
                pairs[two_keys >> 16] += 1
        values += STRETCH
    work.done = values - <const word*>work.values
    sum_pairs(pairs, work.last + 1, <uint32_t*>work.cells)


cdef inline void add_words(const word* _word, Cell cell, Stretches* work) noexcept nogil:
    if cell == FLOAT_SUM:
        add_stretches(_word, <const float*>NULL, work)
    elif cell == DOUBLE_SUM:
        add_stretches(_word, <const double*>NULL, work)
    elif work.last < FEW_BINS and work.spread != OVER_ROWS:
        work.done = count_few_bins(<const word*>work.values, work.count * STRETCH, <word>work.last,
                                   <uint32_t*>work.cells)
    elif work.spread != OVER_ROWS and suits_pairs(<const word*>work.values, work.count * STRETCH, <word>work.last):
        count_in_pairs(_word, work)
    else:
        add_stretches(_word, <const uint32_t*>NULL, work)


cdef inline bint can_add_directly(const BincountJob* job, const Window* window) noexcept nogil:
    cdef Kind weight_kind = F32 if job.cell == FLOAT_SUM else F64
    if window.first_column or job.cell == LIMBS or job.cell == MARK or job.source or has_groups(job):
        return False
    if window.interleaved and (window.rows > STRETCH or window.rows % UNROLLED):
        return False
    return job.cell == COUNT or job.weights.operand.kind == weight_kind


cdef inline int64_t round_step(const Column* column) noexcept nogil:
    """Returns the bytes from one round of an interleaved column to the next."""
    return column.outer[0].stride if column.outer_rank else column.run * column.stride


cdef inline int64_t add_directly(const BincountJob* job, const Window* window, int64_t start, int64_t n,
                                 const Table* table) noexcept nogil:
    """Adds as many of n entries as need no keys, from `start` on, and returns how many that was."""
    cdef const Column* weights = &window.values if job.cell == COUNT else &window.weights
    cdef int64_t item = job.values.operand.item, limit = table.reach if job.fitting else window.columns, row = 0
    cdef Stretches work
    if window.interleaved:
        work.length, work.spread, work.span = window.rows, OVER_ROWS, window.columns
        work.value_step, work.weight_step = round_step(&window.values), round_step(weights)
        if start % window.rows:
            return 0
    else:
        n = run_end(job, window, start, start + n) - start
        work.length, work.spread, work.span = STRETCH, OVER_COPIES if table.copies > 1 else ONE_TABLE, table.span
        row = common_row(job, window, start, n) if n >= STRETCH else -1
    work.values = packed_entries(&window.values, start, window.rows if window.interleaved else n)
    work.weights = packed_entries(weights, start, window.rows if window.interleaved else n)
    if row < 0 or not limit or not work.values or not work.weights:
        return 0
    work.count, work.done = n // work.length, 0
    work.last = min(limit, <int64_t>1 << min(precision(job.values.operand.kind), 32)) - 1
    work.cells = table.cells + row * window.columns * cell_bytes(job.cell)
    if item == 1:
        add_words(<const uint8_t*>NULL, job.cell, &work)
    elif item == 2:
        add_words(<const uint16_t*>NULL, job.cell, &work)
    elif item == 4:
        add_words(<const uint32_t*>NULL, job.cell, &work)
    else:
        add_words(<const uint64_t*>NULL, job.cell, &work)
    return work.done
