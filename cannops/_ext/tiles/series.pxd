# exp and log, on vectors of floats. Their multiply-adds are fused on some levels, so the last place may differ.

from cannops._ext.core.numbers cimport two_to
from cannops._ext.core.vectors cimport (
    clamped_floats, floats_of, less_ln2_times, ln2_head, ln2_tail, multiply_add_floats, scaled_floats, significands_of,
    vfloat,
)


cdef inline vfloat two_terms(double start, double slope, vfloat x) noexcept nogil:
    """Returns start + slope * x."""
    return multiply_add_floats(floats_of(slope), x, floats_of(start))


cdef inline vfloat exp(vfloat a) noexcept nogil:
    """Returns e^a = 2^n e^r, with |r| <= ln(2) / 2 and Taylor's series for e^r."""
    cdef vfloat log2_e = floats_of(1.4426950408889634), rounder = floats_of(1.5 * two_to(23))
    cdef vfloat x = clamped_floats(a, floats_of(-104), floats_of(89))  # Beyond these the result is 0 or Inf.
    cdef vfloat n = multiply_add_floats(log2_e, x, rounder) - rounder
    cdef vfloat r = less_ln2_times(x, n), square = r * r
    cdef vfloat series = two_terms(1.0 / 720, 1.0 / 5040, r)
    series = multiply_add_floats(series, square, two_terms(1.0 / 24, 1.0 / 120, r))
    series = multiply_add_floats(series, square, two_terms(1.0 / 2, 1.0 / 6, r))
    return scaled_floats(floats_of(1) + multiply_add_floats(series, square, r), n)


cdef inline vfloat log(vfloat a) noexcept nogil:
    """Returns ln(a) = n ln(2) + ln(1 + f), with 1 + f within a factor of sqrt(2) of 1.

    With s = f / (2 + f), ln(1 + f) = 2 atanh(s), and 2 s = f - s f. So the exact f leads, and the rest is small.
    """
    cdef vfloat n
    cdef vfloat f = significands_of(a, &n) - floats_of(1)
    cdef vfloat s = f / (floats_of(2) + f), z = s * s
    cdef vfloat series = multiply_add_floats(two_terms(2.0 / 7, 2.0 / 9, z), z, floats_of(2.0 / 5))
    series = multiply_add_floats(series, z, floats_of(2.0 / 3))
    cdef vfloat small = multiply_add_floats(multiply_add_floats(-series, z, f), s, n * -ln2_tail(&n))
    return multiply_add_floats(ln2_head(&n), n, f - small)
