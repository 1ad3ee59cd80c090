# Bincount, steps 2 and 3: adding keyed weights into a thread's table, and emptying tables into the result.

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from cannops._ext.bincount.entries cimport (
    BLOCK, COUNT, DOUBLE_SUM, FLOAT_SUM, LIMBS, MARK, OVERFLOW, STEP, BincountJob, Cell, Lookahead, Totals, Window,
    fetch, look_ahead, look_from, read_keys,
)
from cannops._ext.bincount.limbs cimport (
    CARRY_PLANES, EXTRA_PLANES, add_to_limb, all_zero, count_nonfinite, split_floats, store_limbs,
)
from cannops._ext.core.convert cimport GROUP, as_doubles, as_floats, store_doubles, store_floats, store_unsigned
from cannops._ext.core.machine cimport CacheAligned
from cannops._ext.core.numbers cimport (
    F64, I16, I32, I64, I8, U16, U32, U64, U8, Kind, bit_length, integer, is_integer, precision, real,
)

cdef enum:
    COPIES = 8  # of a table whose keys often repeat, so that equal neighbours need not wait for each other
    DUMP_CELLS = 16  # after the bins; they take the dropped entries

cdef struct Table:
    CacheAligned _aligned
    char* cells  # [plane][copy][bin], zero between uses
    uint32_t bins  # and so the key of the first dump cell
    uint32_t span  # cells from a copy to the next
    uint32_t pitch  # cells from a plane to the next
    int copies
    bint carried  # the planes above the data planes may be in use
    int findings
    Lookahead ahead

ctypedef fused summed:
    uint32_t
    float
    double
    int64_t


cdef inline int cell_bytes(Cell cell) noexcept nogil:
    return 8 if cell == DOUBLE_SUM or cell == LIMBS else 4


cdef inline int planes_in_use(const BincountJob* job, bint carried) noexcept nogil:
    if job.cell != LIMBS:
        return 1
    return job.form.data_planes + (EXTRA_PLANES if job.form.nonfinite else CARRY_PLANES if carried else 0)


cdef inline bint is_weighted(const BincountJob* job) noexcept nogil:
    return job.cell != COUNT and job.cell != MARK


cdef inline void add_one(summed* cell, const summed* weight, Table* table, const int64_t* data_end) noexcept nogil:
    if summed is uint32_t:
        cell[0] += 1
    elif summed is int64_t:
        if add_to_limb(cell, weight[0], table.pitch, data_end):
            table.carried = True
    else:
        cell[0] += weight[0]


