# What the table's formulas call. All of it inlines into loops that vectorise. Only exp and log, whose multiply-adds
# are fused on some levels, may differ in the last place between levels.

from libc.math cimport INFINITY, NAN, fabsf, sqrtf
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from cannops._ext.core.machine cimport CANNOPS_HAS_FMA, bits_double, bits_float, double_bits, float_bits, fused_float
from cannops._ext.core.numbers cimport BF16, Kind, multiply_add, two_to

ctypedef fused signed_number:
    int8_t
    int16_t
    int32_t
    float

ctypedef fused number:
    uint8_t
    int8_t
    uint16_t
    int16_t
    uint32_t
    int32_t
    uint64_t
    int64_t
    float

cdef enum:
    FRACTION_BITS = 23
    EXPONENT_BIAS = 127


cdef inline signed_number magnitude(signed_number a) noexcept nogil:
    if signed_number is float:
        return fabsf(a)
    elif signed_number is int32_t:
        return <int32_t>(-<uint32_t>a) if a < 0 else a
    else:
        return <signed_number>(-a if a < 0 else a)


cdef inline int32_t divided_or_negated(int32_t a, int32_t b) noexcept nogil:
    """Returns a / b. The one quotient that int32 lacks has the divisor -1, which negates instead."""
    cdef int32_t negates = -<int32_t>(<uint32_t>b + <uint32_t>1 <= <uint32_t>1)
    cdef int32_t whole = <int32_t>(<double>a / <double>(b & ~negates | negates & 1))
    return <int32_t>(<uint32_t>(whole ^ negates) - <uint32_t>negates)


cdef inline number quotient(number a, number b) noexcept nogil:
    """Returns a / b. Integers truncate toward zero, and wrap.

    A quotient of integers that is not whole is at least 1 / |a| of itself from the next whole number. So a float
    with more bits than `a` truncates to the right one. No divisor traps, though another thread has just zeroed it.
    """
    if number is float:
        return a / b
    elif number is int64_t:
        return <int64_t>(<uint64_t>a * <uint64_t>b) if <uint64_t>b + 1 <= 2 else a // b
    elif number is uint64_t:
        return a // b if b else 0
    elif number is int32_t:
        return divided_or_negated(a, b)
    elif number is uint32_t:
        return <uint32_t>a if b <= 1 else <uint32_t><int32_t>(<double>a / <double>max(b, <uint32_t>2))
    else:
        return <number><int32_t>(<float>a / <float>(b | (b == 0)))


cdef inline signed_number reciprocal(signed_number a) noexcept nogil:
    if signed_number is float:
        return <float>1 / a
    else:
        return a if (a >= -1) & (a <= 1) else 0


cdef inline float sqrt(float a) noexcept nogil:
    return sqrtf(a)


cdef inline float inverse_sqrt(float a) noexcept nogil:
    """The root's rounding costs less than 1 ulp of the result, and the division 1/2."""
    return <float>1 / sqrtf(a)


cdef inline float ln2_head() noexcept nogil:
    """Returns so few bits of ln(2) that their product with any exponent is exact."""
    return 0.693145751953125


cdef inline float ln2_tail() noexcept nogil:
    return 1.4286068203094173e-06


cdef inline float line(float start, float slope, float x) noexcept nogil:
    """Returns start + slope * x."""
    return multiply_add(slope, x, start)


cdef inline float exp(float a) noexcept nogil:
    """Returns e^a = 2^n e^r, with |r| <= ln(2) / 2 and Taylor's series for e^r. 2^n comes in two normal halves."""
    cdef float lowest = -104, highest = 89  # Beyond these the result is 0 or Inf.
    cdef float log2_e = 1.4426950408889634
    cdef float rounder = 1.5 * two_to(FRACTION_BITS) + 2 * EXPONENT_BIAS  # It leaves n, biased twice, in the low bits.
    cdef float x = lowest if lowest > a else a
    x = highest if highest < x else x
    cdef float shifted = line(rounder, log2_e, x), n = shifted - rounder
    cdef float r = line(line(x, -ln2_head(), n), -ln2_tail(), n), square = r * r
    cdef float series = line(line(1.0 / 24, 1.0 / 120, r), line(1.0 / 720, 1.0 / 5040, r), square)
    series = line(line(1.0 / 2, 1.0 / 6, r), series, square)
    cdef uint32_t exponents = float_bits(shifted), first = exponents >> 1
    return (
        (<float>1 + line(r, series, square))
        * bits_float(first << FRACTION_BITS) * bits_float((exponents - first) << FRACTION_BITS)
    )


cdef inline float log(float a) noexcept nogil:
    """Returns ln(a) = n ln(2) + ln(1 + f), with 1 + f within a factor of sqrt(2) of 1.

    With s = f / (2 + f), ln(1 + f) = 2 atanh(s), and 2 s = f - s f. So the exact f leads, and the rest is small.
    """
    cdef bint is_subnormal = a < <float>two_to(1 - EXPONENT_BIAS)
    cdef uint32_t bits = float_bits(a * <float>two_to(FRACTION_BITS) if is_subnormal else a)
    cdef int32_t exponent = <int32_t>(bits - float_bits(<float>0.7071067811865476)) >> FRACTION_BITS
    cdef float f = bits_float(bits - (<uint32_t>exponent << FRACTION_BITS)) - <float>1
    cdef float n = <float>(exponent - (<int32_t>FRACTION_BITS & -<int32_t>is_subnormal))
    cdef float s = f / (<float>2 + f), z = s * s
    cdef float series = line(2.0 / 3, line(2.0 / 5, line(2.0 / 7, 2.0 / 9, z), z), z)
    cdef float result = line(f - line(n * -ln2_tail(), line(f, -series, z), s), ln2_head(), n)
    result = result if a < <float>INFINITY else a
    result = <float>NAN if a < 0 else result
    return -<float>INFINITY if a == 0 else result


cdef inline float fused(float a, float b, float c) noexcept nogil:
    """Returns a * b + c, rounded once. Without an instruction for it, the sum is rounded to odd in a double."""
    if CANNOPS_HAS_FMA:
        return fused_float(a, b, c)
    cdef double term = <double>a * b, near = term + c, of_c = near - term
    cdef double outward = near * ((term - (near - of_c)) + (c - of_c))
    # SSE2 selects only doubles, so each condition becomes an integer by way of a sign bit.
    cdef uint64_t inward = double_bits(outward if outward < 0 else 0) >> 63
    cdef uint64_t inexact = inward | double_bits(-outward if outward > 0 else 0) >> 63
    return <float>bits_double(double_bits(near) - inward | inexact)


cdef inline float multiply_add_once(float a, float b, float c, Kind kind) noexcept nogil:
    """Returns a float that rounds to `kind`, F32 or BF16, as the exact a * b + c does. No operand is wider."""
    cdef float near = fused(a, b, c)
    if kind != BF16:
        return near
    # The product has 16 bits and c has 8. So the sum is rounded onto a tie of bfloat16 only if the product is that
    # tie and all of c is lost. One step toward c breaks it.
    cdef int32_t step = <int32_t>(float_bits(near) ^ float_bits(c)) >> 31 | 1
    return bits_float(float_bits(near) + (step & -<int32_t>((near == a * b) & (c != 0))))
