# exp and log, on vectors of floats. Their multiply-adds are fused on some levels, so the last place may differ.

from cannops._ext.core.numbers cimport two_to
from cannops._ext.core.vectors cimport (
    clamped_floats, floats_of, multiply_add_floats, scaled_floats, significands_of, vfloat,
)


cdef inline vfloat ln2_head() noexcept nogil:
    """Returns so few bits of ln(2) that their product with any exponent is exact."""
    return floats_of(0.693145751953125)


cdef inline vfloat ln2_tail() noexcept nogil:
    return floats_of(1.4286068203094173e-06)


cdef inline vfloat line(vfloat start, vfloat slope, vfloat x) noexcept nogil:
    """Returns start + slope * x."""
    return multiply_add_floats(slope, x, start)


cdef inline vfloat two_terms(double start, double slope, vfloat x) noexcept nogil:
    return line(floats_of(start), floats_of(slope), x)


cdef inline vfloat exp(vfloat a) noexcept nogil:
    """Returns e^a = 2^n e^r, with |r| <= ln(2) / 2 and Taylor's series for e^r."""
    cdef vfloat log2_e = floats_of(1.4426950408889634), rounder = floats_of(1.5 * two_to(23))
    cdef vfloat x = clamped_floats(a, floats_of(-104), floats_of(89))  # Beyond these the result is 0 or Inf.
    cdef vfloat n = line(rounder, log2_e, x) - rounder
    cdef vfloat r = line(line(x, -ln2_head(), n), -ln2_tail(), n), square = r * r
    cdef vfloat series = line(two_terms(1.0 / 24, 1.0 / 120, r), two_terms(1.0 / 720, 1.0 / 5040, r), square)
    series = line(two_terms(1.0 / 2, 1.0 / 6, r), series, square)
    return scaled_floats(floats_of(1) + line(r, series, square), n)


cdef inline vfloat log(vfloat a) noexcept nogil:
    """Returns ln(a) = n ln(2) + ln(1 + f), with 1 + f within a factor of sqrt(2) of 1.

    With s = f / (2 + f), ln(1 + f) = 2 atanh(s), and 2 s = f - s f. So the exact f leads, and the rest is small.
    """
    cdef vfloat n
    cdef vfloat f = significands_of(a, &n) - floats_of(1)
    cdef vfloat s = f / (floats_of(2) + f), z = s * s
    cdef vfloat series = line(floats_of(2.0 / 3), line(floats_of(2.0 / 5), two_terms(2.0 / 7, 2.0 / 9, z), z), z)
    return line(f - line(n * -ln2_tail(), line(f, -series, z), s), ln2_head(), n)
