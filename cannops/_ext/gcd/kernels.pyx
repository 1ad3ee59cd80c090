# gcd for every pair of dtypes: promote, take whole magnitudes, run euclid.pxd, convert.

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, fabs, frexp, isfinite, ldexp, trunc
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from cannops._ext.core.convert cimport GROUP, store_doubles, store_unsigned
from cannops._ext.core.machine cimport CANNOPS_COMPILED_ISA, trailing_zeros
from cannops._ext.core.numbers cimport F64, Kind, ceil_div, is_integer, item_size, precision, two_to
from cannops._ext.core.operands cimport Operand, kind_of
from cannops._ext.core.overlap cimport apart_from
from cannops._ext.core.strided cimport prefetch_bytes
from cannops._ext.core.structs cimport GCD_MAX_RANK, GcdTilingData
from cannops._ext.core.threads cimport team_size
from cannops._ext.core.walk cimport (
    MAX_OPERANDS, Axis, Walk, add_array_axes, add_axis, run_walk, start_walk, walk_length,
)
from cannops._ext.gcd.binary cimport ByteLanes, gcd_bytes, load_bytes
from cannops._ext.gcd.euclid cimport Magnitudes
from cannops._ext.gcd.loading cimport load_integers, load_magnitudes, store_magnitudes
from cannops._ext.gcd.magnitudes cimport gcd_magnitudes

cnp.import_array()

__all__ = ["gcd", "gcd_tiled"]
ISA = CANNOPS_COMPILED_ISA.decode()

cdef enum:
    GCD_GRAIN_BYTES = 1 << 15  # of both operands

cdef struct GcdKinds:
    Kind y, x1, x2, promoted

cdef struct GcdJob:
    GcdTilingData tiling  # the last axes, as the device reads them
    # What only the CPU takes:
    int64_t x1_unit, x2_unit  # bytes in a stride of 1
    int64_t y_strides[GCD_MAX_RANK]
    GcdKinds kinds
    Walk walk  # the operands, and any axes before the tiling's


cdef void gcd_padded(Magnitudes* x, Magnitudes* y, int64_t n) noexcept nogil:
    cdef int64_t i
    for i in range(n, GROUP):
        x.low[i] = x.high[i] = y.low[i] = y.high[i] = 0
    gcd_magnitudes(x, y)


cdef void split_off_twos(const double* values, int64_t n, Magnitudes* odd, int* twos) noexcept nogil:
    """Each whole magnitude as odd * 2^twos. Zero, and what is not finite, gives 0 with more twos than any."""
    cdef uint64_t significand
    cdef int exponent
    cdef int64_t i
    odd.bound = 0
    for i in range(n):
        significand, twos[i] = 0, 1024
        if 1 <= fabs(values[i]) < INFINITY:
            significand = <uint64_t>(frexp(trunc(fabs(values[i])), &exponent) * two_to(53))
            twos[i] = exponent - 53 + trailing_zeros(significand)
            significand >>= trailing_zeros(significand)
        odd.low[i], odd.high[i] = <uint32_t>significand, <uint32_t>(significand >> 32)
        odd.bound |= significand


cdef void gcd_huge(const double* a, const double* b, int64_t n, Kind kind, char* out) noexcept nogil:
    """For floats of any size: the gcd of the odd parts, times the common power of two."""
    cdef Magnitudes x, y
    cdef int a_twos[GROUP]
    cdef int b_twos[GROUP]
    cdef double results[GROUP]
    cdef uint64_t odd, wrapped
    cdef int64_t i
    cdef int twos
    split_off_twos(a, n, &x, a_twos)
    split_off_twos(b, n, &y, b_twos)
    gcd_padded(&x, &y, n)
    for i in range(n):
        odd, twos = <uint64_t>x.high[i] << 32 | x.low[i], min(a_twos[i], b_twos[i])
        results[i] = ldexp(<double>odd, twos) if isfinite(a[i]) and isfinite(b[i]) else NAN
        wrapped = odd << twos if twos < 64 else 0
        x.low[i], x.high[i] = <uint32_t>wrapped, <uint32_t>(wrapped >> 32)
    if is_integer(kind):
        store_unsigned(x.low, x.high, n, kind, out)
    else:
        store_doubles(results, n, kind, out)


