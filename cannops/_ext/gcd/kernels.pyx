# gcd for every pair of dtypes: promote, take whole magnitudes, run euclid.pxd, convert. lcm.pxd builds on it.

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, fabs, frexp, isfinite, ldexp, trunc
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from cannops._ext.core.convert cimport store_doubles, store_unsigned
from cannops._ext.core.lookahead cimport Lookahead
from cannops._ext.core.machine cimport CANNOPS_COMPILED_ISA, trailing_zeros
from cannops._ext.core.numbers cimport F64, Kind, ceil_div, is_integer, item_size, two_to
from cannops._ext.core.operands cimport Operand, kind_of
from cannops._ext.core.overlap cimport apart_from
from cannops._ext.core.structs cimport GCD_MAX_RANK, GcdTilingData
from cannops._ext.core.threads cimport team_size
from cannops._ext.core.walk cimport (
    MAX_OPERANDS, Axis, Walk, add_array_axes, add_axis, copy_walk, run_walk, start_walk, walk_length,
)
from cannops._ext.gcd.binary cimport BYTE_BATCH, gcd_bytes
from cannops._ext.gcd.euclid cimport BATCH, GCD_GROUP, Magnitudes, is_wide, magnitude_at
from cannops._ext.gcd.lcm cimport lcm_bytes, lcm_group
from cannops._ext.gcd.loading cimport load_integers, load_magnitudes, store_magnitudes
from cannops._ext.gcd.magnitudes cimport gcd_magnitudes

cnp.import_array()

__all__ = ["gcd", "gcd_tiled", "lcm"]
ISA = CANNOPS_COMPILED_ISA.decode()

cdef enum:
    GCD_GRAIN_BYTES = 1 << 15  # So many bytes of the two operands together repay a thread.
    TWOS_OF_ZERO = 1024  # No finite double has so many factors of two.

cdef struct GcdKinds:
    Kind y, x1, x2, promoted
    bint wants_lcm

cdef struct GcdJob:
    GcdTilingData tiling  # It has the last axes, as the device reads them.
    # What only the CPU takes:
    int64_t x1_unit, x2_unit  # The bytes in a stride of 1.
    int64_t y_strides[GCD_MAX_RANK]
    GcdKinds kinds
    Walk walk  # It has the operands, and any axes before the tiling's.


cdef void split_off_twos(const double* values, int64_t n, Magnitudes* odd, int* twos) noexcept nogil:
    """Writes each truncated magnitude as odd * 2^twos. Zero, and what is not finite, becomes 0 with TWOS_OF_ZERO."""
    cdef uint64_t significand
    cdef int exponent
    cdef int64_t i
    odd.bound = 0
    for i in range(n):
        significand, twos[i] = 0, TWOS_OF_ZERO
        if 1 <= fabs(values[i]) < INFINITY:
            significand = <uint64_t>(frexp(trunc(fabs(values[i])), &exponent) * two_to(53))
            twos[i] = exponent - 53 + trailing_zeros(significand)
            significand >>= trailing_zeros(significand)
        odd.low[i], odd.high[i] = <uint32_t>significand, <uint32_t>(significand >> 32)
        odd.bound |= significand


cdef void gcd_huge(const double* a, const double* b, int64_t n, Kind kind, char* out,
                   Lookahead* ahead) noexcept nogil:
    """Writes the gcds of n floats of any size: each is that of the odd parts, times the common power of two."""
    cdef Magnitudes x, y
    cdef int a_twos[GCD_GROUP]
    cdef int b_twos[GCD_GROUP]
    cdef double results[GCD_GROUP]
    cdef uint64_t odd, wrapped
    cdef int64_t i
    cdef int twos
    split_off_twos(a, n, &x, a_twos)
    split_off_twos(b, n, &y, b_twos)
    gcd_magnitudes(&x, &y, n, ahead)
    for i in range(n):
        odd, twos = magnitude_at(&x, i, is_wide(&x)), min(a_twos[i], b_twos[i])
        results[i] = ldexp(<double>odd, twos) if isfinite(a[i]) and isfinite(b[i]) else NAN
        wrapped = odd << twos if twos < 64 else 0
        x.low[i], x.high[i] = <uint32_t>wrapped, <uint32_t>(wrapped >> 32)
    if is_integer(kind):
        store_unsigned(x.low, x.high, n, kind, out)
    else:
        store_doubles(results, n, kind, out)


