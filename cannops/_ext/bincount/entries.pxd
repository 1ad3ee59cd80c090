# Bincount, step 1: from blocks of entries to keys, which are 32-bit offsets into a window of bins.
#
# Each value and row is read once and checked in a private buffer, so an input that another thread changes
# can alter the result but never an address. An entry outside the window gets the key `dump`, which the caller
# chooses above all others, and whose cell is never stored.

cimport numpy as cnp
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from cannops._ext.bincount.columns cimport Column, entry_address, fetch, index_at
from cannops._ext.bincount.job cimport (
    BLOCK, EQUAL, LISTED, LONG_RUN, NEGATIVE_VALUE, OFFSETS, ONE_ROW, ROW_OUTSIDE, VALUE_OUTSIDE, BincountJob, Window,
)
from cannops._ext.core.lookahead cimport STREAMS, Lookahead
from cannops._ext.core.machine cimport CACHE_LINE
from cannops._ext.core.numbers cimport I16, I32, I64, I8, U16, U32, U64, U8, Kind, ceil_div, integer

cdef enum:
    AHEAD = 2 * BLOCK  # A prefetch is so many entries ahead. With one block, its end would arrive too late.
    STEP = 32  # So many entries lie between prefetches.
    RECIPROCAL_BITS = 20  # With so many, multiplying by a reciprocal divides any index within a block exactly.
    ROWS_AT_ONCE = 8  # spell_out_rows writes so many at a time, and so may pass the end by fewer than this.


cdef inline Lookahead look_from(const BincountJob* job, const Window* window, int64_t start) noexcept nogil:
    """Returns a lookahead that takes a step for every STEP entries from `start` on."""
    cdef Lookahead ahead
    cdef const Column* columns[STREAMS]
    cdef int k
    columns[0], columns[1], columns[2] = &window.values, &window.weights, &job.rows
    for k in range(STREAMS):
        ahead.next[k], ahead.step[k] = NULL, 0
        if 0 < columns[k].stride <= CACHE_LINE and start + AHEAD < window.stop:
            ahead.next[k], ahead.step[k] = entry_address(columns[k], start + AHEAD), columns[k].stride * STEP
    return ahead


cdef inline int offsets_within(const integer* numbers, int step, int64_t n, int64_t first, int64_t count,
                               uint32_t dump, uint32_t* offsets) noexcept nogil:
    """Does the work of read_offsets, on n integers that lie `step` items apart."""
    cdef uint64_t wide, wide_bound = 0
    cdef uint32_t offset, inside, largest = 0, signs = 0
    cdef bint has_sign = <integer>-1 < 0
    cdef int64_t i
    if sizeof(integer) < 8:
        # Keeps negative numbers, which wrap to 2^31 and above, out of the range.
        count = max(min(count, (<int64_t>1 << (31 if has_sign else 32)) - first), 0)
    for i in range(n):  # All inside is the usual case, and takes half the work.
        if integer is int64_t or integer is uint64_t:
            wide = <uint64_t>numbers[i * step] - first
            wide_bound |= wide
            offsets[i] = <uint32_t>wide
        else:
            offsets[i] = <uint32_t>numbers[i * step] - <uint32_t>first
        largest = max(largest, offsets[i])
    if largest < count and wide_bound >> 32 == 0:
        return 0
    for i in range(n):
        wide = <uint64_t>numbers[i * step]
        if integer is int64_t or integer is uint64_t:
            signs |= <uint32_t>(wide >> 32)
            inside = -<uint32_t>(<uint32_t>((wide - first) >> 32) == 0)
        else:
            signs |= <uint32_t>wide
            inside = 0xffffffffU
        offset = <uint32_t>wide - <uint32_t>first
        offsets[i] = offset if inside & -<uint32_t>(offset < <uint32_t>count) else dump
    return VALUE_OUTSIDE | (NEGATIVE_VALUE if has_sign and signs >> 31 else 0)


cdef inline bint lists_matrix_rows(const Column* column) noexcept nogil:
    """Tells whether a column is every other int64, as the rows are in the indices of a sparse matrix."""
    return column.operand.kind == I64 and column.stride == 16 and column.operand.usable and not column.outer_rank


cdef inline int read_offsets(const Column* column, int64_t start, int64_t n, int64_t first, int64_t count,
                             uint32_t dump, uint32_t* offsets) noexcept nogil:
    """Writes each of n <= BLOCK numbers minus `first`, or `dump` where that is not in [0, count).

    Returns the findings VALUE_OUTSIDE and NEGATIVE_VALUE, where they apply.
    """
    cdef uint64_t buffer[BLOCK]
    cdef const char* run
    cdef Kind kind = column.operand.kind
    if lists_matrix_rows(column):
        return offsets_within(<const int64_t*>entry_address(column, start), 2, n, first, count, dump, offsets)
    run = fetch(column, start, n, buffer)
    if kind == U8:
        return offsets_within(<const uint8_t*>run, 1, n, first, count, dump, offsets)
    if kind == I8:
        return offsets_within(<const int8_t*>run, 1, n, first, count, dump, offsets)
    if kind == U16:
        return offsets_within(<const uint16_t*>run, 1, n, first, count, dump, offsets)
    if kind == I16:
        return offsets_within(<const int16_t*>run, 1, n, first, count, dump, offsets)
    if kind == U32:
        return offsets_within(<const uint32_t*>run, 1, n, first, count, dump, offsets)
    if kind == I32:
        return offsets_within(<const int32_t*>run, 1, n, first, count, dump, offsets)
    if kind == U64:
        return offsets_within(<const uint64_t*>run, 1, n, first, count, dump, offsets)
    return offsets_within(<const int64_t*>run, 1, n, first, count, dump, offsets)