cdef void gcd_group(const GcdKinds* kinds, const char* x1, const char* x2, int64_t n, char* y) noexcept nogil:
    cdef Magnitudes a, b
    cdef double huge_a[GROUP]
    cdef double huge_b[GROUP]
    cdef bint a_fits = load_magnitudes(x1, kinds.x1, kinds.promoted, n, &a, huge_a)
    cdef bint b_fits = load_magnitudes(x2, kinds.x2, kinds.promoted, n, &b, huge_b)
    if a_fits and b_fits:
        gcd_padded(&a, &b, n)
        store_magnitudes(&a, n, kinds.y, y)
        return
    if a_fits:
        store_magnitudes(&a, n, F64, <char*>huge_a)
    if b_fits:
        store_magnitudes(&b, n, F64, <char*>huge_b)
    gcd_huge(huge_a, huge_b, n, kinds.y, y)


cdef void gcd_byte_group(const GcdKinds* kinds, const char* x1, const char* x2, int64_t n, char* y) noexcept nogil:
    cdef ByteLanes lanes
    cdef Magnitudes widened
    load_bytes(<const uint8_t*>x1, kinds.x1, n, lanes.a)
    load_bytes(<const uint8_t*>x2, kinds.x2, n, lanes.b)
    gcd_bytes(&lanes, 1 << (precision(kinds.x1) + precision(kinds.x2)))
    if item_size(kinds.y) == 1:
        memcpy(y, lanes.a, n)
    else:
        load_integers(<const uint8_t*>lanes.a, n, &widened)
        store_magnitudes(&widened, n, kinds.y, y)


cdef void gcd_leaf(void* context, char** runs, int64_t n, int _thread) noexcept nogil:
    cdef const GcdKinds* kinds = <const GcdKinds*>context
    cdef int y_item = item_size(kinds.y), x1_item = item_size(kinds.x1), x2_item = item_size(kinds.x2)
    cdef int64_t count, start = 0
    while start < n:
        count = min(n - start, <int64_t>GROUP)
        # Between groups the processor stops fetching ahead. For wider items, asking it to stalls as long.
        if x1_item + x2_item <= 4:
            prefetch_bytes(runs[1] + (start + GROUP) * x1_item, GROUP * x1_item)
            prefetch_bytes(runs[2] + (start + GROUP) * x2_item, GROUP * x2_item)
        if x1_item == x2_item == 1:
            gcd_byte_group(kinds, runs[1] + start, runs[2] + start, count, runs[0] + start * y_item)
        else:
            gcd_group(kinds, runs[1] + start * x1_item, runs[2] + start * x2_item, count,
                      runs[0] + start * y_item)
        start += count


cdef int run_gcd(GcdJob* job) except -1 nogil:
    """Computes the tiling's first total_num elements: whole slabs of the first axis, then of the next..."""
    cdef const GcdTilingData* tiling = &job.tiling
    cdef Walk slabs
    cdef int64_t slab, count, remaining = tiling.total_num
    cdef int axis, k, pair_bytes = item_size(job.kinds.x1) + item_size(job.kinds.x2)
    for axis in range(tiling.rank):
        if remaining == 0:
            break
        slabs, slab = job.walk, 1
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
    job.kinds = GcdKinds(operands[0].kind, operands[1].kind, operands[2].kind, kind_of(promoted))


def gcd(cnp.ndarray x1 not None, cnp.ndarray x2 not None, cnp.ndarray out not None, cnp.dtype promoted not None):
    """Broadcasts x1 and x2 to `out`. An integer `out` needs finite values."""
    cdef GcdJob job
    cdef GcdTilingData* tiling = &job.tiling
    cdef const Axis* axis
    cdef int k
    cdef tuple arrays = (out, apart_from(x1, out, True), apart_from(x2, out, True))
    start_gcd(&job, arrays, promoted)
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
    with nogil:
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
    with nogil:
        run_gcd(&job)