cdef inline void scatter(summed* cells, const uint32_t* keys, const summed* weights, int64_t n, Table* table,
                         const int64_t* data_end, bint prefetching) noexcept nogil:
    cdef Lookahead ahead = table.ahead
    cdef uint64_t two_keys  # loads are what limits this loop
    cdef int64_t i, _step
    for _step in range(n // STEP):
        if prefetching:
            look_ahead(&ahead)
        for i in range(STEP // 2):
            memcpy(&two_keys, keys + 2 * i, 8)
            add_one(cells + <uint32_t>two_keys, weights + 2 * i, table, data_end)
            add_one(cells + (two_keys >> 32), weights + 2 * i + 1, table, data_end)
        keys += STEP
        weights += STEP
    for i in range(n % STEP):
        add_one(cells + keys[i], weights + i, table, data_end)
    table.ahead = ahead


cdef inline void scatter_limbs(const BincountJob* job, Table* table, int plane, const uint32_t* keys,
                               const int64_t* addends, int64_t n) noexcept nogil:
    cdef int64_t* limbs = <int64_t*>table.cells
    cdef int64_t pitch = table.pitch
    scatter(limbs + plane * pitch, keys, addends, n, table, limbs + job.form.data_planes * pitch, plane == 0)


cdef inline void add_floats_exactly(const BincountJob* job, Table* table, uint32_t* keys, const real* weights,
                                    int64_t n) noexcept nogil:
    cdef int64_t addends[BLOCK]
    cdef int64_t upper_addends[BLOCK]
    cdef int64_t above_carries = (job.form.data_planes + CARRY_PLANES) * <int64_t>table.pitch
    if not split_floats(weights, n, job.form, table.pitch, keys, addends, upper_addends) and job.form.nonfinite:
        count_nonfinite(weights, keys, n, table.pitch, <int64_t*>table.cells + above_carries)
    scatter_limbs(job, table, 0, keys, addends, n)
    if real is double:
        scatter_limbs(job, table, 1, keys, upper_addends, n)


cdef inline void add_integers(const BincountJob* job, Table* table, const uint32_t* keys, const integer* weights,
                              int64_t n) noexcept nogil:
    cdef int64_t addends[BLOCK]
    cdef int64_t i
    addends[0] = 0  # n may be 0, for all that the compiler knows
    for i in range(n):
        addends[i] = <int64_t><uint32_t>weights[i] if integer is uint64_t else <int64_t>weights[i]
    scatter_limbs(job, table, 0, keys, addends, n)
    if integer is uint64_t:
        for i in range(n):
            addends[i] = weights[i] >> 32
        scatter_limbs(job, table, 1, keys, addends, n)


cdef inline void add_exactly(const BincountJob* job, Table* table, uint32_t* keys, const char* weights,
                             int64_t n) noexcept nogil:
    cdef float widened[BLOCK]
    cdef Kind kind = job.weights.operand.kind
    if kind == U8:
        add_integers(job, table, keys, <const uint8_t*>weights, n)
    elif kind == I8:
        add_integers(job, table, keys, <const int8_t*>weights, n)
    elif kind == U16:
        add_integers(job, table, keys, <const uint16_t*>weights, n)
    elif kind == I16:
        add_integers(job, table, keys, <const int16_t*>weights, n)
    elif kind == U32:
        add_integers(job, table, keys, <const uint32_t*>weights, n)
    elif kind == I32:
        add_integers(job, table, keys, <const int32_t*>weights, n)
    elif kind == U64:
        add_integers(job, table, keys, <const uint64_t*>weights, n)
    elif kind == I64:
        add_integers(job, table, keys, <const int64_t*>weights, n)
    elif kind == F64:
        add_floats_exactly(job, table, keys, <const double*>weights, n)
    else:
        add_floats_exactly(job, table, keys, as_floats(weights, kind, n, widened), n)


cdef inline void add_block(const BincountJob* job, Table* table, uint32_t* keys, const char* weights,
                           int64_t n) noexcept nogil:
    """Adds n <= BLOCK entries, in their order. Uses the keys up."""
    cdef double buffer[BLOCK]
    cdef uint32_t* counts = <uint32_t*>table.cells
    cdef Kind kind = job.weights.operand.kind
    cdef int64_t i
    if job.cell == COUNT:
        scatter(counts, keys, <const uint32_t*>keys, n, table, NULL, True)
    elif job.cell == MARK:
        for i in range(n):
            counts[keys[i]] = 1
    elif job.cell == FLOAT_SUM:
        scatter(<float*>table.cells, keys, as_floats(weights, kind, n, <float*>buffer), n, table, NULL, True)
    elif job.cell == DOUBLE_SUM:
        scatter(<double*>table.cells, keys, as_doubles(weights, kind, n, buffer), n, table, NULL, True)
    else:
        add_exactly(job, table, keys, weights, n)


cdef inline void spread_keys(const Table* table, uint32_t* keys, int64_t n) noexcept nogil:
    """Sends neighbours to different copies; with one copy, dropped neighbours to different dump cells."""
    cdef uint32_t i, dump = table.bins, span = table.span
    if table.copies > 1:
        for i in range(<uint32_t>n):
            keys[i] += (i & <uint32_t>(COPIES - 1)) * span
    else:
        for i in range(<uint32_t>n):
            keys[i] += i & <uint32_t>(DUMP_CELLS - 1) & -<uint32_t>(keys[i] == dump)


cdef inline void add_entries(const BincountJob* job, const Window* window, int64_t start, int64_t stop,
                             Table* table) noexcept nogil:
    cdef uint32_t keys[BLOCK]
    cdef uint64_t buffer[BLOCK]
    cdef const char* weights = NULL
    cdef int64_t n
    cdef int findings, all_findings = 0
    table.ahead = look_from(job, start)
    while start < stop:
        n = min(stop - start, <int64_t>BLOCK)
        findings = read_keys(job, window, start, n, table.bins, keys)
        if findings or table.copies > 1:
            spread_keys(table, keys, n)
        if is_weighted(job):
            weights = fetch(&job.weights, start, n, buffer)
        add_block(job, table, keys, weights, n)
        all_findings |= findings
        start += n
    table.findings |= all_findings


cdef inline void add_cells(summed* to, const char* cells, int64_t n) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        to[i] += (<const summed*>cells)[i]


cdef inline bint merge_cells(const BincountJob* job, char* to, const char* cells, int64_t pitch, int planes,
                             int64_t n) noexcept nogil:
    """Whether a limb carried."""
    cdef int64_t* limbs = <int64_t*>to
    cdef bint carried = False
    cdef int64_t i, plane
    if job.cell == FLOAT_SUM:
        add_cells(<float*>to, cells, n)
    elif job.cell == DOUBLE_SUM:
        add_cells(<double*>to, cells, n)
    elif job.cell != LIMBS:
        add_cells(<uint32_t*>to, cells, n)
    else:
        for plane in range(planes):
            if all_zero(<const int64_t*>cells + plane * pitch, n):
                continue  # pages that are never written take no memory
            for i in range(plane * pitch, plane * pitch + n):
                carried |= add_to_limb(limbs + i, (<const int64_t*>cells)[i], pitch,
                                       limbs + job.form.data_planes * pitch)
    return carried


cdef inline bint store_cells(const BincountJob* job, char* cells, int64_t pitch, int planes, int64_t n,
                             char* out) noexcept nogil:
    """False if a result does not fit its integer kind."""
    cdef Kind kind = job.out.kind
    cdef uint32_t* counts = <uint32_t*>cells
    cdef uint32_t cap = 1 if job.cell == MARK else 0xffffffffU, bound = 0
    cdef int64_t i
    if job.cell == LIMBS:
        return store_limbs(<const int64_t*>cells, pitch, planes, &job.form, n, kind, out)
    if job.cell == FLOAT_SUM:
        store_floats(<const float*>cells, n, kind, out)
    elif job.cell == DOUBLE_SUM:
        store_doubles(<const double*>cells, n, kind, out)
    else:
        for i in range(n):
            counts[i] = min(counts[i], cap)
            bound |= counts[i]
        store_unsigned(counts, NULL, n, kind, out)
    return not is_integer(kind) or bit_length(bound) <= precision(kind)


cdef inline void add_to_totals(const BincountJob* job, const char* cells, int64_t pitch, int planes, int64_t n,
                               int64_t first, const uint32_t* places) noexcept nogil:
    cdef const Totals* totals = &job.totals
    cdef const int64_t* data_end = totals.limbs + totals.form.data_planes * job.size
    cdef int64_t i, plane, target, addend
    for plane in range(planes):
        if plane < job.form.data_planes + CARRY_PLANES:
            target = plane + job.form.lowest // 32
        else:
            target = plane - job.form.data_planes + totals.form.data_planes
        for i in range(n):
            addend = (<const int64_t*>cells)[plane * pitch + i] if job.cell == LIMBS else (<uint32_t*>cells)[i]
            add_to_limb(totals.limbs + target * job.size + first + (places[i] if places else i), addend,
                        job.size, data_end)


cdef inline void clear_cells(const BincountJob* job, char* cells, int64_t pitch, int planes,
                             int64_t n) noexcept nogil:
    cdef int plane
    for plane in range(planes):
        memset(cells + plane * pitch * cell_bytes(job.cell), 0, n * cell_bytes(job.cell))


cdef inline int flush_group(const BincountJob* job, const Table* tables, int count, int64_t offset, int64_t n,
                            int64_t first, const uint32_t* places) noexcept nogil:
    cdef uint64_t stored[GROUP]
    cdef int64_t i, pitch = tables[0].pitch, size = cell_bytes(job.cell), item = job.out.item
    cdef char* sums = tables[0].cells + offset * size
    cdef char* cells
    cdef char* out = job.out.data + first * item
    cdef bint carried = tables[0].carried, fits = True
    cdef int k, copy, planes
    for k in range(count):
        planes = planes_in_use(job, tables[k].carried)
        for copy in range(k == 0, tables[k].copies):
            cells = tables[k].cells + (copy * <int64_t>tables[k].span + offset) * size
            carried |= merge_cells(job, sums, cells, pitch, planes, n) | tables[k].carried
            clear_cells(job, cells, pitch, planes, n)
    planes = planes_in_use(job, carried)
    if job.totals.limbs:
        add_to_totals(job, sums, pitch, planes, n, first, places)
    else:
        fits = store_cells(job, sums, pitch, planes, n, <char*>stored if places else out)
        for i in range(n if places else 0):
            memcpy(out + places[i] * item, <char*>stored + i * item, item)
    clear_cells(job, sums, pitch, planes, n)
    return 0 if fits else OVERFLOW


cdef inline int flush(const BincountJob* job, const Table* tables, int count, int64_t start, int64_t stop,
                      int64_t first, const uint32_t* places) noexcept nogil:
    """Sums cells [start, stop) over `count` tables and clears them. Returns what it findings.

    Cell i becomes bin first + i, or bin first + places[i] where there are places.
    """
    cdef int findings = 0
    while start < stop:
        findings |= flush_group(job, tables, count, start, min(stop - start, <int64_t>GROUP),
                                first if places else first + start, places + start if places else places)
        start += GROUP
    return findings


cdef inline void flush_own(const BincountJob* job, Table* table, int64_t n, int64_t first,
                           const uint32_t* places) noexcept nogil:
    table.findings |= flush(job, table, 1, 0, n, first, places)
    table.carried = False
