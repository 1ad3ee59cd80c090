# Euclid for magnitudes below 2^31, a batch at a time and in registers from load to store.
#
# Until floats can take them, the lanes step as 32-bit integers, with a quotient from their floats. The step wraps,
# but its true result is smaller than a or b, so it is exact. The quotient overflows only where b is 0, and the step
# then changes nothing, or where |b| is 1, and the gcd is 1 whatever a becomes.

from libc.stdint cimport uint32_t

from cannops._ext.core.lookahead cimport Lookahead, look_ahead
from cannops._ext.core.machine cimport always_inlined, never_inlined
from cannops._ext.core.numbers cimport bit_length, two_to
from cannops._ext.core.vectors cimport (
    any_bit, floats_of, floats_to_integers, integers_to_floats, rough_reciprocal, vfloat, view_uint32, view_wider,
    vuint32,
)
from cannops._ext.gcd.euclid cimport (
    BATCH, CHAINS, FLOAT_BITS, SPARE_BITS, UNIT, Magnitudes, finish_floats, float_limit, rounds_to_shed,
)


cdef inline vuint32 reduced_integers(vuint32 a, vuint32 b, bint divides) noexcept nogil:
    """Returns a - q * b in signed lanes, where q is a / b from a true division if `divides`, and else a rough one."""
    cdef vfloat dividend = integers_to_floats(a), divisor = integers_to_floats(b)
    return a - b * floats_to_integers(dividend / divisor if divides else dividend * rough_reciprocal(divisor))


cdef inline always_inlined take_integer_rounds(vuint32* a, vuint32* b, int rounds, bint divides) noexcept nogil:
    cdef int k, _round
    for _round in range(rounds):
        for k in range(CHAINS):
            a[k] = reduced_integers(a[k], b[k], divides)
        for k in range(CHAINS):
            b[k] = reduced_integers(b[k], a[k], divides)


cdef inline bint fit_floats(const vuint32* a, const vuint32* b) noexcept nogil:
    """Tells whether every signed lane of a batch is small enough to step as a float."""
    cdef int k, bits = bit_length(float_limit()) - 1
    cdef vuint32 shifted = view_uint32(floats_of(0))
    for k in range(CHAINS):
        shifted = shifted | (a[k] + (<uint32_t>1 << bits)) | (b[k] + (<uint32_t>1 << bits))
    return not any_bit(view_wider(shifted >> (bits + 1)))


cdef inline bint are_finished(const vuint32* a, const vuint32* b) noexcept nogil:
    """Tells whether every pair of a batch has a zero."""
    cdef vuint32 products = view_uint32(floats_of(0))
    cdef int k
    for k in range(CHAINS):
        products = products | view_uint32(integers_to_floats(a[k]) * integers_to_floats(b[k]))
    return not any_bit(view_wider(products << 1))


cdef inline never_inlined euclid_integers(Magnitudes* x, const Magnitudes* y, int n, int bits, bint lopsided,
                                          Lookahead* ahead) noexcept nogil:
    """Replaces n magnitudes of x with gcd(x, y). x.bound covers both, and `bits` is the likely size of the smaller."""
    cdef vuint32 a[CHAINS]
    cdef vuint32 b[CHAINS]
    cdef vfloat first[CHAINS]
    cdef vfloat second[CHAINS]
    cdef vuint32 signs
    cdef bint wide = x.bound >= float_limit()
    cdef int k, batch, rounds = rounds_to_shed(bits - FLOAT_BITS) if wide else 0
    cdef int float_rounds = max(rounds_to_shed(bits - SPARE_BITS) - rounds, 0)  # Most batches finish early.
    for batch in range(n // BATCH):
        look_ahead(ahead)
        for k in range(CHAINS):
            a[k], b[k] = (<const vuint32*>x.low)[batch * CHAINS + k], (<const vuint32*>y.low)[batch * CHAINS + k]
        if lopsided:  # A rough quotient would shed only four bits a round.
            take_integer_rounds(a, b, 1, True)
        if wide:
            take_integer_rounds(a, b, rounds, False)
            while not fit_floats(a, b) and not are_finished(a, b):
                take_integer_rounds(a, b, 1, False)
            if not fit_floats(a, b):  # Every pair is (g, 0) or (0, g), and some g is too wide for a float.
                for k in range(CHAINS):
                    signs = -((a[k] | b[k]) >> 31)
                    (<vuint32*>x.low)[batch * CHAINS + k] = ((a[k] | b[k]) ^ signs) - signs
                continue
        for k in range(CHAINS):
            first[k] = integers_to_floats(a[k]) * floats_of(two_to(UNIT))
            second[k] = integers_to_floats(b[k]) * floats_of(two_to(UNIT))
        finish_floats(first, second, float_rounds, &x.low[batch * BATCH])
