# One threaded pass that finds the range of an array: of its values, or of its exponents.

cdef enum:
    SCAN_GRAIN = 1 << 16

cdef struct Extremes:
    int64_t low
    int64_t high
    bint nonfinite

cdef struct Scan:
    Kind kind
    Extremes found[MAX_THREADS]


cdef inline void widen_extremes(Extremes* found, int64_t low, int64_t high, bint nonfinite) noexcept nogil:
    found.low = min(found.low, low)
    found.high = max(found.high, high)
    found.nonfinite |= nonfinite


cdef void scan_integers(const integer* values, int64_t n, Extremes* found) noexcept nogil:
    cdef integer value, low = values[0], high = low
    cdef int64_t i
    for i in range(n):
        value = values[i]
        low = value if value < low else low
        high = value if value > high else high
    if integer is uint64_t:
        low, high = min(low, <uint64_t>INT64_MAX), min(high, <uint64_t>INT64_MAX)
    widen_extremes(found, low, high, False)


cdef void scan_exponents(const real* values, int64_t n, Extremes* found) noexcept nogil:
    """Biased exponents of the finite, non-zero values."""
    cdef int32_t special = 0x7f800000 if real is float else 0x7ff00000
    cdef int32_t top, finite, low = special, high = 0, highest = 0
    cdef int shift = trailing_zeros(special)
    cdef int64_t i
    for i in range(n):
        if real is float:
            top = float_bits(values[i]) & <uint32_t>0x7fffffff
        else:
            top = <uint32_t>(double_bits(values[i]) >> 32) & <uint32_t>0x7fffffff
            top |= <uint32_t>double_bits(values[i]) != 0
        highest = top if top > highest else highest
        finite = top & -<int32_t>(top < special)
        high = finite if finite > high else high
        top |= special & -<int32_t>(top == 0)
        low = top if top < low else low
    widen_extremes(found, low >> shift, high >> shift, highest >= special)


cdef void scan_short_floats(const char* run, Kind kind, int64_t n, Extremes* found) noexcept nogil:
    cdef float widened[GROUP]
    cdef int64_t group, count
    for group in range(ceil_div(n, GROUP)):
        count = min(n - group * GROUP, <int64_t>GROUP)
        scan_exponents(as_floats(run + group * GROUP * 2, kind, count, widened), count, found)


cdef void scan_leaf(void* context, char** runs, int64_t n, int thread) noexcept nogil:
    cdef Kind kind = (<Scan*>context).kind
    cdef Extremes* found = &(<Scan*>context).found[thread]
    cdef const char* run = runs[0]
    if kind == U8:
        scan_integers(<const uint8_t*>run, n, found)
    elif kind == I8:
        scan_integers(<const int8_t*>run, n, found)
    elif kind == U16:
        scan_integers(<const uint16_t*>run, n, found)
    elif kind == I16:
        scan_integers(<const int16_t*>run, n, found)
    elif kind == U32:
        scan_integers(<const uint32_t*>run, n, found)
    elif kind == I32:
        scan_integers(<const int32_t*>run, n, found)
    elif kind == U64:
        scan_integers(<const uint64_t*>run, n, found)
    elif kind == I64:
        scan_integers(<const int64_t*>run, n, found)
    elif kind == F64:
        scan_exponents(<const double*>run, n, found)
    elif kind == F32:
        scan_exponents(<const float*>run, n, found)
    else:
        scan_short_floats(run, kind, n, found)


cdef Extremes find_extremes(cnp.ndarray array) except *:
    """Integer values, with uint64 capped at 2^63 - 1, or float32 or float64 exponents. low > high if none."""
    cdef Walk walk
    cdef Scan scan
    cdef int k, threads = team_size(cnp.PyArray_SIZE(array), SCAN_GRAIN)
    start_walk(&walk, scan_leaf, &scan, (array,), False)
    add_array_axes(&walk, (array,))
    scan.kind = walk.operands[0].kind
    with nogil:
        for k in range(threads):
            scan.found[k] = Extremes(INT64_MAX, INT64_MIN, False)
        run_walk(&walk, threads)
        for k in range(1, threads):
            widen_extremes(scan.found, scan.found[k].low, scan.found[k].high, scan.found[k].nonfinite)
    return scan.found[0]


def value_range(cnp.ndarray integers not None):
    """The least and the greatest value, with 0 among them; uint64 is capped at 2^63 - 1."""
    cdef Extremes found = find_extremes(integers)
    return min(found.low, 0), max(found.high, 0)


def all_finite(cnp.ndarray floats not None):
    return not find_extremes(floats).nonfinite
