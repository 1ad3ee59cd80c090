# Element-wise tile operations and layout conversion. A region of any layout arrives as a few strided pieces
# (cannops/ops/placement.py), so each is a plain walk and no offset is computed per element.

cdef enum:
    TILE_GRAIN_BYTES = 1 << 17
    ALIGNED_RUN_BYTES = 1 << 13  # from here on it pays to keep vectors from straddling cache lines
    UNCACHED_BYTES = 1 << 24  # of a result; with its two sources, more than a last-level cache holds

cpdef enum TileOperation:
    COPY, ADD, SUBTRACT, MULTIPLY, MAXIMUM, MINIMUM

# A type for each operation gives each its own compiled loops.
cdef struct Add:
    char unused
cdef struct Subtract:
    char unused
cdef struct Multiply:
    char unused
cdef struct Maximum:
    char unused
cdef struct Minimum:
    char unused

ctypedef fused operation:
    Add
    Subtract
    Multiply
    Maximum
    Minimum

ctypedef fused element:
    uint8_t
    int8_t
    uint16_t
    int16_t
    uint32_t
    int32_t
    uint64_t
    int64_t
    float
    double

cdef struct TileJob:
    TileOperation operation
    Kind kind


cdef inline element combined(const operation* _op, element a, element b) noexcept nogil:
    if operation is Add:
        return a + b
    elif operation is Subtract:
        return a - b
    elif operation is Maximum:
        return b if a < b else a
    elif operation is Minimum:
        return b if b < a else a
    elif element is uint16_t:
        return <element>(<uint32_t>a * b)  # C would multiply these as signed
    else:
        return a * b


cdef void combine_run(const operation* op, element* out, const char* src0, const char* src1,
                      int64_t n) noexcept nogil:
    cdef int64_t i
    for i in range(n):
        out[i] = combined(op, (<const element*>src0)[i], (<const element*>src1)[i])


