# Bincount, step 3: summing tables, and emptying them into the result.
#
# Cell i belongs to result first + i, or to result first + places[i] where a function is given `places`.

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from cannops._ext.bincount.accumulation cimport add_counts_to_out, add_limbs_to_floats, add_out_to_limbs, seed_cells
from cannops._ext.bincount.job cimport (
    DOUBLE_SUM, FLOAT_SUM, LIMBS, MARK, OVERFLOW, BincountJob, Totals, cell_bytes, has_groups, is_seeded,
    planes_in_use,
)
from cannops._ext.bincount.limbs cimport CARRY_PLANES, add_to_limb, all_zero, store_limbs
from cannops._ext.bincount.tables cimport Table, summed
from cannops._ext.core.convert cimport GROUP, store_doubles, store_floats, store_unsigned
from cannops._ext.core.machine cimport never_inlined
from cannops._ext.core.numbers cimport Kind, bit_length, is_integer, precision

cdef enum:
    NARROW_STRIP = 32  # Fewer components than this do not repay a call for each bin.
    MAX_PLACED_WIDTH = 1 << 16  # With so many, the places in a range of bins still fit 32 bits.

cdef enum Direction:
    TO_RESULT
    FROM_RESULT  # The cells are seeded.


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
    if job.cell == LIMBS and job.accumulates and not is_integer(kind):
        add_limbs_to_floats(<const int64_t*>cells, pitch, planes, &job.form, n, kind, out)
        return True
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
        if job.accumulates:
            return add_counts_to_out(counts, n, kind, job.out_is_bool, out)
        store_unsigned(counts, NULL, n, kind, out)
    return not is_integer(kind) or bit_length(bound) <= precision(kind)


cdef inline void add_to_totals(const BincountJob* job, const char* cells, int64_t pitch, int planes, int64_t n,
                               int64_t first, const uint32_t* places) noexcept nogil:
    """Adds n cells to an accumulator's limbs, or subtracts them."""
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


cdef inline char* results_at(const BincountJob* job, int64_t n, int64_t first, const uint32_t* places,
                             uint64_t* buffer) noexcept nogil:
    """Returns n results as a packed run: where they lie, or else in `buffer`, which is filled only to accumulate."""
    cdef int64_t i, item = job.out.item
    if not places:
        return job.out.data + first * item
    if job.accumulates:
        for i in range(n):
            memcpy(<char*>buffer + i * item, job.out.data + (first + places[i]) * item, item)
    return <char*>buffer


cdef inline int flush_group(const BincountJob* job, const Table* tables, int count, int64_t offset, int64_t n,
                            int64_t first, const uint32_t* places) noexcept nogil:
    """Sums n <= GROUP cells from `offset` on over all tables and copies, stores the sums and clears the cells.

    Returns OVERFLOW if a result does not fit, and otherwise 0.
    """
    cdef uint64_t stored[GROUP]
    cdef int64_t i, pitch = tables[0].pitch, size = cell_bytes(job.cell), item = job.out.item
    cdef char* sums = tables[0].cells + offset * size
    cdef char* cells
    cdef char* results = results_at(job, n, first, places, stored)
    cdef bint carried = tables[0].carried, fits = True
    cdef int k, copy, planes
    for k in range(count):
        planes = planes_in_use(job, tables[k].carried)
        for copy in range(k == 0, tables[k].copies):  # This skips the first table's first copy, which is `sums`.
            cells = tables[k].cells + (copy * <int64_t>tables[k].span + offset) * size
            carried |= merge_cells(job, sums, cells, pitch, planes, n) | tables[k].carried
            clear_cells(job, cells, pitch, planes, n)
    if job.accumulates and job.cell == LIMBS and is_integer(job.out.kind):
        carried |= add_out_to_limbs(<int64_t*>sums, pitch, job.form.data_planes, n, job.out.kind, results)
    planes = planes_in_use(job, carried)
    if job.totals.limbs:
        add_to_totals(job, sums, pitch, planes, n, first, places)
    else:
        fits = store_cells(job, sums, pitch, planes, n, results)
        if places:
            for i in range(n):
                memcpy(job.out.data + (first + places[i]) * item, results + i * item, item)
    clear_cells(job, sums, pitch, planes, n)
    return 0 if fits else OVERFLOW


