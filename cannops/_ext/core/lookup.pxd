# Functions of a 16-bit float, read from a table of all their results.

from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

cdef enum:
    TABLE_SIZE = 1 << 16


cdef inline void look_up(const uint16_t* table, const uint16_t* x, int64_t n, uint16_t* out) noexcept nogil:
    """Writes table[x[i]] to out[i]. `out` may be x."""
    cdef uint64_t four  # Loads and stores limit this loop, so each moves four elements.
    cdef int64_t i
    for i in range(n // 4):
        memcpy(&four, x + 4 * i, 8)
        four = (
            table[<uint16_t>four] | <uint32_t>table[<uint32_t>four >> 16] << 16
            | <uint64_t>table[<uint16_t>(four >> 32)] << 32 | <uint64_t>table[four >> 48] << 48
        )
        memcpy(out + 4 * i, &four, 8)
    for i in range(n - n % 4, n):
        out[i] = table[x[i]]
