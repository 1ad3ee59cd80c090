# Conversions that round the exact value once, by a mode, and then treat the range.
#
# `kind`, `mode` and `saturate` are constants wherever these are inlined, so their tests cost nothing. A float comes
# back as a float32 that the loop's own rounding, to nearest even, turns into the right 16-bit value.

from libc.math cimport INFINITY, NAN, copysignf, fabsf, floorf, rintf, truncf
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint32_t, uint64_t

from cannops._ext.core.machine cimport CANNOPS_HAS_FMA, bits_double, bits_float, double_bits, float_bits, fused_float
from cannops._ext.core.numbers cimport (
    BF16, F16, F32, I32, I64, Kind, integer, is_signed, precision, round_to_odd, two_to,
)
from cannops._ext.core.vectors cimport VECTOR_BYTES

cdef enum Mode:
    RINT, ROUND, FLOOR, CEIL, TRUNC, ODD

ctypedef fused float_word:
    uint32_t
    uint64_t

cdef enum:
    FLOAT_PRECISION = 24
    DOUBLE_PRECISION = 53
    FLOAT_EXPONENT = 0x7f800000
    LEAST_HALF_EXPONENT = -14  # This and the next are those of normal numbers.
    LEAST_FLOAT_EXPONENT = -126
    LARGEST_HALF = 65504
    LARGEST_BFLOAT_BITS = 0x7f7f0000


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


cdef inline float ready_to_cast(float x, Mode mode) noexcept nogil:
    """Returns what a cast to an integer, which truncates, turns into whole_by(x, mode)."""
    return x if mode == TRUNC else pushed_by_half(x) if mode == ROUND else whole_by(x, mode)


cdef inline float_word rounded_bits(float_word bits, int dropped_bits, Mode mode) noexcept nogil:
    """Rounds the low bits of a float's significand away. A carry moves on into the exponent, as it should."""
    cdef float_word one = 1, dropped = (one << dropped_bits) - one
    cdef float_word if_negative = dropped & -(bits >> (8 * sizeof(float_word) - 1))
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


cdef inline float bfloat_by(float x, Mode mode) noexcept nogil:
    return x if mode == RINT else bits_float(rounded_bits(float_bits(x), FLOAT_PRECISION - precision(BF16), mode))


cdef inline float clamped(float x, float low, float high) noexcept nogil:
    """Takes NaN for an infinity. As integers, the positive floats are the greatest signed and the negative unsigned."""
    cdef uint32_t bits = <uint32_t>min(<int32_t>float_bits(x), <int32_t>float_bits(high))
    return bits_float(min(bits, float_bits(-fabsf(low))))


cdef inline float selected(bint condition, float x, float otherwise) noexcept nogil:
    """Selects by a mask, for GCC would turn a conditional with constants in it into branches."""
    cdef uint32_t mask = -<uint32_t>condition
    return bits_float(float_bits(x) & mask | float_bits(otherwise) & ~mask)


cdef inline float plain_if_nan(float x, float otherwise) noexcept nogil:
    """Gives a NaN without low bits, which could carry out of it when it is rounded to bfloat16."""
    return selected(x == x, otherwise, NAN)


cdef inline float float_to_whole(float x, Kind _kind, Mode mode, bint _saturate) noexcept nogil:
    return whole_by(x, mode)


cdef inline float float_to_float(float x, Kind kind, Mode mode, bint saturate) noexcept nogil:
    if kind == F32:
        return x
    cdef float largest = <float>LARGEST_HALF if kind == F16 else bits_float(LARGEST_BFLOAT_BITS)
    cdef bint stays_finite = saturate or mode == TRUNC or mode == ODD
    cdef float low = -largest if stays_finite or mode == CEIL else -<float>INFINITY
    cdef float high = largest if stays_finite or mode == FLOOR else <float>INFINITY
    cdef float y = x, tiny = <float>two_to(LEAST_FLOAT_EXPONENT)
    if saturate and mode == RINT and CANNOPS_HAS_FMA:
        y = x if kind == F16 else plain_if_nan(x, x)
        return fused_float(y, tiny, clamped(x, low, high))  # Only Inf and NaN add anything.
    if low == -largest or high == largest:
        y = clamped(x, low, high) if fabsf(x) < <float>INFINITY else x
    if kind == F16:
        return y if mode == RINT else half_by(y, mode)
    return bfloat_by(plain_if_nan(x, y), mode)


