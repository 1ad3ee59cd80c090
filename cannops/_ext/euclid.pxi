# The gcd of a group of unsigned integers, without a division or a branch per element.
#
# Method. Euclid's step a -= q * b keeps the gcd for *any* integer q, so q may come from a rough reciprocal
# (within 5.1 %), and only the multiply-subtract has to be exact. All lanes of a group step together, in the
# narrowest type that holds their unfinished pairs: double pairs, then doubles, then floats.
#
# Exactness. With p the bits of the significand and |a|, |b| < 7/8 * 2^(p-1):
#   - q is an integer: a / b is above -(2^(p-1) - 2^10) even with its error, so adding 2^p - 2^10 lands where
#     floats are whole numbers, and taking that off again is exact or rounds to another whole number;
#   - |q * b| <= 1.053 |a| + |b| / 2 < 2^p, so the product and the difference are exact, fused or not.
# Progress. The step leaves |a| <= 0.053 |a| + |b| / 2, so each round shrinks the larger of the two.
# Zero. Lanes hold their integers times 2^-53, which is below 1. The rough reciprocal of 0 is huge but finite,
# and so is q, so a finished lane (g, 0) stays as it is.

cdef struct Magnitudes:
    uint32_t low[GROUP]
    uint32_t high[GROUP]  # meaningful only if is_wide
    uint64_t bound  # no magnitude is above it

cdef enum:
    UNIT = -53  # the exponent of a lane's 1


cdef inline bint is_wide(const Magnitudes* x) noexcept nogil:
    return x.bound >> 32 != 0


cdef inline uint64_t exact_limit(int significand_bits) noexcept nogil:
    return <uint64_t>7 << (significand_bits - 4)


cdef inline real reduced(real a, real b) noexcept nogil:
    cdef real reciprocal, rounder
    if real is float:
        reciprocal = bits_float(<uint32_t>0x7ef311c7 - float_bits(b))
        rounder = two_to(24) - two_to(10)
    else:
        reciprocal = bits_double(0x7fde6238e0000000ULL - double_bits(b))
        rounder = two_to(53) - two_to(10)
    return multiply_add(rounder - multiply_add(a, reciprocal, rounder), b, a)


cdef inline void euclid_rounds(real* a, real* b, int rounds) noexcept nogil:
    # A pass for each step: short chains let the processor overlap many of them.
    cdef int i, _round
    for _round in range(rounds):
        for i in range(GROUP):
            a[i] = reduced(a[i], b[i])
        for i in range(GROUP):
            b[i] = reduced(b[i], a[i])


cdef inline int rounds_to_shed(int bits) noexcept nogil:
    """Rounds that the slowest lane of a random group is likely to need; only speed depends on it."""
    return bits * 5 // 16


cdef void euclid_floats(float* a, float* b, int rounds) noexcept nogil:
    """Leaves the gcd in a."""
    cdef uint32_t products
    cdef int i
    while True:
        euclid_rounds(a, b, rounds)
        products = 0
        for i in range(GROUP):
            products |= float_bits(a[i] * b[i])
        if products << 1 == 0:
            break
        rounds = 1
    for i in range(GROUP):
        a[i] = fabsf(a[i] + b[i])


cdef inline uint64_t unfinished_from(double a, double b, double limit) noexcept nogil:
    """Non-zero if the lane is unfinished and does not fit below `limit`."""
    return double_bits(a * b if fabs(a) + fabs(b) >= limit else 0.0) << 1


cdef void euclid_doubles(double* a, double* b, int rounds) noexcept nogil:
    """Leaves the gcd in a."""
    cdef float narrow_a[GROUP]
    cdef float narrow_b[GROUP]
    cdef double limit = exact_limit(24) * two_to(UNIT)
    cdef uint64_t too_wide
    cdef int i
    while True:
        euclid_rounds(a, b, rounds)
        too_wide = 0
        for i in range(GROUP):
            too_wide |= unfinished_from(a[i], b[i], limit)
        if not too_wide:
            break
        rounds = 1
    for i in range(GROUP):
        narrow_a[i] = <float>a[i]
        narrow_b[i] = <float>b[i]
    euclid_floats(narrow_a, narrow_b, 0)
    for i in range(GROUP):
        a[i] = fabs(a[i] + b[i]) if a[i] * b[i] == 0 else <double>narrow_a[i]


cdef struct DoublePairs:  # integers up to 2^64, unscaled, each the exact sum of two doubles
    double upper[GROUP]  # a multiple of 2^32
    double lower[GROUP]  # at most 2^31 + 2^13 in magnitude


cdef void reduce_pairs(DoublePairs* a, const DoublePairs* b) noexcept nogil:
    """Euclid's step. q keeps 20 significant bits and each half has 33 at most, so both products are exact.

    Neither half of b is much above b itself, so all terms are below 2^67. The upper ones are multiples of
    2^32, and `carried + product` cancels to an integer below 2^33: every sum that is kept is exact too.
    """
    cdef double q, product, carried
    cdef int i
    for i in range(GROUP):
        # The tiny term spares a test for zero. A quotient too large to round here is made whole by the mask.
        q = round_to_multiple((a.upper[i] + a.lower[i]) / (b.upper[i] + b.lower[i] + two_to(-200)), 0)
        q = bits_double(double_bits(q) & ~((<uint64_t>1 << 33) - 1))
        product = q * b.lower[i]
        carried = round_to_multiple(a.lower[i] - product, 32)
        a.lower[i] -= carried + product
        a.upper[i] = multiply_add(-q, b.upper[i], a.upper[i]) + carried


