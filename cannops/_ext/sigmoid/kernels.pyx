# sigmoid(x) = 1 / (1 + exp(-x)), with relative accuracy in both tails.
#
# Method. Write exp(-x) = 2^n (1 + p), with p = expm1(r), |r| <= ln(2) / 2, from its Taylor series. With
# t = c 2^n, for a small power of two c that keeps t finite,
#     sigmoid(x) = c / (max(c, t) + (min(c, t) + t p)).
# exp itself is never rounded. The rounding of the outer sum is recovered and taken out of the quotient, and the
# factor c comes last, so that subnormal results are as good as others.
# Error: below 2 ulp. The 16-bit types read a table, rounded once from float64.

cimport numpy as cnp
from libc.stdint cimport int64_t, uint16_t

from cannops._ext.core.convert cimport GROUP, as_doubles, store_doubles
from cannops._ext.core.machine cimport CANNOPS_COMPILED_ISA, bits_double, bits_float, double_bits, float_bits
from cannops._ext.core.numbers cimport BF16, F32, F64, Kind, ceil_div, item_size, multiply_add, real, two_to
from cannops._ext.core.operands cimport kind_of
from cannops._ext.core.overlap cimport apart_from
from cannops._ext.core.threads cimport Worker, share_out, team_size
from cannops._ext.core.walk cimport Walk, add_array_axes, run_walk, start_walk, walk_length

cnp.import_array()

__all__ = ["sigmoid"]
ISA = CANNOPS_COMPILED_ISA.decode()

cdef enum:
    SIGMOID_GRAIN = 1 << 14
    TABLE_SIZE = 1 << 16

cdef uint16_t sigmoid_tables[2][TABLE_SIZE]  # float16's and bfloat16's
cdef bint sigmoid_table_ready[2]


cdef inline real select_min(real bound, real x) noexcept nogil:
    return bound if bound < x else x


cdef inline real select_max(real bound, real x) noexcept nogil:
    return bound if bound > x else x


cdef inline real expm1_reduced(real r) noexcept nogil:
    cdef real series
    if real is double:
        series = 1.0 / 6227020800.0
        series = multiply_add(series, r, <real>(1.0 / 479001600.0))
        series = multiply_add(series, r, <real>(1.0 / 39916800.0))
        series = multiply_add(series, r, <real>(1.0 / 3628800.0))
        series = multiply_add(series, r, <real>(1.0 / 362880.0))
        series = multiply_add(series, r, <real>(1.0 / 40320.0))
        series = multiply_add(series, r, <real>(1.0 / 5040.0))
    else:
        series = 1.0 / 5040.0
    series = multiply_add(series, r, <real>(1.0 / 720.0))
    series = multiply_add(series, r, <real>(1.0 / 120.0))
    series = multiply_add(series, r, <real>(1.0 / 24.0))
    series = multiply_add(series, r, <real>(1.0 / 6.0))
    series = multiply_add(series, r, <real>0.5)
    return multiply_add(series, r * r, r)


cdef inline real power_from(real shifted) noexcept nogil:
    """The power of two whose biased exponent is in the low bits of `shifted`."""
    if real is float:
        return bits_float(float_bits(shifted) << 23)
    else:
        return bits_double(double_bits(shifted) << 52)


cdef inline void sigmoid_group(const real* x, int64_t count, real* out) noexcept nogil:
    # Short passes, because a processor overlaps few rounds of a loop whose every step waits for the last.
    cdef real p[GROUP]
    cdef real t[GROUP]
    cdef int scale = -40 if real is float else -80
    cdef real one = 1, c = two_to(scale), log2_e = 1.4426950408889634
    cdef real lowest, highest, rounder, ln2_head, ln2_tail, shifted, n, larger, rest, denominator, quotient
    cdef int64_t i
    if real is float:
        lowest, highest, rounder = -105, 20, 1.5 * two_to(23) + (127 + scale)
        ln2_head, ln2_tail = 0.693145751953125, 1.4286068203094173e-06  # n * ln2_head is exact
    else:
        lowest, highest, rounder = -746, 40, 1.5 * two_to(52) + (1023 + scale)
        ln2_head, ln2_tail = 0.6931471803691238, 1.9082149292705877e-10
    for i in range(count):  # beyond these the result is 0 or 1; a NaN passes both tests
        p[i] = select_min(highest, select_max(lowest, x[i]))
    for i in range(count):
        shifted = multiply_add(p[i], -log2_e, rounder)
        n = shifted - rounder
        t[i] = power_from(shifted)
        p[i] = expm1_reduced(multiply_add(n, -ln2_tail, multiply_add(n, -ln2_head, -p[i])))
    for i in range(count):
        larger = select_max(c, t[i])
        rest = multiply_add(t[i], p[i], select_min(c, t[i]))
        denominator = larger + rest
        quotient = one / denominator
        out[i] = multiply_add(((denominator - larger) - rest) * quotient, quotient, quotient) * c


cdef void sigmoid_run(const real* x, int64_t n, real* out) noexcept nogil:
    cdef int64_t group
    for group in range(ceil_div(n, GROUP)):
        sigmoid_group(x + group * GROUP, min(n - group * GROUP, <int64_t>GROUP), out + group * GROUP)


cdef void look_up(const uint16_t* table, const uint16_t* x, int64_t n, uint16_t* out) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        out[i] = table[x[i]]


cdef void sigmoid_leaf(void* context, char** runs, int64_t n, int _thread) noexcept nogil:
    cdef Kind kind = (<Kind*>context)[0]
    if kind == F32:
        sigmoid_run(<const float*>runs[1], n, <float*>runs[0])
    elif kind == F64:
        sigmoid_run(<const double*>runs[1], n, <double*>runs[0])
    else:
        look_up(sigmoid_tables[kind == BF16], <const uint16_t*>runs[1], n, <uint16_t*>runs[0])


cdef void fill_table_group(void* context, int64_t group, Worker* _worker) noexcept nogil:
    cdef Kind kind = (<Kind*>context)[0]
    cdef uint16_t* entries = &sigmoid_tables[kind == BF16][group * GROUP]
    cdef double values[GROUP]
    cdef int i
    for i in range(GROUP):
        entries[i] = group * GROUP + i
    sigmoid_run(as_doubles(<const char*>entries, kind, GROUP, values), GROUP, values)
    store_doubles(values, GROUP, kind, <char*>entries)


def sigmoid(cnp.ndarray x not None, cnp.ndarray out not None):
    """x and `out` have one shape and one float dtype."""
    cdef Walk walk
    cdef Kind kind = kind_of(x.descr)
    cdef tuple arrays = (out, apart_from(x, out, True))
    if item_size(kind) == 2 and not sigmoid_table_ready[kind == BF16]:  # the GIL guards this
        share_out(fill_table_group, &kind, TABLE_SIZE // GROUP, 1)
        sigmoid_table_ready[kind == BF16] = True
    start_walk(&walk, sigmoid_leaf, &kind, arrays, True)
    add_array_axes(&walk, arrays)
    with nogil:
        run_walk(&walk, team_size(walk_length(&walk), SIGMOID_GRAIN))
