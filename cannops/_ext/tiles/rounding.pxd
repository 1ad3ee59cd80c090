# Conversions that round the exact value once, by a mode, and then treat the range.
#
# `kind`, `mode` and `saturate` are constants wherever these are inlined, so their tests cost nothing. A conversion to
# a 16-bit float, or from a float to an integer, returns a float32 for narrowing.pxd to finish. Only one from
# an 8-bit integer, which a 16-bit float holds exactly, is stored like any other instruction's result.

from libc.math cimport INFINITY, NAN, copysignf, fabsf, floorf, rintf, truncf
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint32_t, uint64_t

from cannops._ext.core.machine cimport CANNOPS_HAS_FMA, bits_double, bits_float, double_bits, float_bits, fused_float
from cannops._ext.core.numbers cimport (
    BF16, F16, F32, I64, Kind, integer, is_signed, precision, round_to_odd, two_to,
)
from cannops._ext.core.widths cimport CANNOPS_DIRECTS_HALVES

cdef enum Mode:
    RINT, ROUND, FLOOR, CEIL, TRUNC, ODD

cdef enum:
    FLOAT_PRECISION = 24
    DOUBLE_PRECISION = 53
    FLOAT_EXPONENT = 0x7f800000
    LEAST_HALF_EXPONENT = -14  # This and the next are those of normal numbers.
    LEAST_FLOAT_EXPONENT = -126
    LARGEST_HALF = 65504
    NEARLY_LARGEST_HALF = 65496  # What lies from here to the largest rounds to that, outward or to nearest.


cdef inline bint is_directed(Mode mode) noexcept nogil:
    return mode == FLOOR or mode == CEIL or mode == TRUNC


cdef inline bint is_finite(float x) noexcept nogil:
    return fabsf(x) < <float>INFINITY


cdef inline float nearest_whole(float x) noexcept nogil:
    cdef float rounder = <float>two_to(FLOAT_PRECISION - 1)
    if CANNOPS_HAS_FMA:
        return rintf(x)
    rounder = rounder if fabsf(x) < rounder else 0
    return copysignf((fabsf(x) + rounder) - rounder, x)


cdef inline float whole_below(float x) noexcept nogil:
    if CANNOPS_HAS_FMA:
        return floorf(x)
    cdef float nearest = nearest_whole(x)
    return nearest - <float>1 if nearest > x else nearest


cdef inline float pushed_by_half(float x) noexcept nogil:
    """Returns what truncates to x rounded, ties away from zero. Adding 1/2 would carry the float below it up to 1."""
    return x + copysignf(bits_float(float_bits(0.5) - 1), x)


cdef inline float whole_by(float x, Mode mode) noexcept nogil:
    """Rounds to a whole number. A zero has the sign of x."""
    if mode == RINT:
        return nearest_whole(x)
    if mode == FLOOR:
        return whole_below(x)
    if mode == CEIL:
        return -whole_below(-x)
    if mode == ROUND:
        x = pushed_by_half(x)
    if mode != ODD and CANNOPS_HAS_FMA:
        return truncf(x)
    cdef float size = fabsf(x), whole = whole_below(size)
    if mode == ODD:
        whole = <float>2 * whole_below(whole * <float>0.5) + <float>1 if size > whole else whole
    return copysignf(whole, x)


cdef inline uint64_t rounded_bits(uint64_t bits, int dropped_bits, Mode mode) noexcept nogil:
    """Rounds the low bits of a double's significand away. A carry moves on into the exponent, as it should."""
    cdef uint64_t one = 1, dropped = (one << dropped_bits) - one, if_negative = dropped & -(bits >> 63)
    if mode == RINT:
        bits += (dropped >> 1) + (bits >> dropped_bits & one)
    elif mode == ROUND:
        bits += (dropped >> 1) + one
    elif mode == FLOOR:
        bits += if_negative
    elif mode == CEIL:
        bits += dropped - if_negative
    elif mode == ODD:
        bits |= (bits & dropped) + dropped
    return bits & ~dropped


cdef inline float half_by(float x, Mode mode) noexcept nogil:
    """Rounds to a multiple of float16's last place at x. The result may be beyond float16's range."""
    cdef uint32_t leading = max(float_bits(x) & <uint32_t>FLOAT_EXPONENT, float_bits(two_to(LEAST_HALF_EXPONENT)))
    cdef uint32_t unit = leading - (float_bits(two_to(precision(F16) - 1)) - float_bits(1))
    return whole_by(x * bits_float(2 * float_bits(1) - unit), mode) * bits_float(unit)


cdef inline float clamped(float x, float low, float high) noexcept nogil:
    """Takes NaN for an infinity. As integers, the positive floats are the greatest signed and the negative unsigned."""
    cdef uint32_t bits = <uint32_t>min(<int32_t>float_bits(x), <int32_t>float_bits(high))
    return bits_float(min(bits, float_bits(-fabsf(low))))


