# Bincount, step 2: adding keyed weights into a thread's table.

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from cannops._ext.bincount.entries cimport STEP
from cannops._ext.bincount.job cimport BLOCK, COUNT, DOUBLE_SUM, FLOAT_SUM, MARK, BincountJob
from cannops._ext.bincount.limbs cimport CARRY_PLANES, carry, count_nonfinite, split_floats
from cannops._ext.core.convert cimport as_doubles, as_floats
from cannops._ext.core.lookahead cimport Lookahead, look_ahead
from cannops._ext.core.machine cimport CacheAligned, add_overflows, always_inlined, never_inlined, unlikely
from cannops._ext.core.numbers cimport F64, I16, I32, I64, I8, U16, U32, U64, U8, Kind, integer, real

cdef enum:
    COPIES = 8  # Where keys often repeat, a table has so many copies, so that equal neighbours do not wait.
    DUMP_CELLS = 16  # They follow the bins, and take the dropped entries.

cdef struct Table:
    CacheAligned _aligned
    char* cells  # They are indexed [plane][copy][bin], and are zero between uses.
    uint32_t bins  # This is also the key of the first dump cell.
    uint32_t span  # So many cells lead from a copy to the next.
    uint32_t pitch  # So many cells lead from a plane to the next.
    int copies
    int data_planes
    bint carried  # The planes above the data planes may be in use.
    uint32_t reach  # In a fitting job, every value so far is below it.
    int findings
    Lookahead ahead

ctypedef fused summed:
    uint32_t
    float
    double
    int64_t


cdef inline never_inlined carry_in_table(Table* table, int64_t* limb, int64_t addend) noexcept nogil:
    carry(limb, addend, table.pitch, <int64_t*>table.cells + table.data_planes * <int64_t>table.pitch)
    table.carried = True


cdef inline always_inlined add_one(summed* cell, const summed* weight, Table* table) noexcept nogil:
    if summed is uint32_t:
        cell[0] += 1
    elif summed is int64_t:
        if unlikely(add_overflows(cell[0], weight[0], cell)):
            carry_in_table(table, cell, weight[0])
    else:
        cell[0] += weight[0]


