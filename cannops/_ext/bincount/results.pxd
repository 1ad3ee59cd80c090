# Bincount, step 3: summing tables, and emptying them into the result.

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from cannops._ext.bincount.job cimport (
    DOUBLE_SUM, FLOAT_SUM, LIMBS, MARK, OVERFLOW, BincountJob, Totals, cell_bytes, planes_in_use,
)
from cannops._ext.bincount.limbs cimport CARRY_PLANES, add_to_limb, all_zero, store_limbs
from cannops._ext.bincount.tables cimport Table, summed
from cannops._ext.core.convert cimport GROUP, store_doubles, store_floats, store_unsigned
from cannops._ext.core.numbers cimport Kind, bit_length, is_integer, precision


cdef inline void add_cells(summed* to, const char* cells, int64_t n) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        to[i] += (<const summed*>cells)[i]


cdef inline bint merge_cells(const BincountJob* job, char* to, const char* cells, int64_t pitch, int planes,
                             int64_t n) noexcept nogil:
    """Adds n cells to n others, in each of `planes` planes. Returns whether a limb carried."""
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
                continue  # Pages that are never written take no memory.
            for i in range(plane * pitch, plane * pitch + n):
                carried |= add_to_limb(limbs + i, (<const int64_t*>cells)[i], pitch,
                                       limbs + job.form.data_planes * pitch)
    return carried


cdef inline bint store_cells(const BincountJob* job, char* cells, int64_t pitch, int planes, int64_t n,
                             char* out) noexcept nogil:
    """Converts n <= GROUP cells into results. Returns False if one does not fit its integer kind."""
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
    cdef int64_t* limb
    cdef int64_t i, plane, target, addend
    for plane in range(planes):
        if plane < job.form.data_planes + CARRY_PLANES:
            target = plane + job.form.lowest // 32
        else:
            target = plane - job.form.data_planes + totals.form.data_planes
        for i in range(n):
            addend = (<const int64_t*>cells)[plane * pitch + i] if job.cell == LIMBS else (<uint32_t*>cells)[i]
            if not addend:
                continue  # Pages that are never written take no memory.
            limb = totals.limbs + target * job.size + first + (places[i] if places else i)
            if totals.subtracts:  # -addend may not fit, but ~addend + 1 is the same.
                add_to_limb(limb, 1, job.size, data_end)
            add_to_limb(limb, ~addend if totals.subtracts else addend, job.size, data_end)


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
        if places:
            for i in range(n):
                memcpy(out + places[i] * item, <char*>stored + i * item, item)
    clear_cells(job, sums, pitch, planes, n)
    return 0 if fits else OVERFLOW


cdef inline int flush(const BincountJob* job, const Table* tables, int count, int64_t start, int64_t stop,
                      int64_t first, const uint32_t* places) noexcept nogil:
    """Sums cells [start, stop) over `count` tables and clears them. Returns its findings.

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