cdef void combine_bfloats(const operation* op, uint16_t* out, const uint16_t* a, const uint16_t* b,
                          int64_t n) noexcept nogil:
    cdef uint32_t two_a, two_b, two_results  # two to a 32-bit lane need no shuffles
    cdef float first, second
    cdef int64_t i
    for i in range(n // 2):
        memcpy(&two_a, a + 2 * i, 4)
        memcpy(&two_b, b + 2 * i, 4)
        first = combined(op, bits_float(two_a << 16), bits_float(two_b << 16))
        second = combined(op, bits_float(two_a >> 16 << 16), bits_float(two_b >> 16 << 16))
        two_results = round_to_bfloat(first) >> 16 | round_to_bfloat(second) >> 16 << 16
        memcpy(out + 2 * i, &two_results, 4)
    if n % 2:
        out[n - 1] = round_to_bfloat(combined(op, widen_bfloat(a[n - 1]), widen_bfloat(b[n - 1]))) >> 16


cdef void combine_halves(const operation* op, uint16_t* out, const uint16_t* a, const uint16_t* b,
                         int64_t n) noexcept nogil:
    cdef float wide_a[HALF_LANES]
    cdef float wide_b[HALF_LANES]
    cdef uint16_t last[2][HALF_LANES]
    cdef int64_t k, whole = n - n % HALF_LANES
    cdef int i
    for k in range(whole // HALF_LANES):
        widen_half_lanes(a + k * HALF_LANES, wide_a)
        widen_half_lanes(b + k * HALF_LANES, wide_b)
        for i in range(HALF_LANES):
            wide_a[i] = combined(op, wide_a[i], wide_b[i])
        narrow_half_lanes(wide_a, out + k * HALF_LANES)
    if whole < n:
        memset(last, 0, sizeof(last))
        memcpy(last[0], a + whole, (n - whole) * 2)
        memcpy(last[1], b + whole, (n - whole) * 2)
        combine_halves(op, last[0], last[0], last[1], HALF_LANES)
        memcpy(out + whole, last[0], (n - whole) * 2)


cdef void combine(const operation* op, Kind kind, char* out, const char* a, const char* b,
                  int64_t n) noexcept nogil:
    if operation is Maximum or operation is Minimum:
        # Only comparisons need the sign. The others run unsigned, which wraps.
        if kind == I8:
            combine_run(op, <int8_t*>out, a, b, n)
        elif kind == I16:
            combine_run(op, <int16_t*>out, a, b, n)
        elif kind == I32:
            combine_run(op, <int32_t*>out, a, b, n)
        elif kind == I64:
            combine_run(op, <int64_t*>out, a, b, n)
        if is_integer(kind) and is_signed(kind):
            return
    if kind == F16:
        combine_halves(op, <uint16_t*>out, <const uint16_t*>a, <const uint16_t*>b, n)
    elif kind == BF16:
        combine_bfloats(op, <uint16_t*>out, <const uint16_t*>a, <const uint16_t*>b, n)
    elif kind == F32:
        combine_run(op, <float*>out, a, b, n)
    elif kind == F64:
        combine_run(op, <double*>out, a, b, n)
    elif item_size(kind) == 1:
        combine_run(op, <uint8_t*>out, a, b, n)
    elif item_size(kind) == 2:
        combine_run(op, <uint16_t*>out, a, b, n)
    elif item_size(kind) == 4:
        combine_run(op, <uint32_t*>out, a, b, n)
    else:
        combine_run(op, <uint64_t*>out, a, b, n)


cdef void apply_operation(const TileJob* job, char* out, const char* a, const char* b, int64_t n) noexcept nogil:
    if job.operation == ADD:
        combine(<Add*>NULL, job.kind, out, a, b, n)
    elif job.operation == SUBTRACT:
        combine(<Subtract*>NULL, job.kind, out, a, b, n)
    elif job.operation == MULTIPLY:
        combine(<Multiply*>NULL, job.kind, out, a, b, n)
    elif job.operation == MAXIMUM:
        combine(<Maximum*>NULL, job.kind, out, a, b, n)
    else:
        combine(<Minimum*>NULL, job.kind, out, a, b, n)


cdef void tile_leaf(void* context, char** runs, int64_t n, int _thread) noexcept nogil:
    cdef const TileJob* job = <const TileJob*>context
    cdef int64_t item = item_size(job.kind), head = 0
    if n * item >= ALIGNED_RUN_BYTES:
        head = -<uintptr_t>runs[0] % CACHE_LINE
        apply_operation(job, runs[0], runs[1], runs[2], head // item)
        n -= head // item
    apply_operation(job, runs[0] + head, runs[1] + head, runs[2] + head, n)


def tile_apply(int op, cnp.ndarray out not None, cnp.ndarray first not None, cnp.ndarray second, int batch_rank,
               tuple pieces not None):
    """out = op(first, second) over `pieces`, for each index of the `batch_rank` leading axes that they share.

    A piece is (offsets, axes) and an axis is (length, *strides), with a figure in bytes for each array. The
    caller has proved that they stay inside the arrays, and has separated the arrays with apart_from.
    """
    cdef Walk walk
    cdef TileJob job = TileJob(<TileOperation>op, kind_of(out.descr))
    cdef tuple offsets, axes, axis, arrays = (out, first, second) if op != COPY else (out, first)
    cdef bint binary = op != COPY
    cdef int64_t size
    cdef int k
    for offsets, axes in pieces:
        start_walk(&walk, tile_leaf if binary else <Leaf>NULL, &job, arrays, True)
        for k in range(walk.operand_count):
            walk.operands[k].data += <int64_t>offsets[k]
        for k in range(batch_rank):
            add_axis(&walk, out.shape[k], out.strides[k], first.strides[k], second.strides[k] if binary else 0)
        for axis in axes:
            add_axis(&walk, axis[0], axis[1], axis[2], axis[3] if binary else 0)
        size = walk_length(&walk) * walk.operands[0].item
        if CANNOPS_CAN_STREAM and binary and size >= UNCACHED_BYTES:
            walk.streams = out.data != first.data and out.data != second.data
        with nogil:
            run_walk(&walk, team_size(size, TILE_GRAIN_BYTES))
