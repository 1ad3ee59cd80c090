# Euclid for integers too wide for a double, until they fit one. Each is the exact sum of two doubles.

from libc.math cimport copysign, fabs
from libc.stdint cimport uint32_t, uint64_t

from cannops._ext.core.convert cimport GROUP
from cannops._ext.core.machine cimport CacheAligned, bits_double, double_bits
from cannops._ext.core.numbers cimport (
    double_to_int51, double_to_uint52, multiply_add, round_to_multiple, two_to, uint52_to_double,
)
from cannops._ext.gcd.euclid cimport (
    UNIT, DoubleLanes, Magnitudes, divided, double_limit, euclid_doubles, magnitude_at, rough_reciprocal,
    rounds_down_to, unfinished_from, whole,
)

cdef struct DoublePairs:
    CacheAligned _aligned
    double upper[GROUP]
    double lower[GROUP]


cdef inline void load_pairs(const Magnitudes* x, DoublePairs* out) noexcept nogil:
    """The top 51 bits, and the other 13."""
    cdef uint64_t value
    cdef int i
    for i in range(GROUP):
        value = magnitude_at(x, i, True)
        out.upper[i] = uint52_to_double(value >> 13) * two_to(13)
        out.lower[i] = uint52_to_double(value & 0x1fff)


cdef inline void reduce_tops(DoublePairs* a, const DoublePairs* b) noexcept nogil:
    """Lehmer's idea: an ordinary step on the upper parts, exact as in euclid.pxd, which the lower ones follow.

    A lane whose lower part would grow by about 2^48 sits the step out, so 15 steps stay exact.
    """
    cdef double q
    cdef int i
    for i in range(GROUP):
        q = a.upper[i] * rough_reciprocal(b.upper[i])
        q = whole(q) if fabs(q * b.lower[i]) < two_to(48) else 0.0
        a.lower[i] = multiply_add(-q, b.lower[i], a.lower[i])
        a.upper[i] = multiply_add(-q, b.upper[i], a.upper[i])


cdef inline void balance(DoublePairs* x) noexcept nogil:
    """Makes the upper part a multiple of 2^32, and the lower one at most 2^31 + 2^13 in magnitude."""
    cdef double upper
    cdef int i
    for i in range(GROUP):
        upper = round_to_multiple(x.upper[i] + x.lower[i], 32)
        x.lower[i] += x.upper[i] - upper
        x.upper[i] = upper


cdef inline void reduce_pairs(DoublePairs* a, const DoublePairs* b) noexcept nogil:
    """Euclid's step for any quotient, on balanced pairs, which stay so.

    q keeps 20 significant bits and each part has 33 at most, so both products are exact. Neither part of b is
    much above b itself, so all terms are below 2^67. The upper ones are multiples of 2^32, and
    `carried + product` cancels to an integer below 2^33: every sum that is kept is exact too.
    """
    cdef double quotients[GROUP]
    cdef double q, product, carried
    cdef int i
    for i in range(GROUP):
        quotients[i] = divided(a.upper[i] + a.lower[i], b.upper[i] + b.lower[i])
    for i in range(GROUP):
        # A quotient too large for round_to_multiple is made whole by the mask.
        q = bits_double(double_bits(round_to_multiple(quotients[i], 0)) & ~((<uint64_t>1 << 33) - 1))
        product = q * b.lower[i]
        carried = round_to_multiple(a.lower[i] - product, 32)
        a.lower[i] -= carried + product
        a.upper[i] = multiply_add(-q, b.upper[i], a.upper[i]) + carried


cdef inline void euclid_pairs(Magnitudes* x, const Magnitudes* y, int bits, bint lopsided) noexcept nogil:
    cdef DoublePairs a, b
    cdef DoubleLanes narrow
    cdef double whole_a, whole_b, upper, lower, sign, limit = double_limit()
    cdef uint64_t too_wide, gcd
    cdef int i, _round
    load_pairs(x, &a)
    load_pairs(y, &b)
    for _round in range(0 if lopsided else rounds_down_to(bits, 46)):
        reduce_tops(&a, &b)
        reduce_tops(&b, &a)
    balance(&a)
    balance(&b)
    while True:
        too_wide = 0
        for i in range(GROUP):
            too_wide |= unfinished_from(a.upper[i] + a.lower[i], b.upper[i] + b.lower[i], limit)
        if too_wide << 1 == 0:
            break
        reduce_pairs(&a, &b)
        reduce_pairs(&b, &a)
    for i in range(GROUP):
        whole_a, whole_b = a.upper[i] + a.lower[i], b.upper[i] + b.lower[i]
        narrow.a[i] = whole_a * (two_to(UNIT) if whole_b != 0 else 0.0)
        narrow.b[i] = whole_b * (two_to(UNIT) if whole_a != 0 else 0.0)
    euclid_doubles(&narrow, min(bits, 46), lopsided)
    for i in range(GROUP):
        # A lane that finished as a pair went on as (0, 0), and its gcd is still here.
        upper, lower = a.upper[i] + b.upper[i], a.lower[i] + b.lower[i]
        sign = copysign(1.0 if narrow.a[i] == 0 else 0.0, upper + lower)
        gcd = (double_to_int51(sign * upper * two_to(-32)) << 32) + double_to_int51(sign * lower)
        gcd += double_to_uint52(narrow.a[i] * two_to(-UNIT))
        x.low[i], x.high[i] = <uint32_t>gcd, <uint32_t>(gcd >> 32)