cdef void gcd_group(const GcdKinds* kinds, const char* x1, const char* x2, int64_t n, char* y,
                    Lookahead* ahead) noexcept nogil:
    """Writes the gcds of n <= GCD_GROUP pairs of any kinds."""
    cdef Magnitudes a, b
    cdef double huge_a[GCD_GROUP]
    cdef double huge_b[GCD_GROUP]
    cdef bint a_fits = load_magnitudes(x1, kinds.x1, kinds.promoted, n, &a, huge_a)
    cdef bint b_fits = load_magnitudes(x2, kinds.x2, kinds.promoted, n, &b, huge_b)
    if a_fits and b_fits:
        gcd_magnitudes(&a, &b, n, ahead)
        store_magnitudes(&a, n, kinds.y, y)
        return
    if a_fits:
        store_magnitudes(&a, n, F64, <char*>huge_a)
    if b_fits:
        store_magnitudes(&b, n, F64, <char*>huge_b)
    gcd_huge(huge_a, huge_b, n, kinds.y, y, ahead)


cdef void gcd_byte_run(const GcdKinds* kinds, const char* x1, const char* x2, int64_t n, char* y) noexcept nogil:
    """Writes the gcds, or the lcms, of n pairs of int8 or uint8 values."""
    cdef char padded[2][BYTE_BATCH]
    cdef uint8_t gcds[BYTE_BATCH]
    cdef Magnitudes widened
    cdef char* results
    cdef int64_t count, y_item = item_size(kinds.y)
    while n:
        count = min(n, <int64_t>BYTE_BATCH)
        if count < BYTE_BATCH:
            memset(padded, 0, sizeof(padded))
            x1, x2 = <const char*>memcpy(padded[0], x1, count), <const char*>memcpy(padded[1], x2, count)
        results = y if y_item == 1 and count == BYTE_BATCH else <char*>gcds
        if kinds.wants_lcm:
            lcm_bytes(x1, kinds.x1, x2, kinds.x2, results)
        else:
            gcd_bytes(x1, kinds.x1, x2, kinds.x2, results)
        if y_item > 1 or count < BYTE_BATCH:
            load_integers(<const uint8_t*>gcds, count, &widened)
            store_magnitudes(&widened, count, kinds.y, y)
        x1, x2, y, n = x1 + count, x2 + count, y + count * y_item, n - count


cdef void gcd_leaf(void* context, char** runs, int64_t n, int _thread) noexcept nogil:
    cdef const GcdKinds* kinds = <const GcdKinds*>context
    cdef int64_t items[3]
    cdef Lookahead ahead
    cdef char* y
    cdef char* x1
    cdef char* x2
    cdef int64_t count, start = 0
    cdef int k
    items[0], items[1], items[2] = item_size(kinds.y), item_size(kinds.x1), item_size(kinds.x2)
    if items[1] == items[2] == 1 and (items[0] == 1 or not kinds.wants_lcm):  # Byte lanes wrap an lcm.
        gcd_byte_run(kinds, runs[1], runs[2], n, runs[0])
        return
    while start < n:
        for k in range(3):
            ahead.next[k], ahead.step[k] = runs[k] + (start + GCD_GROUP) * items[k], BATCH * items[k]
        y, x1, x2 = runs[0] + start * items[0], runs[1] + start * items[1], runs[2] + start * items[2]
        count = min(n - start, <int64_t>GCD_GROUP)
        if kinds.wants_lcm:
            lcm_group(x1, kinds.x1, x2, kinds.x2, count, kinds.y, y, &ahead)
        else:
            gcd_group(kinds, x1, x2, count, y, &ahead)
        start += GCD_GROUP