cdef inline always_inlined scatter_planes(summed* cells, const uint32_t* keys, const summed* weights, int64_t n,
                                          Table* table, int planes) noexcept nogil:
    """Adds each weight to its key's cell. Each further plane has its own weights, BLOCK further on."""
    cdef Lookahead ahead = table.ahead
    cdef uint64_t two_keys  # Loads limit this loop, so each takes two keys.
    cdef int64_t i, _step, _four, pitch = table.pitch
    cdef int plane
    for _step in range(n // STEP):
        look_ahead(&ahead)
        for _four in range(STEP // 4):
            for i in range(2):
                memcpy(&two_keys, keys + 2 * i, 8)
                for plane in range(planes):
                    add_one(cells + plane * pitch + <uint32_t>two_keys, weights + plane * BLOCK + 2 * i, table)
                    add_one(cells + plane * pitch + (two_keys >> 32), weights + plane * BLOCK + 2 * i + 1, table)
            keys += 4
            weights += 4
    for i in range(n % STEP):
        for plane in range(planes):
            add_one(cells + plane * pitch + keys[i], weights + plane * BLOCK + i, table)


cdef inline never_inlined scatter(summed* cells, const uint32_t* keys, const summed* weights, int64_t n,
                                  Table* table) noexcept nogil:
    scatter_planes(cells, keys, weights, n, table, 1)


cdef inline never_inlined scatter_two_limbs(const uint32_t* keys, const int64_t* addends, int64_t n,
                                            Table* table) noexcept nogil:
    scatter_planes(<int64_t*>table.cells, keys, addends, n, table, 2)


cdef inline void add_floats_exactly(const BincountJob* job, Table* table, uint32_t* keys, const real* weights,
                                    int64_t n) noexcept nogil:
    cdef int64_t addends[2][BLOCK]
    cdef int64_t above_carries = (job.form.data_planes + CARRY_PLANES) * <int64_t>table.pitch
    if not split_floats(weights, n, job.form, table.pitch, keys, addends[0], addends[1]) and job.form.nonfinite:
        count_nonfinite(weights, keys, n, table.pitch, <int64_t*>table.cells + above_carries)
    if real is double:
        scatter_two_limbs(keys, addends[0], n, table)
    else:
        scatter(<int64_t*>table.cells, keys, <const int64_t*>addends[0], n, table)


cdef inline void add_integers(Table* table, const uint32_t* keys, const integer* weights, int64_t n) noexcept nogil:
    cdef int64_t addends[2][BLOCK]
    cdef int64_t i
    addends[0][0] = 0  # For all that the compiler knows, n may be 0.
    for i in range(n):
        if integer is uint64_t:
            addends[0][i], addends[1][i] = <uint32_t>weights[i], weights[i] >> 32
        else:
            addends[0][i] = weights[i]
    if integer is uint64_t:
        scatter_two_limbs(keys, addends[0], n, table)
    else:
        scatter(<int64_t*>table.cells, keys, <const int64_t*>addends[0], n, table)


cdef inline void add_exactly(const BincountJob* job, Table* table, uint32_t* keys, const char* weights,
                             int64_t n) noexcept nogil:
    cdef float widened[BLOCK]
    cdef Kind kind = job.weights.operand.kind
    if kind == U8:
        add_integers(table, keys, <const uint8_t*>weights, n)
    elif kind == I8:
        add_integers(table, keys, <const int8_t*>weights, n)
    elif kind == U16:
        add_integers(table, keys, <const uint16_t*>weights, n)
    elif kind == I16:
        add_integers(table, keys, <const int16_t*>weights, n)
    elif kind == U32:
        add_integers(table, keys, <const uint32_t*>weights, n)
    elif kind == I32:
        add_integers(table, keys, <const int32_t*>weights, n)
    elif kind == U64:
        add_integers(table, keys, <const uint64_t*>weights, n)
    elif kind == I64:
        add_integers(table, keys, <const int64_t*>weights, n)
    elif kind == F64:
        add_floats_exactly(job, table, keys, <const double*>weights, n)
    else:
        add_floats_exactly(job, table, keys, as_floats(weights, kind, n, widened), n)


cdef inline void add_block(const BincountJob* job, Table* table, uint32_t* keys, const char* weights,
                           int64_t n) noexcept nogil:
    """Adds n <= BLOCK entries to the table, in their order. It may overwrite the keys."""
    cdef double buffer[BLOCK]
    cdef uint32_t* counts = <uint32_t*>table.cells
    cdef Kind kind = job.weights.operand.kind
    cdef int64_t i
    if job.cell == COUNT:
        scatter(counts, keys, <const uint32_t*>keys, n, table)
    elif job.cell == MARK:
        for i in range(n):
            counts[keys[i]] = 1
    elif job.cell == FLOAT_SUM:
        scatter(<float*>table.cells, keys, as_floats(weights, kind, n, <float*>buffer), n, table)
    elif job.cell == DOUBLE_SUM:
        scatter(<double*>table.cells, keys, as_doubles(weights, kind, n, buffer), n, table)
    else:
        add_exactly(job, table, keys, weights, n)


cdef inline void spread_keys(const Table* table, uint32_t* keys, int64_t n) noexcept nogil:
    """Sends neighbouring entries to different copies or, if there is one copy, to different dump cells."""
    cdef uint32_t i, dump = table.bins, span = table.span
    if table.copies > 1:
        for i in range(<uint32_t>n):
            keys[i] += (i & <uint32_t>(COPIES - 1)) * span
    else:
        for i in range(<uint32_t>n):
            keys[i] += i & <uint32_t>(DUMP_CELLS - 1) & -<uint32_t>(keys[i] == dump)