cdef inline float selected(bint condition, float x, float otherwise) noexcept nogil:
    """Selects by a mask, for GCC would turn a conditional with constants in it into branches."""
    cdef uint32_t mask = -<uint32_t>condition
    return bits_float(float_bits(x) & mask | float_bits(otherwise) & ~mask)


cdef inline float unless_special(float x, float otherwise) noexcept nogil:
    """Keeps an Inf, and quiets a NaN so that its upper half shows it.

    A finite x gives `otherwise`. If x is over 2^100 times as large as that, the result may be up to 4 further out.
    """
    if CANNOPS_HAS_FMA:
        return fused_float(x, <float>two_to(LEAST_FLOAT_EXPONENT), otherwise)
    return selected(x == x, otherwise if is_finite(x) else x, NAN)


cdef inline float bounded(float x, float largest, bint below, bint above) noexcept nogil:
    return clamped(x, -largest if below else -<float>INFINITY, largest if above else <float>INFINITY)


cdef inline bint overflows_like(Mode mode, Mode direction) noexcept nogil:
    """Tells whether a finite number can round to the infinity that `direction`, FLOOR or CEIL, points to."""
    return mode == direction or mode == RINT or mode == ROUND


cdef inline float saturated_for_store(float x, Mode mode) noexcept nogil:
    """Keeps a finite x from overflowing when the processor rounds it to float16."""
    return unless_special(x, bounded(x, NEARLY_LARGEST_HALF, overflows_like(mode, FLOOR), overflows_like(mode, CEIL)))


cdef inline float float_to_half(float x, Mode mode, bint saturate) noexcept nogil:
    if mode == RINT or (CANNOPS_DIRECTS_HALVES and is_directed(mode)):  # The store rounds.
        return saturated_for_store(x, mode) if saturate and mode != TRUNC else x
    cdef bint below = saturate or not overflows_like(mode, FLOOR), above = saturate or not overflows_like(mode, CEIL)
    if (below or above) and is_finite(x):
        x = bounded(x, LARGEST_HALF, below, above)
    return half_by(x, mode)


cdef inline float float_to_whole(float x, Kind _kind, Mode mode, bint _saturate) noexcept nogil:
    return whole_by(x, mode)


cdef inline float float_to_float(float x, Kind kind, Mode mode, bint saturate) noexcept nogil:
    return float_to_half(x, mode, saturate) if kind == F16 else unless_special(x, x) if kind == BF16 else x


cdef inline int64_t greatest(Kind kind) noexcept nogil:
    return INT64_MAX >> (63 - precision(kind))


cdef inline int64_t least(Kind kind) noexcept nogil:
    return ~greatest(kind) if is_signed(kind) else 0


cdef inline float float_to_integer(float x, Kind kind, Mode mode, bint _saturate) noexcept nogil:
    """Returns a whole number for int64. Otherwise it need only truncate to the result, or for RINT round to it."""
    if kind == I64 or mode == FLOOR or mode == CEIL or mode == ODD:
        return whole_by(x, mode)
    return pushed_by_half(x) if mode == ROUND else x


cdef inline integer integer_to_integer(integer x, Kind kind, Mode _mode, bint saturate) noexcept nogil:
    """Returns an integer whose low bits are the result. It is never given a uint64."""
    cdef bint has_sign = <integer>-1 < 0
    if saturate and precision(kind) < <int>(8 * sizeof(integer)) - has_sign:
        x = min(x, <integer>greatest(kind))
        return max(x, <integer>least(kind)) if has_sign else x
    return max(x, <integer>0) if saturate and not is_signed(kind) else x


cdef inline float integer_to_float(integer x, Kind kind, Mode mode, bint saturate) noexcept nogil:
    """It is given no unsigned type wider than 8 bits, and int64 only for float32."""
    if sizeof(integer) <= 2 and kind == BF16:
        return <float>x
    if sizeof(integer) <= 2 or kind == F16:  # What float32 rounds is far beyond float16's range.
        return float_to_float(<float>x, kind, mode, saturate)
    if kind == F32 and mode == RINT:
        return <float>x
    cdef uint32_t word = <uint32_t>x, dropped = (1 << (32 - FLOAT_PRECISION)) - 1
    if kind == BF16:  # What float32 cannot hold is rounded to odd first.
        dropped &= -<uint32_t>((word + (<uint32_t>1 << FLOAT_PRECISION)) >> (FLOAT_PRECISION + 1) != 0)
        return <float><int32_t>((word | (word & dropped) + dropped) & ~dropped)
    cdef int64_t fitting = x
    if sizeof(integer) == 8 and not -(<int64_t>1 << DOUBLE_PRECISION) < fitting < <int64_t>1 << DOUBLE_PRECISION:
        fitting = <int64_t>round_to_odd(<uint64_t>x, 64 - DOUBLE_PRECISION)
    cdef uint64_t bits = double_bits(<double><integer>fitting)
    return <float>bits_double(rounded_bits(bits, DOUBLE_PRECISION - precision(kind), mode))