cdef int run_gcd(GcdJob* job) except -1:
    """Computes the tiling's first total_num elements, in C order.

    They need not fill the shape, so it walks the whole slabs along the first axis, then those along the second axis
    inside the slab that is left, and so on.
    """
    cdef const GcdTilingData* tiling = &job.tiling
    cdef Walk slabs
    cdef int64_t slab, count, remaining = tiling.total_num
    cdef int axis, k, pair_bytes = item_size(job.kinds.x1) + item_size(job.kinds.x2)
    for axis in range(tiling.rank):
        if remaining == 0:
            break
        copy_walk(&slabs, &job.walk)
        slab = 1
        for k in range(axis + 1, tiling.rank):
            slab *= tiling.output_dims[k]
        count, remaining = remaining // slab, remaining % slab
        for k in range(axis, tiling.rank):
            add_axis(&slabs, count if k == axis else tiling.output_dims[k], job.y_strides[k],
                     tiling.x1_strides[k] * job.x1_unit, tiling.x2_strides[k] * job.x2_unit)
        if remaining:
            for k in range(MAX_OPERANDS):
                job.walk.operands[k].data += count * slabs.axes[job.walk.rank].stride[k]
        run_walk(&slabs, team_size(walk_length(&slabs), GCD_GRAIN_BYTES // pair_bytes))
    return 0


cdef void start_gcd(GcdJob* job, tuple arrays, cnp.dtype promoted) noexcept:
    cdef Operand* operands = job.walk.operands
    start_walk(&job.walk, gcd_leaf, &job.kinds, arrays, True)
    job.kinds = GcdKinds(operands[0].kind, operands[1].kind, operands[2].kind, kind_of(promoted), False)


def gcd(cnp.ndarray x1 not None, cnp.ndarray x2 not None, cnp.ndarray out not None, cnp.dtype promoted not None):
    """Fills `out` with the gcds of x1 and x2, which broadcast to it. An integer `out` needs finite values."""
    run_on_arrays(x1, x2, out, promoted, False)


def lcm(cnp.ndarray x1 not None, cnp.ndarray x2 not None, cnp.ndarray out not None):
    """Fills `out` with the lcms of x1 and x2, which broadcast to it. All three hold integers."""
    run_on_arrays(x1, x2, out, out.descr, True)


cdef run_on_arrays(cnp.ndarray x1, cnp.ndarray x2, cnp.ndarray out, cnp.dtype promoted, bint wants_lcm):
    """Describes the arrays' last axes as a tiling, so that calls and blobs take the same path, and runs it."""
    cdef GcdJob job
    cdef GcdTilingData* tiling = &job.tiling
    cdef const Axis* axis
    cdef int k
    cdef tuple arrays = (out, apart_from(x1, out, True), apart_from(x2, out, True))
    start_gcd(&job, arrays, promoted)
    job.kinds.wants_lcm = wants_lcm
    add_array_axes(&job.walk, arrays)
    if job.walk.rank == 0:
        add_axis(&job.walk, 1, 0, 0, 0)
    job.x1_unit = job.x2_unit = 1
    tiling.rank = min(job.walk.rank, <int>GCD_MAX_RANK)
    tiling.total_num = 1
    job.walk.rank -= tiling.rank
    for k in range(tiling.rank):
        axis = &job.walk.axes[job.walk.rank + k]
        tiling.total_num *= axis.length
        tiling.output_dims[k] = axis.length
        job.y_strides[k], tiling.x1_strides[k], tiling.x2_strides[k] = axis.stride[0], axis.stride[1], axis.stride[2]
    run_gcd(&job)


def gcd_tiled(bytes blob not None, cnp.ndarray x1 not None, cnp.ndarray x2 not None, cnp.ndarray y not None,
              cnp.dtype promoted not None):
    """Runs a GcdTilingData over packed arrays. The caller has proved that it stays inside them."""
    cdef GcdJob job
    cdef GcdTilingData* tiling = &job.tiling
    cdef int64_t inner = 1
    cdef int k
    if len(blob) != sizeof(GcdTilingData):
        raise ValueError("blob is not a GcdTilingData")
    memcpy(tiling, <const char*>blob, sizeof(GcdTilingData))
    start_gcd(&job, (y, x1, x2), promoted)
    job.x1_unit, job.x2_unit = job.walk.operands[1].item, job.walk.operands[2].item
    for k in range(tiling.rank - 1, -1, -1):
        # What total_num never reaches may be of any size, so it must stay out of the arithmetic.
        tiling.output_dims[k] = max(min(tiling.output_dims[k], ceil_div(tiling.total_num, inner)), 1)
        if tiling.output_dims[k] == 1:
            tiling.x1_strides[k] = tiling.x2_strides[k] = 0
        job.y_strides[k] = inner * job.walk.operands[0].item
        inner *= tiling.output_dims[k]
    run_gcd(&job)
