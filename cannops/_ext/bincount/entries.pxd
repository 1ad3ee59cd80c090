# Bincount, step 1: from blocks of entries to keys, which are 32-bit offsets into a window of bins.
#
# Each value and row is read once and checked in a private buffer, so an input that another thread changes
# can alter the result but never an address.

cimport numpy as cnp
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from cannops._ext.bincount.limbs cimport LimbFormat
from cannops._ext.bincount.options cimport Limits, Outcome
from cannops._ext.core.machine cimport CACHE_LINE
from cannops._ext.core.numbers cimport I16, I32, I64, I8, U16, U32, U64, U8, Kind, integer
from cannops._ext.core.operands cimport Operand, operand_of
from cannops._ext.core.strided cimport CopyAxis, copy_row, prefetch_bytes, swap_bytes
from cannops._ext.core.structs cimport SparseBincountTilingData

cdef enum:
    BLOCK = 512  # entries
    AHEAD = 512  # entries from an addition to its prefetch
    STEP = 32  # entries between prefetches

cdef enum Cell:  # what is kept for a bin
    COUNT, MARK, FLOAT_SUM, DOUBLE_SUM, LIMBS

cdef enum RowSource:
    ONE_ROW
    LISTED  # a row for each entry
    EQUAL  # consecutive rows of one length
    OFFSETS  # consecutive rows, as in CSR

cdef enum:  # what a thread can meet
    NEGATIVE_VALUE = 1
    ROW_OUTSIDE = 2
    VALUE_OUTSIDE = 4
    OVERFLOW = 8

cdef struct Column:
    Operand operand
    int64_t stride
    bint boolean

cdef struct Totals:  # an accumulator's limbs
    int64_t* limbs
    LimbFormat form

cdef struct BincountJob:
    SparseBincountTilingData tiling
    # What only the CPU takes:
    Column values, weights, rows
    RowSource row_source
    const int64_t* row_starts
    int64_t row_count, size
    Cell cell
    LimbFormat form
    bint ordered
    Limits tuning
    Outcome* outcome  # If it is not NULL, it learns how the job ran.
    Operand out  # starts as zeros
    Totals totals  # if it has limbs, it takes the sums in place of `out`

cdef struct Window:  # whole rows of bins, or a part of one row
    int64_t first_row, rows, first_column, columns


cdef inline int64_t window_bins(const Window* window) noexcept nogil:
    return window.rows * window.columns


cdef inline int64_t first_bin(const BincountJob* job, const Window* window) noexcept nogil:
    return window.first_row * job.size + window.first_column


cdef inline Column column_of(cnp.ndarray array) noexcept:
    return Column(operand_of(array), array.strides[0], array.descr.type_num == cnp.NPY_BOOL)


cdef struct Lookahead:
    # A block is read in one loop and added in another. The second prefetches, or memory would idle through it.
    const char* next[3]
    int64_t step[3]  # bytes for STEP entries; 0 for a column that is absent or strides too far


cdef inline Lookahead look_from(const BincountJob* job, int64_t start) noexcept nogil:
    cdef Lookahead ahead
    cdef const Column* columns[3]
    cdef int k
    columns[0], columns[1], columns[2] = &job.values, &job.weights, &job.rows
    for k in range(3):
        ahead.step[k] = columns[k].stride * STEP if 0 < columns[k].stride <= CACHE_LINE else 0
        ahead.next[k] = columns[k].operand.data + (start + AHEAD) // STEP * ahead.step[k]
    return ahead


cdef inline void look_ahead(Lookahead* ahead) noexcept nogil:
    cdef int k
    for k in range(3):
        prefetch_bytes(ahead.next[k], ahead.step[k])
        ahead.next[k] += ahead.step[k]


cdef inline const char* fetch(const Column* column, int64_t start, int64_t n, uint64_t* buffer) noexcept nogil:
    """n <= BLOCK entries as a packed, native run."""
    cdef const Operand* operand = &column.operand
    cdef const char* first = operand.data + start * column.stride
    cdef int64_t i
    if column.stride == operand.item and operand.usable and not column.boolean:
        return first
    copy_row(<char*>buffer, first, operand.item, CopyAxis(n, operand.item, column.stride))
    if operand.swapped:
        swap_bytes(<char*>buffer, operand.item, n)
    for i in range(n if column.boolean else 0):
        (<uint8_t*>buffer)[i] = min((<uint8_t*>buffer)[i], <uint8_t>1)
    return <const char*>buffer


cdef inline int offsets_within(const integer* numbers, int step, int64_t n, int64_t first, int64_t count,
                               uint32_t dump, uint32_t* offsets) noexcept nogil:
    cdef uint64_t wide, wide_bound = 0
    cdef uint32_t offset, inside, largest = 0, signs = 0
    cdef bint has_sign = <integer>-1 < 0
    cdef int64_t i
    if sizeof(integer) < 8:
        # Keeps negative numbers, which wrap to 2^31 and above, out of the range.
        count = max(min(count, (<int64_t>1 << (31 if has_sign else 32)) - first), 0)
    for i in range(n):  # all inside is the usual case, and takes half the work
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
    """Whether it is every other int64, as in the indices of a sparse matrix."""
    return column.operand.kind == I64 and column.stride == 16 and column.operand.usable