cdef inline int64_t greatest(Kind kind) noexcept nogil:
    return INT64_MAX >> (63 - precision(kind))


cdef inline int64_t least(Kind kind) noexcept nogil:
    return ~greatest(kind) if is_signed(kind) else 0


cdef inline int64_t to_int64(float x) noexcept nogil:
    """Truncates in three parts, for only AVX-512 has that conversion to more than int32. Each remainder is exact."""
    if VECTOR_BYTES == 64:
        return <int64_t>x
    cdef int32_t high = <int32_t>(x * <float>two_to(-32))
    x -= <float>high * <float>two_to(32)
    cdef int32_t middle = <int32_t>(x * <float>two_to(-16))
    cdef int32_t low = <int32_t>(x - <float>middle * <float>two_to(16))
    return <int64_t>((<uint64_t><int64_t>high << 32) + (<uint64_t><int64_t>middle << 16) + <uint64_t><int64_t>low)


cdef inline int64_t float_to_integer(float x, Kind kind, Mode mode, bint saturate) noexcept nogil:
    """Returns an integer whose low bits are the result. Without `saturate`, it is clamped to int32 alone."""
    cdef Kind bounded = kind if saturate else I32
    cdef float beyond = <float>two_to(precision(bounded)), rounder = <float>(1.5 * two_to(FLOAT_PRECISION - 1))
    if precision(bounded) < FLOAT_PRECISION:
        x = clamped(selected(x == x, x, 0), <float>least(bounded), <float>greatest(bounded))
        return float_bits(x + rounder) if mode == RINT else <int32_t>ready_to_cast(x, mode)
    # No float is the greatest integer. So what is beyond it becomes 0 at first, as NaN does.
    cdef float within = selected(x < beyond, bits_float(min(float_bits(x), float_bits(-beyond))), 0)
    if kind == I64:
        return to_int64(ready_to_cast(within, mode)) | -<int64_t>(x >= beyond) & greatest(I64)
    cdef int32_t fitting = <int32_t>ready_to_cast(within, mode)
    return <int32_t>greatest(I32) if x >= beyond else fitting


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
        return bfloat_by(<float>x, mode)
    if sizeof(integer) <= 2 or kind == F16:  # What float32 rounds is far beyond float16's range.
        return float_to_float(<float>x, kind, mode, saturate)
    if kind == F32 and mode == RINT:
        return <float>x
    cdef uint32_t word = <uint32_t>x, dropped = (1 << (32 - FLOAT_PRECISION)) - 1
    if kind == BF16:  # What float32 cannot hold is rounded to odd first.
        dropped &= -<uint32_t>((word + (<uint32_t>1 << FLOAT_PRECISION)) >> (FLOAT_PRECISION + 1) != 0)
        return bfloat_by(<float><int32_t>((word | (word & dropped) + dropped) & ~dropped), mode)
    cdef int64_t fitting = x
    if sizeof(integer) == 8 and not -(<int64_t>1 << DOUBLE_PRECISION) < fitting < <int64_t>1 << DOUBLE_PRECISION:
        fitting = <int64_t>round_to_odd(<uint64_t>x, 64 - DOUBLE_PRECISION)
    cdef uint64_t bits = double_bits(<double><integer>fitting)
    return <float>bits_double(rounded_bits(bits, DOUBLE_PRECISION - precision(kind), mode))
