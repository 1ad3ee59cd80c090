# Integers of any kind, narrowed in a way that does not change their sigmoid.

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from cannops._ext.core.numbers cimport I16, I32, I8, U16, U32, U64, U8, Kind, integer

cdef enum:
    SATURATED = 1024  # From this magnitude on, the sigmoid is 0 or 1 even in float64.


cdef inline void clamp_integers(const integer* values, int64_t n, int32_t greatest, int32_t* out) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        if integer is uint64_t or integer is uint32_t:
            out[i] = <int32_t>min(values[i], <integer>greatest)
        elif integer is int64_t:
            out[i] = <int32_t>max(min(values[i], <int64_t>greatest), <int64_t>-SATURATED)
        else:
            out[i] = min(<int32_t>values[i], greatest)


cdef inline void clamp_integer_kind(const char* run, Kind kind, int64_t n, int32_t greatest,
                                    int32_t* out) noexcept nogil:
    """Brings the values into int32, which every level converts in vectors. None comes out above `greatest`."""
    if kind == U8:
        clamp_integers(<const uint8_t*>run, n, greatest, out)
    elif kind == I8:
        clamp_integers(<const int8_t*>run, n, greatest, out)
    elif kind == U16:
        clamp_integers(<const uint16_t*>run, n, greatest, out)
    elif kind == I16:
        clamp_integers(<const int16_t*>run, n, greatest, out)
    elif kind == U32:
        clamp_integers(<const uint32_t*>run, n, greatest, out)
    elif kind == I32:
        clamp_integers(<const int32_t*>run, n, greatest, out)
    elif kind == U64:
        clamp_integers(<const uint64_t*>run, n, greatest, out)
    else:
        clamp_integers(<const int64_t*>run, n, greatest, out)
