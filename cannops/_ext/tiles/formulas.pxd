# What the table's formulas call. All of it inlines into loops that vectorise, and gives the same bits on every level.

from libc.math cimport fabsf, sqrtf
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from cannops._ext.core.machine cimport CANNOPS_HAS_FMA, bits_double, bits_float, double_bits, float_bits, fused_float
from cannops._ext.core.numbers cimport BF16, Kind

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