cdef inline int transfer_cells(const BincountJob* job, const Table* tables, int count, int64_t offset, int64_t n,
                               int64_t first, const uint32_t* places, Direction direction) noexcept nogil:
    """Flushes n cells from `offset` on to the result, or seeds them from it. Returns its findings."""
    cdef uint64_t buffer[GROUP]
    cdef int64_t length
    cdef int findings = 0
    while n > 0:
        length = min(n, <int64_t>GROUP)
        if direction == TO_RESULT:
            findings |= flush_group(job, tables, count, offset, length, first, places)
        else:
            seed_cells(job, tables[0].cells + offset * cell_bytes(job.cell), length,
                       results_at(job, length, first, places, buffer))
        offset, n = offset + GROUP, n - GROUP
        if places:
            places += GROUP
        else:
            first += GROUP
    return findings


cdef inline never_inlined transfer_vectors(const BincountJob* job, const Table* tables, int count, int64_t start,
                                           int64_t stop, int64_t first, const uint32_t* places, Direction direction,
                                           int* findings) noexcept nogil:
    """Does the work of `transfer` where each bin has a strip of cells."""
    cdef uint32_t spelled[GROUP]
    cdef int64_t i, k, n, width = job.groups.width, strip = job.groups.strip
    cdef int64_t corner = first * width + job.groups.strip_start
    while start < stop:
        if strip == width and not places:
            n = stop - start
            findings[0] |= transfer_cells(job, tables, count, start * strip, n * strip, corner + start * width, NULL,
                                          direction)
        elif strip < NARROW_STRIP and width <= MAX_PLACED_WIDTH:
            n = min(stop - start, GROUP // strip)
            for i in range(n):
                for k in range(strip):
                    spelled[i * strip + k] = (places[start + i] if places else i) * width + k
            findings[0] |= transfer_cells(job, tables, count, start * strip, n * strip,
                                          corner if places else corner + start * width, spelled, direction)
        else:
            n = 1
            findings[0] |= transfer_cells(job, tables, count, start * strip, strip,
                                          corner + (places[start] if places else start) * width, NULL, direction)
        start += n


cdef inline int transfer(const BincountJob* job, const Table* tables, int count, int64_t start, int64_t stop,
                         int64_t first, const uint32_t* places, Direction direction) noexcept nogil:
    """Flushes bins [start, stop) of the tables to the result, or seeds them from it. Returns its findings."""
    cdef int findings = 0
    if has_groups(job):
        transfer_vectors(job, tables, count, start, stop, first, places, direction, &findings)
        return findings
    return transfer_cells(job, tables, count, start, stop - start, first if places else first + start,
                          places + start if places else places, direction)


cdef inline int flush(const BincountJob* job, const Table* tables, int count, int64_t start, int64_t stop,
                      int64_t first, const uint32_t* places) noexcept nogil:
    """Sums bins [start, stop) over `count` tables into the result, and clears them. Returns its findings."""
    return transfer(job, tables, count, start, stop, first, places, TO_RESULT)


cdef inline void seed(const BincountJob* job, const Table* table, int64_t start, int64_t stop, int64_t first,
                      const uint32_t* places) noexcept nogil:
    """Starts bins [start, stop) of a table from the result, if the job's sums go on from there."""
    if is_seeded(job):
        transfer(job, table, 1, start, stop, first, places, FROM_RESULT)


cdef inline void flush_table(const BincountJob* job, Table* table, int64_t n, int64_t first,
                             const uint32_t* places) noexcept nogil:
    """Empties the first n bins of one thread's table into the result, and readies the table for reuse."""
    table.findings |= flush(job, table, 1, 0, n, first, places)
    table.carried = False