cdef inline int read_offsets(const Column* column, int64_t start, int64_t n, int64_t first, int64_t count,
                             uint32_t dump, uint32_t* offsets) noexcept nogil:
    """Each number less `first`, or `dump` if that is not in [0, count). Returns what it findings."""
    cdef uint64_t buffer[BLOCK]
    cdef const char* run = column.operand.data + start * column.stride
    cdef Kind kind = column.operand.kind
    if lists_matrix_rows(column):
        return offsets_within(<const int64_t*>run, 2, n, first, count, dump, offsets)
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
    """2^31 stands for any row that is negative or as large."""
    cdef uint32_t row
    read_offsets(&job.rows, entry, 1, 0, <int64_t>1 << 31, <uint32_t>1 << 31, &row)
    return row


cdef inline int64_t row_start(const BincountJob* job, int64_t row, int64_t low, int64_t high) noexcept nogil:
    """Where a row's entries begin, known to be in [low, high]. Takes listed rows to be sorted."""
    cdef int64_t middle
    if row >= job.row_count:
        return high
    if job.row_source == EQUAL:
        return row * (job.tiling.num_values // job.row_count)
    if job.row_source == OFFSETS:
        return job.row_starts[row]
    while row and low < high:
        middle = low + (high - low) // 2
        if listed_row(job, middle) < row:
            low = middle + 1
        else:
            high = middle
    return low


cdef inline int64_t row_of(const BincountJob* job, int64_t entry) noexcept nogil:
    """For consecutive rows."""
    cdef int64_t middle, low = 0, high = job.row_count
    if job.row_source == EQUAL:
        return entry // (job.tiling.num_values // job.row_count)
    while high - low > 1:
        middle = low + (high - low) // 2
        if job.row_starts[middle] <= entry:
            low = middle
        else:
            high = middle
    return low


cdef inline void spell_out_rows(const BincountJob* job, const Window* window, int64_t start, int64_t n,
                                uint32_t dump, uint32_t* rows) noexcept nogil:
    """Consecutive rows as read_offsets gives listed ones. May write 8 more than n."""
    cdef int64_t row = row_of(job, start), length = job.tiling.num_values // job.row_count
    cdef int64_t i, end, done = 0
    cdef uint32_t offset
    while done < n:
        end = min(((row + 1) * length if job.row_source == EQUAL else job.row_starts[row + 1]) - start, n)
        offset = row - window.first_row if 0 <= row - window.first_row < window.rows else dump
        while done < end:
            for i in range(8):
                rows[done + i] = offset
            done += 8
        done = end
        row += 1


cdef inline int64_t common_row(const BincountJob* job, int64_t start, int64_t n) noexcept nogil:
    """The row of all n entries, where they share one and that is quick to see. Otherwise -1."""
    cdef const int64_t* pairs = <const int64_t*>(job.rows.operand.data + start * job.rows.stride)
    cdef int64_t i, row, differences = 0
    if job.row_source != LISTED:
        row = row_of(job, start)
        return row if row_start(job, row + 1, 0, job.tiling.num_values) >= start + n else -1
    if not lists_matrix_rows(&job.rows):
        return -1
    row = pairs[0]
    if row != pairs[2 * n - 2]:
        return -1
    for i in range(2 * n - 1):  # masking the columns out is faster than skipping them
        differences |= (pairs[i] ^ row) & ((i & 1) - 1)
    return -1 if differences else row


cdef inline int read_keys(const BincountJob* job, const Window* window, int64_t start, int64_t n, uint32_t dump,
                          uint32_t* keys) noexcept nogil:
    """Keys of n <= BLOCK entries; those outside the window get `dump`. Returns what it findings."""
    cdef uint32_t rows[BLOCK + 8]
    cdef uint32_t key, columns = window.columns
    cdef int64_t i, row
    cdef int findings = read_offsets(&job.values, start, n, window.first_column, columns, dump, keys)
    if job.row_source == ONE_ROW:
        return findings
    row = common_row(job, start, n)
    if window.first_row <= row < window.first_row + window.rows:
        key = (row - window.first_row) * columns
        for i in range(n):
            keys[i] += key & -<uint32_t>(keys[i] != dump)
        return findings
    if job.row_source != LISTED:
        spell_out_rows(job, window, start, n, dump, rows)
    elif read_offsets(&job.rows, start, n, window.first_row, window.rows, dump, rows):
        findings |= ROW_OUTSIDE
    for i in range(n):
        key = rows[i] * columns + keys[i]
        keys[i] = dump if max(rows[i], keys[i]) == dump else key
    return findings
