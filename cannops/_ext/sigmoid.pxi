# sigmoid(x) = 1 / (1 + exp(-x)), with relative accuracy in both tails.
#
# Method. Write exp(-x) = 2^n (1 + p), with p = expm1(r), |r| <= ln(2) / 2, from its Taylor series, and let
# s = 2^-|n|. Then
#     sigmoid(x) = 1 / (1 + (s + s p))    for n <= 0,
#                = s / (1 + (s + p))      for n > 0.
# Neither form overflows, and exp itself is never rounded. The rounding of the denominator is recovered and
# taken out of the quotient, and the factor s comes last, so that subnormal results are as good as others.
# Error: below 2 ulp. The 16-bit types read a table, rounded once from float64.

cdef enum:
    SIGMOID_GRAIN = 1 << 13
    TABLE_SIZE = 1 << 16

cdef uint16_t sigmoid_tables[2][TABLE_SIZE]  # float16's and bfloat16's
cdef bint sigmoid_table_ready[2]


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


cdef inline real sigmoid_of(real x) noexcept nogil:
    cdef real one = 1, log2_e = 1.4426950408889634
    cdef real lowest, highest, rounder, ln2_head, ln2_tail, shifted, n, p, s, excess, denominator, quotient
    if real is float:
        lowest, highest, rounder = -105, 20, 1.5 * two_to(23)
        ln2_head, ln2_tail = 0.693145751953125, 1.4286068203094173e-06  # n * ln2_head is exact
    else:
        lowest, highest, rounder = -746, 40, 1.5 * two_to(52)
        ln2_head, ln2_tail = 0.6931471803691238, 1.9082149292705877e-10
    # Beyond these the result is 0 or 1. A NaN passes both tests.
    x = lowest if lowest > x else x
    x = highest if highest < x else x
    shifted = multiply_add(x, -log2_e, rounder)
    n = shifted - rounder
    p = expm1_reduced(multiply_add(n, -ln2_tail, multiply_add(n, -ln2_head, -x)))
    # s may be subnormal, so it is built 2^64 too large.
    if real is float:
        s = bits_float(float_bits(rounder + <float>(127 + 64) - fabsf(n)) << 23) * <float>two_to(-64)
    else:
        s = bits_double(double_bits(rounder + (1023 + 64) - fabs(n)) << 52) * two_to(-64)
    excess = multiply_add(p, one if n > 0 else s, s)
    denominator = one + excess
    quotient = one / denominator
    quotient = multiply_add(((denominator - one) - excess) * quotient, quotient, quotient)
    return quotient * (s if n > 0 else one)


cdef void sigmoid_run(const real* x, int64_t n, real* out) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        out[i] = sigmoid_of(x[i])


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


cdef void fill_table_group(void* context, int64_t group, int _thread) noexcept nogil:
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