cdef inline uint32_t listed_row(const BincountJob* job, int64_t entry) noexcept nogil:
    """Returns an entry's row. 2^31 stands for any row that is negative or as large."""
    cdef uint32_t row
    read_offsets(&job.rows, entry, 1, 0, <int64_t>1 << 31, <uint32_t>1 << 31, &row)
    return row


cdef inline int64_t row_start(const BincountJob* job, int64_t row, int64_t low, int64_t high) noexcept nogil:
    """Returns where a row's entries begin, which is in [low, high]. It takes listed rows to be sorted."""
    cdef int64_t middle
    if row >= job.row_count:
        return high
    if job.row_source == EQUAL:
        return row * job.values.run
    if job.row_source == OFFSETS:
        return index_at(job.row_starts, row)
    while row != 0 and low < high:  # Row 0 begins at `low`, and needs no search.
        middle = low + (high - low) // 2
        if listed_row(job, middle) < row:
            low = middle + 1
        else:
            high = middle
    return low


cdef inline int64_t row_of(const BincountJob* job, int64_t entry) noexcept nogil:
    """Returns the row of an entry, where rows are consecutive."""
    cdef int64_t middle, low = 0, high = job.row_count
    if job.row_source == EQUAL:
        return entry // job.values.run
    while high - low > 1:
        middle = low + (high - low) // 2
        if index_at(job.row_starts, middle) <= entry:
            low = middle
        else:
            high = middle
    return low


cdef inline int64_t row_end(const BincountJob* job, int64_t row) noexcept nogil:
    """Returns where a row's entries end, where rows are consecutive."""
    return (row + 1) * job.values.run if job.row_source == EQUAL else index_at(job.row_starts, row + 1)


cdef inline void spell_out_rows(const BincountJob* job, const Window* window, int64_t start, int64_t n,
                                uint32_t dump, uint32_t* rows) noexcept nogil:
    """Writes each entry's row within the window, or `dump`, where rows are consecutive."""
    cdef int64_t row = row_of(job, start)
    cdef int64_t i, end, done = 0
    cdef uint32_t offset
    while done < n:
        end = min(row_end(job, row) - start, n)
        offset = row - window.first_row if 0 <= row - window.first_row < window.rows else dump
        while done < end:
            for i in range(ROWS_AT_ONCE):
                rows[done + i] = offset
            done += ROWS_AT_ONCE
        done = end
        row += 1


cdef inline int64_t common_row(const BincountJob* job, const Window* window, int64_t start,
                               int64_t n) noexcept nogil:
    """Returns the row within the window that all n entries share, or -1 if there is none or it is slow to tell."""
    cdef const int64_t* pairs
    cdef int64_t i, row, differences = 0
    if job.row_source == ONE_ROW:
        return 0
    if window.interleaved or (job.row_source == LISTED and not lists_matrix_rows(&job.rows)):
        return -1
    if job.row_source == LISTED:
        pairs = <const int64_t*>entry_address(&job.rows, start)
        row = pairs[0]
        if row != pairs[2 * n - 2]:
            return -1
        for i in range(2 * n - 1):  # Masking the columns out is faster than skipping them.
            differences |= (pairs[i] ^ row) & ((i & 1) - 1)
    else:
        row = row_of(job, start)
        differences = row_start(job, row + 1, 0, job.tiling.num_values) < start + n
    if differences or not window.first_row <= row < window.first_row + window.rows:
        return -1
    return row - window.first_row


cdef inline void interleave_rows(const Window* window, int64_t start, int64_t n, uint32_t* rows) noexcept nogil:
    """Writes the rows of n interleaved entries, which must not pass their run_end."""
    cdef uint32_t i, count = window.rows, first = start % window.rows
    cdef uint32_t reciprocal = ceil_div(1 << RECIPROCAL_BITS, count) if count < LONG_RUN else 0
    for i in range(<uint32_t>n):
        rows[i] = first + i - ((first + i) * reciprocal >> RECIPROCAL_BITS) * count


cdef inline int read_keys(const BincountJob* job, const Window* window, int64_t start, int64_t n, uint32_t dump,
                          uint32_t* keys) noexcept nogil:
    """Writes the keys of n <= BLOCK entries, and `dump` for those outside the window. Returns its findings."""
    cdef uint32_t rows[BLOCK + ROWS_AT_ONCE]
    cdef uint32_t key, columns = window.columns
    cdef int64_t i, row = common_row(job, window, start, n)
    cdef int findings = read_offsets(&window.values, start, n, window.first_column, columns, dump, keys)
    if row > 0:
        key = row * columns
        for i in range(n):
            keys[i] += key & -<uint32_t>(keys[i] != dump)
    if row >= 0:
        return findings
    if window.interleaved:
        interleave_rows(window, start, n, rows)
    elif job.row_source != LISTED:
        spell_out_rows(job, window, start, n, dump, rows)
    elif read_offsets(&job.rows, start, n, window.first_row, window.rows, dump, rows):
        findings |= ROW_OUTSIDE
    for i in range(n):
        key = rows[i] * columns + keys[i]
        keys[i] = dump if max(rows[i], keys[i]) == dump else key
    return findings
