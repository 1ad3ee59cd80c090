# The gcd of a group of unsigned integers, without a division or a branch per element.
#
# Method. Euclid's step a -= q * b keeps the gcd for *any* integer q, so q may come from a rough reciprocal
# (within 5.1 %), and only the multiply-subtract has to be exact. All lanes of a group step together, in the
# narrowest type that holds their unfinished pairs: double pairs, then doubles, then floats.
#
# Exactness. Let p be the bits of the significand. A fused step is exact for |a|, |b| < 2^p, since its result is
# an integer no larger. Without FMA the magnitudes stay below 7/8 * 2^(p-1), and then:
#   - q is an integer: a / b is above -(2^(p-1) - 2^10) even with its error, so adding 2^p - 2^10 lands where
#     floats are whole numbers, and taking that off again is exact or rounds to another whole number;
#   - |q * b| <= 1.053 |a| + |b| / 2 < 2^p, so the product and the difference are exact.
# Progress. The step leaves |a| <= 0.053 |a| + |b| / 2, so each round shrinks the larger of the two.
# Zero. Lanes hold their integers times 2^-53, which is below 1. The rough reciprocal of 0 is huge but finite,
# and so is q, so a finished lane (g, 0) stays as it is.

from libc.math cimport fabs, rint, rintf
from libc.stdint cimport uint32_t, uint64_t

from cannops._ext.core.convert cimport GROUP
from cannops._ext.core.machine cimport CANNOPS_HAS_FMA, CacheAligned, bits_double, bits_float, double_bits, float_bits
from cannops._ext.core.numbers cimport multiply_add, real, two_to

cdef struct Magnitudes:
    CacheAligned _aligned
    uint32_t low[GROUP]
    uint32_t high[GROUP]  # meaningful only if is_wide
    uint64_t bound  # no magnitude is above it

cdef struct FloatLanes:
    CacheAligned _aligned
    float a[GROUP]
    float b[GROUP]

cdef struct DoubleLanes:
    CacheAligned _aligned
    double a[GROUP]
    double b[GROUP]

ctypedef fused Lanes:
    FloatLanes
    DoubleLanes

cdef enum:
    UNIT = -53  # the exponent of a lane's 1
    CHAINS = 4  # independent steps that a loop body interleaves, to hide their latency


cdef inline bint is_wide(const Magnitudes* x) noexcept nogil:
    return x.bound >> 32 != 0


cdef inline uint64_t magnitude_at(const Magnitudes* x, int i, bint wide) noexcept nogil:
    return <uint64_t>x.high[i] << 32 | x.low[i] if wide else x.low[i]


cdef inline uint64_t float_limit() noexcept nogil:
    return 1 << 24 if CANNOPS_HAS_FMA else 7 << 20


cdef inline uint64_t double_limit() noexcept nogil:
    return <uint64_t>7 << 49


cdef inline real rough_reciprocal(real x) noexcept nogil:
    if real is float:
        return bits_float(<uint32_t>0x7ef311c7 - float_bits(x))
    else:
        return bits_double(0x7fde6238e0000000ULL - double_bits(x))


cdef inline double divided(double a, double b) noexcept nogil:
    return a / (b + two_to(-200))  # the tiny term spares a test for zero


cdef inline real whole(real quotient) noexcept nogil:
    cdef real rounder = two_to(24 if real is float else 53) - two_to(10)
    if not CANNOPS_HAS_FMA:
        return (quotient + rounder) - rounder
    if real is float:
        return rintf(quotient)
    else:
        return rint(quotient)


cdef inline real reduced(real a, real b) noexcept nogil:
    return multiply_add(-whole(a * rough_reciprocal(b)), b, a)


cdef inline void euclid_rounds(Lanes* lanes, int rounds) noexcept nogil:
    cdef int i, k, _round, apart = GROUP // CHAINS
    for _round in range(rounds):
        for i in range(apart):
            for k in range(CHAINS):
                lanes.a[i + k * apart] = reduced(lanes.a[i + k * apart], lanes.b[i + k * apart])
            for k in range(CHAINS):
                lanes.b[i + k * apart] = reduced(lanes.b[i + k * apart], lanes.a[i + k * apart])


cdef inline int rounds_down_to(int bits, int remaining_bits) noexcept nogil:
    """Rounds that the slowest lane of a random group needs, which go unchecked. Only speed depends on it."""
    return (bits - remaining_bits) * 5 // 16 + 1 if bits > remaining_bits else 0


cdef inline void euclid_floats(FloatLanes* lanes, int rounds) noexcept nogil:
    """Leaves each lane as (g, 0) or (0, g), with g of either sign."""
    cdef uint32_t products
    cdef int i
    while True:
        euclid_rounds(lanes, rounds)
        products = 0
        for i in range(GROUP):
            products |= float_bits(lanes.a[i] * lanes.b[i])
        if products << 1 == 0:
            return
        rounds = 1


cdef inline uint64_t unfinished_from(double a, double b, double limit) noexcept nogil:
    """Has more than its sign bit set if the lane is unfinished and may not fit below `limit`."""
    return double_bits(a * b if fabs(a) + fabs(b) >= limit else 0.0)


cdef inline void euclid_doubles(DoubleLanes* lanes, int bits, bint lopsided) noexcept nogil:
    """Leaves the gcd in a. `bits` is the likely size of the smaller numbers."""
    cdef FloatLanes narrow
    cdef double a, b, limit = float_limit() * two_to(UNIT)
    cdef uint64_t too_wide
    cdef int i, rounds = rounds_down_to(bits, 23)
    for i in range(GROUP if lopsided else 0):  # a rough quotient would shed only four bits a round
        a, b = lanes.a[i], lanes.b[i]
        a = multiply_add(-whole(divided(a, b)), b, a)
        lanes.a[i], lanes.b[i] = a, multiply_add(-whole(divided(b, a)), a, b)
    while True:
        euclid_rounds(lanes, rounds)
        too_wide = 0
        for i in range(GROUP):
            too_wide |= unfinished_from(lanes.a[i], lanes.b[i], limit)
        if too_wide << 1 == 0:
            break
        rounds = 1
    for i in range(GROUP):
        narrow.a[i] = <float>lanes.a[i]
        narrow.b[i] = <float>lanes.b[i]
    euclid_floats(&narrow, rounds_down_to(min(bits, 23), 3))
    for i in range(GROUP):
        a, b = lanes.a[i], lanes.b[i]
        lanes.a[i] = fabs(a + b if a * b == 0 else <double>(narrow.a[i] + narrow.b[i]))
