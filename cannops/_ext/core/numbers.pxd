# Element types, and arithmetic on single numbers that loops inline and vectorise.

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from cannops._ext.core.machine cimport (
    CANNOPS_HAS_FMA, bits_double, bits_float, double_bits, float_bits, fused_double, leading_zeros,
)

cdef enum Kind:  # An element's type. An integer's number is 2 * log2(item size), plus 1 if it is signed.
    U8, I8, U16, I16, U32, I32, U64, I64, F16, BF16, F32, F64, OPAQUE

ctypedef fused integer:
    uint8_t
    int8_t
    uint16_t
    int16_t
    uint32_t
    int32_t
    uint64_t
    int64_t

ctypedef fused word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

ctypedef fused real:
    float
    double


cdef inline bint is_integer(Kind kind) noexcept nogil:
    return kind <= I64


cdef inline bint is_signed(Kind integer_kind) noexcept nogil:
    return <int>integer_kind & 1


cdef inline int item_size(Kind kind) noexcept nogil:
    if is_integer(kind):
        return 1 << (<int>kind >> 1)
    return 8 if kind == F64 else 4 if kind == F32 else 2


cdef inline int precision(Kind kind) noexcept nogil:
    """Returns the bits in a float's significand, or in an integer's positive range."""
    if is_integer(kind):
        return 8 * item_size(kind) - <int>is_signed(kind)
    return 53 if kind == F64 else 24 if kind == F32 else 11 if kind == F16 else 8


cdef inline int bit_length(uint64_t x) noexcept nogil:
    return 64 - leading_zeros(x) if x else 0


cdef inline int64_t ceil_div(int64_t a, int64_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline int64_t part_start(int64_t total, int64_t parts, int64_t part) noexcept nogil:
    """Returns where a part begins when `total` items are cut evenly."""
    return part * (total // parts) + min(part, total % parts)


cdef inline double two_to(int64_t exponent) noexcept nogil:
    """Returns 2^exponent, for exponents from -1022 to 1023."""
    return bits_double(<uint64_t>(exponent + 1023) << 52)


cdef inline double multiply_add(double a, double b, double c) noexcept nogil:
    """Returns a * b + c, fused where that is one instruction. Callers must be right either way."""
    return fused_double(a, b, c) if CANNOPS_HAS_FMA else a * b + c


cdef inline double round_to_multiple(double x, int exponent) noexcept nogil:
    """Returns the multiple of 2^exponent nearest to x, for |x| <= 2^(exponent + 51)."""
    cdef double rounder = 1.5 * two_to(exponent + 52)
    return (x + rounder) - rounder


# Before AVX-512, x86 has no vector conversion between doubles and unsigned or 64-bit integers.
# These go through the significand of 2^52 instead.

cdef inline double scaled_double(uint64_t x, int exponent) noexcept nogil:
    """Returns x * 2^exponent, for x below 2^52."""
    return bits_double(x | double_bits(two_to(52 + exponent))) - two_to(52 + exponent)


cdef inline uint64_t unscaled_integer(double x, int exponent) noexcept nogil:
    """Undoes scaled_double."""
    return double_bits(x + two_to(52 + exponent)) - double_bits(two_to(52 + exponent))


cdef inline uint64_t double_to_int51(double x) noexcept nogil:
    """Rounds a double below 2^51 in magnitude to the nearest integer, and returns that in two's complement."""
    return double_bits(x + 1.5 * two_to(52)) - double_bits(1.5 * two_to(52))


cdef inline uint64_t round_to_odd(uint64_t x, int dropped_bits) noexcept nogil:
    """Drops low bits and sets the last kept bit if any was set.

    Rounding that again, to at least two bits fewer, gives what rounding x once would.
    """
    cdef uint64_t dropped = (<uint64_t>1 << dropped_bits) - 1
    return (x | ((x & dropped) + dropped)) & ~dropped


cdef inline float widen_bfloat(uint16_t bits) noexcept nogil:
    return bits_float(<uint32_t>bits << 16)


cdef inline uint32_t round_to_bfloat(float x) noexcept nogil:
    """Returns the nearest bfloat16 in the upper 16 bits.

    A NaN stays one if its lower 16 bits are clear, as they are in all that the kernels make.
    """
    cdef uint32_t bits = float_bits(x)
    return bits + <uint32_t>0x7fff + ((bits >> 16) & <uint32_t>1)
