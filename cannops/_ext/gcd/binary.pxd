# The binary gcd: for single pairs, and for groups of bytes.

from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memset

from cannops._ext.core.convert cimport GROUP
from cannops._ext.core.machine cimport CacheAligned, trailing_zeros
from cannops._ext.core.numbers cimport U8, Kind, bit_length


cdef inline uint64_t gcd_pair(uint64_t a, uint64_t b) noexcept nogil:
    """Returns the gcd of two numbers, neither of which may be zero."""
    cdef int twos, common_twos = trailing_zeros(a | b)
    a >>= trailing_zeros(a)
    b >>= trailing_zeros(b)
    while a != b:
        twos = trailing_zeros(a - b)
        a, b = min(a, b), (max(a, b) - min(a, b)) >> twos
    return a << common_twos


# Bytes go one bit a step, in byte lanes.
# Count in units of the pair's lowest set bit, which keeps the common power of two in place, and let a be odd.
# A step halves b, or replaces an odd b by half the difference and a by the smaller. Either way the gcd stays
# and a * b is at least halved. Once a * b is below 6, the smaller divides the larger.

cdef struct ByteLanes:
    CacheAligned _aligned
    uint8_t a[GROUP]
    uint8_t b[GROUP]
    uint8_t unit[GROUP]


cdef inline void load_bytes(const uint8_t* values, Kind kind, int64_t n, uint8_t* magnitudes) noexcept nogil:
    cdef uint8_t unless_unsigned = 0xff if kind == U8 else 0
    cdef int64_t i
    for i in range(n):
        magnitudes[i] = min(values[i], <uint8_t>(<uint8_t>-values[i] | unless_unsigned))
    if n < GROUP:
        memset(magnitudes + n, 0, GROUP - n)


cdef inline void gcd_bytes(ByteLanes* lanes, int largest_product) noexcept nogil:
    """Leaves the gcd in a."""
    cdef uint8_t a, b, either, swap, odd, subtrahend, smaller
    cdef int i, _step
    for i in range(GROUP):
        a, b = lanes.a[i], lanes.b[i]
        either = a | b
        lanes.unit[i] = either & <uint8_t>-either
        swap = 0 if <uint8_t>(a & lanes.unit[i]) else a ^ b
        lanes.a[i], lanes.b[i] = a ^ swap, b ^ swap
    for _step in range(bit_length(largest_product // 6)):
        for i in range(GROUP):
            a, b = lanes.a[i], lanes.b[i]
            odd = b & lanes.unit[i]
            subtrahend = a if odd else 0
            smaller = min(subtrahend, b)
            lanes.a[i] = a - subtrahend + smaller
            lanes.b[i] = <uint8_t>(max(subtrahend, b) - smaller) >> 1
    for i in range(GROUP):
        lanes.a[i] = min(<uint8_t>(lanes.a[i] - 1), <uint8_t>(lanes.b[i] - 1)) + 1  # the smaller, unless it is 0
