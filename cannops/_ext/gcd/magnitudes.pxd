# Chooses how to find the gcds of a group, from the magnitudes in it.

from libc.math cimport fabsf
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memchr, memset

from cannops._ext.core.convert cimport GROUP
from cannops._ext.core.numbers cimport bit_length, double_to_uint52, two_to, uint52_to_double
from cannops._ext.gcd.binary cimport gcd_pair
from cannops._ext.gcd.euclid cimport (
    UNIT, DoubleLanes, FloatLanes, Magnitudes, double_limit, euclid_doubles, euclid_floats, float_limit, is_wide,
    magnitude_at, rounds_down_to,
)
from cannops._ext.gcd.euclid_pairs cimport euclid_pairs

cdef enum:
    FEW_PAIRS = 8  # of non-zero values; so few take less time one by one than a group does


cdef inline uint8_t both_nonzero(const Magnitudes* x, const Magnitudes* y, int i, uint32_t wide) noexcept nogil:
    return min(x.low[i] | (x.high[i] & wide), y.low[i] | (y.high[i] & wide)) != 0


cdef inline bint finish_if_few(Magnitudes* x, Magnitudes* y) noexcept nogil:
    """gcd(x, 0) needs no work, so sparse data leaves only a few pairs. Returns False if there are more."""
    cdef uint8_t live[GROUP]
    cdef uint32_t wide = 0xffffffffU if is_wide(x) else 0
    cdef uint16_t count = 0
    cdef uint64_t gcd
    cdef const uint8_t* found = live
    cdef int i, _pair
    if both_nonzero(x, y, 0, wide) and both_nonzero(x, y, 1, wide):
        return False
    for i in range(GROUP):
        live[i] = both_nonzero(x, y, i, wide)
        count += live[i]
    if count > FEW_PAIRS:
        return False
    for _pair in range(count):
        found = <const uint8_t*>memchr(found, 1, &live[0] + <int>GROUP - found)
        i = found - &live[0]
        gcd = gcd_pair(magnitude_at(x, i, wide), magnitude_at(y, i, wide))
        x.low[i], x.high[i], y.low[i], y.high[i] = <uint32_t>gcd, <uint32_t>(gcd >> 32), 0, 0
        found += 1
    for i in range(GROUP):
        x.low[i] |= y.low[i]
        x.high[i] |= y.high[i]
    return True


cdef inline void gcd_magnitudes(Magnitudes* x, Magnitudes* y) noexcept nogil:
    """Replaces x with gcd(x, y), choosing the first type by the magnitudes and not by their dtype."""
    cdef FloatLanes floats
    cdef DoubleLanes doubles
    cdef uint64_t gcd, bound = x.bound | y.bound
    cdef int i, bits = bit_length(min(x.bound, y.bound))
    cdef bint lopsided = bit_length(bound) - bits > 8
    if is_wide(x) != is_wide(y):
        memset((y if is_wide(x) else x).high, 0, sizeof(x.high))
    x.bound = bound
    if finish_if_few(x, y):
        return
    if bound < float_limit():
        for i in range(GROUP):
            floats.a[i] = <float><int32_t>x.low[i] * <float>two_to(UNIT)
            floats.b[i] = <float><int32_t>y.low[i] * <float>two_to(UNIT)
        euclid_floats(&floats, rounds_down_to(bits, 0) + (bits > 4))
        for i in range(GROUP):
            x.low[i] = <int32_t>(fabsf(floats.a[i] + floats.b[i]) * <float>two_to(-UNIT))
    elif bound >> 31 == 0:
        for i in range(GROUP):
            doubles.a[i] = <int32_t>x.low[i] * two_to(UNIT)
            doubles.b[i] = <int32_t>y.low[i] * two_to(UNIT)
        euclid_doubles(&doubles, bits, lopsided)
        for i in range(GROUP):
            x.low[i] = <int32_t>(doubles.a[i] * two_to(-UNIT))
    elif bound < double_limit():
        if not is_wide(x):
            memset(x.high, 0, sizeof(x.high))
            memset(y.high, 0, sizeof(y.high))
        for i in range(GROUP):
            doubles.a[i] = uint52_to_double(magnitude_at(x, i, True)) * two_to(UNIT)
            doubles.b[i] = uint52_to_double(magnitude_at(y, i, True)) * two_to(UNIT)
        euclid_doubles(&doubles, bits, lopsided)
        for i in range(GROUP):
            gcd = double_to_uint52(doubles.a[i] * two_to(-UNIT))
            x.low[i], x.high[i] = <uint32_t>gcd, <uint32_t>(gcd >> 32)
    else:
        euclid_pairs(x, y, bits, lopsided)