cdef void load_pairs(const Magnitudes* x, DoublePairs* out) noexcept nogil:
    cdef int i
    for i in range(GROUP):
        out.lower[i] = <int32_t>x.low[i]
        out.upper[i] = (<double>x.high[i] + <double><int32_t>(x.low[i] >> 31)) * two_to(32)


cdef void euclid_pairs(Magnitudes* x, const Magnitudes* y) noexcept nogil:
    cdef DoublePairs a, b
    cdef double narrow_a[GROUP]
    cdef double narrow_b[GROUP]
    cdef double whole_a, whole_b, upper, lower, sign, limit = exact_limit(53)
    cdef uint64_t too_wide, gcd
    cdef int i
    load_pairs(x, &a)
    load_pairs(y, &b)
    while True:
        too_wide = 0
        for i in range(GROUP):
            too_wide |= unfinished_from(a.upper[i] + a.lower[i], b.upper[i] + b.lower[i], limit)
        if not too_wide:
            break
        reduce_pairs(&a, &b)
        reduce_pairs(&b, &a)
    for i in range(GROUP):
        whole_a, whole_b = a.upper[i] + a.lower[i], b.upper[i] + b.lower[i]
        narrow_a[i] = whole_a * (two_to(UNIT) if whole_b != 0 else 0.0)
        narrow_b[i] = whole_b * (two_to(UNIT) if whole_a != 0 else 0.0)
    euclid_doubles(narrow_a, narrow_b, 0)
    for i in range(GROUP):
        # A lane that finished as a pair went on as (0, 0), and its gcd is still here.
        upper, lower = a.upper[i] + b.upper[i], a.lower[i] + b.lower[i]
        sign = copysign(1.0, upper + lower) if narrow_a[i] == 0 else 0.0
        gcd = (double_to_int51(sign * upper * two_to(-32)) << 32) + double_to_int51(sign * lower)
        gcd += double_to_uint52(narrow_a[i] * two_to(-UNIT))
        x.low[i], x.high[i] = <uint32_t>gcd, <uint32_t>(gcd >> 32)


cdef void load_doubles(const Magnitudes* x, bint wide, double* out) noexcept nogil:
    cdef int i
    if wide:
        for i in range(GROUP):
            out[i] = uint52_to_double(<uint64_t>x.high[i] << 32 | x.low[i]) * two_to(UNIT)
    else:
        for i in range(GROUP):
            out[i] = uint52_to_double(x.low[i]) * two_to(UNIT)


cdef void gcd_magnitudes(Magnitudes* x, Magnitudes* y) noexcept nogil:
    """Replaces x with gcd(x, y), choosing the first type by the magnitudes and not by their dtype."""
    cdef float float_a[GROUP]
    cdef float float_b[GROUP]
    cdef double double_a[GROUP]
    cdef double double_b[GROUP]
    cdef uint64_t gcd, bound = x.bound | y.bound
    cdef int i, bits = bit_length(min(x.bound, y.bound))
    if is_wide(x) != is_wide(y):
        memset((y if is_wide(x) else x).high, 0, sizeof(x.high))
    x.bound = bound
    if bound < exact_limit(24):
        for i in range(GROUP):
            float_a[i] = <float><int32_t>x.low[i] * <float>two_to(UNIT)
            float_b[i] = <float><int32_t>y.low[i] * <float>two_to(UNIT)
        euclid_floats(float_a, float_b, rounds_to_shed(bits) + 1)
        for i in range(GROUP):
            x.low[i] = <int32_t>(float_a[i] * <float>two_to(-UNIT))
    elif bound < exact_limit(53):
        load_doubles(x, is_wide(x), double_a)
        load_doubles(y, is_wide(x), double_b)
        euclid_doubles(double_a, double_b, rounds_to_shed(max(bits - 22, 0)) + 1)
        for i in range(GROUP):
            gcd = double_to_uint52(double_a[i] * two_to(-UNIT))
            x.low[i], x.high[i] = <uint32_t>gcd, <uint32_t>(gcd >> 32)
    else:
        euclid_pairs(x, y)


# Bytes take the binary algorithm, in byte lanes. Shifting stops at the pair's lowest set bit and not at bit 0,
# which keeps the common power of two in place.

cdef inline uint8_t without_twos(uint8_t x, uint8_t lowest_1, uint8_t lowest_2, uint8_t lowest_4) noexcept nogil:
    x = x if <uint8_t>(x & lowest_4) else <uint8_t>(x >> 4)
    x = x if <uint8_t>(x & lowest_2) else <uint8_t>(x >> 2)
    return x if <uint8_t>(x & lowest_1) else <uint8_t>(x >> 1)


cdef inline uint8_t gcd_byte(uint8_t a, uint8_t b) noexcept nogil:
    cdef uint8_t smaller, either = a | b
    cdef uint8_t lowest_1 = either ^ <uint8_t>(either - 1)
    cdef uint8_t lowest_2 = <uint8_t>(lowest_1 * 2 + 1)
    cdef uint8_t lowest_4 = <uint8_t>(lowest_2 * 4 + 3)
    cdef int _step
    a = without_twos(a, lowest_1, lowest_2, lowest_4)
    b = without_twos(b, lowest_1, lowest_2, lowest_4)
    # Each step at least halves a + b. After six, an unfinished pair is (1, 1), (1, 3), (1, 5) or (3, 3).
    for _step in range(6):
        smaller = min(a, b)
        b = without_twos(<uint8_t>(max(a, b) - smaller), lowest_1, lowest_2, lowest_4)
        a = smaller
    return <uint8_t>(min(<uint8_t>(a - 1), <uint8_t>(b - 1)) + 1)  # the smaller, unless that is 0
