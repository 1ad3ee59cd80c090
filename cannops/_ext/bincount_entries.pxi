# Bincount, step 1: from blocks of entries to keys, which are 32-bit offsets into a window of bins.
#
# Each value and row is read once and checked in a private buffer, so an input that another thread changes
# can alter the result but never an address.

cdef enum:
    BLOCK = 512  # entries
    PREFETCH_AHEAD = 2 * BLOCK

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
    Operand out  # starts as zeros
    Totals totals  # if it has limbs, it takes the sums in place of `out`

cdef struct Window:  # whole rows of bins, or a part of one row
    int64_t first_row, rows, first_column, columns


cdef inline int64_t window_bins(const Window* window) noexcept nogil:
    return window.rows * window.columns


cdef inline int64_t first_bin(const BincountJob* job, const Window* window) noexcept nogil:
    return window.first_row * job.size + window.first_column


cdef Column column_of(cnp.ndarray array) noexcept:
    return Column(operand_of(array), array.strides[0], array.descr.type_num == cnp.NPY_BOOL)


cdef const char* fetch(const Column* column, int64_t start, int64_t n, uint64_t* buffer) noexcept nogil:
    """n <= BLOCK entries as a packed, native run."""
    cdef const Operand* operand = &column.operand
    cdef const char* first = operand.data + start * column.stride
    cdef int64_t i
    if column.stride == operand.item and operand.usable and not column.boolean:
        return first
    copy_plane(<char*>buffer, first, operand.item, CopyAxis(n, operand.item, column.stride), CopyAxis(1, 0, 0))
    if operand.swapped:
        swap_bytes(<char*>buffer, operand.item, n)
    for i in range(n if column.boolean else 0):
        (<uint8_t*>buffer)[i] = min((<uint8_t*>buffer)[i], <uint8_t>1)
    return <const char*>buffer


cdef int offsets_within(const integer* numbers, int64_t n, int64_t first, int64_t count, uint32_t dump,
                        uint32_t* offsets) noexcept nogil:
    cdef uint64_t wide
    cdef uint32_t offset, inside, all_inside = 0xffffffffU, signs = 0
    cdef bint has_sign = <integer>-1 < 0
    cdef int64_t i
    if sizeof(integer) < 8:
        # Keeps negative numbers, which wrap to 2^31 and above, out of the range.
        count = max(min(count, (<int64_t>1 << (31 if has_sign else 32)) - first), 0)
    for i in range(n):
        if integer is int64_t or integer is uint64_t:
            wide = <uint64_t>numbers[i]
            signs |= <uint32_t>(wide >> 32)
            wide -= first
            offset = <uint32_t>wide
            inside = -<uint32_t>(offset < <uint32_t>count) & -<uint32_t>(<uint32_t>(wide >> 32) == 0)
        else:
            offset = <uint32_t>numbers[i]
            signs |= offset
            offset -= <uint32_t>first
            inside = -<uint32_t>(offset < <uint32_t>count)
        all_inside &= inside
        offsets[i] = offset if inside else dump
    return (NEGATIVE_VALUE if has_sign and signs >> 31 else 0) | (0 if all_inside else VALUE_OUTSIDE)


cdef int read_offsets(const Column* column, int64_t start, int64_t n, int64_t first, int64_t count,
                      uint32_t dump, uint32_t* offsets) noexcept nogil:
    """Each number less `first`, or `dump` if that is not in [0, count). Returns what it met."""
    cdef uint64_t buffer[BLOCK]
    cdef const char* run = fetch(column, start, n, buffer)
    cdef Kind kind = column.operand.kind
    if kind == U8:
        return offsets_within(<const uint8_t*>run, n, first, count, dump, offsets)
    if kind == I8:
        return offsets_within(<const int8_t*>run, n, first, count, dump, offsets)
    if kind == U16:
        return offsets_within(<const uint16_t*>run, n, first, count, dump, offsets)
    if kind == I16:
        return offsets_within(<const int16_t*>run, n, first, count, dump, offsets)
    if kind == U32:
        return offsets_within(<const uint32_t*>run, n, first, count, dump, offsets)
    if kind == I32:
        return offsets_within(<const int32_t*>run, n, first, count, dump, offsets)
    if kind == U64:
        return offsets_within(<const uint64_t*>run, n, first, count, dump, offsets)
    return offsets_within(<const int64_t*>run, n, first, count, dump, offsets)


cdef uint32_t listed_row(const BincountJob* job, int64_t entry) noexcept nogil:
    """2^31 stands for any row that is negative or as large."""
    cdef uint32_t row
    read_offsets(&job.rows, entry, 1, 0, <int64_t>1 << 31, <uint32_t>1 << 31, &row)
    return row


cdef int64_t row_start(const BincountJob* job, int64_t row, int64_t low, int64_t high) noexcept nogil:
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


cdef int64_t row_of(const BincountJob* job, int64_t entry) noexcept nogil:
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


cdef void spell_out_rows(const BincountJob* job, const Window* window, int64_t start, int64_t n, uint32_t dump,
                         uint32_t* rows) noexcept nogil:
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


cdef int read_keys(const BincountJob* job, const Window* window, int64_t start, int64_t n, uint32_t dump,
                   uint32_t* keys) noexcept nogil:
    """Keys of n <= BLOCK entries; those outside the window get `dump`. Returns what it met."""
    cdef uint32_t rows[BLOCK + 8]
    cdef uint32_t key, columns = window.columns
    cdef int64_t i
    cdef int met = read_offsets(&job.values, start, n, window.first_column, columns, dump, keys)
    if job.row_source == ONE_ROW:
        return met
    if job.row_source != LISTED:
        spell_out_rows(job, window, start, n, dump, rows)
    elif read_offsets(&job.rows, start, n, window.first_row, window.rows, dump, rows):
        met |= ROW_OUTSIDE
    for i in range(n):
        key = rows[i] * columns + keys[i]
        keys[i] = dump if max(rows[i], keys[i]) == dump else key
    return met
