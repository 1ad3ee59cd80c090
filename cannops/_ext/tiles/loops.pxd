# What the template's modules hand to the driver for each loop, in a capsule.

from libc.stdint cimport int64_t, uint16_t
from libc.string cimport memcpy

from cannops._ext.core.machine cimport HALF_LANES, always_inlined, widen_half_lanes
from cannops._ext.core.vectors cimport VECTOR_BYTES, vuint8
from cannops._ext.core.walk cimport StripLeaf

cdef extern from *:
    """
    #define flattened __attribute__((flatten)) void
    """
    # As a return type, it inlines all that the function calls, which lets loops vectorise. GCC does not look into a
    # callee that is always_inlined, so one that calls a large formula must be flattened too.
    ctypedef void flattened

# Computes n elements. `runs` has a packed, native run of each operand, dst first.
ctypedef void (*RunLoop)(char** runs, int64_t n) noexcept nogil

cdef struct Loops:
    RunLoop run
    StripLeaf strip  # It may be NULL.


cdef inline always_inlined copy_vectors(void* to, const void* source, size_t size) noexcept nogil:
    """Copies a few vectors, or less than one. GCC's memcpy would halve them, and so keep them out of registers."""
    cdef vuint8 vector
    cdef size_t k
    if size < VECTOR_BYTES:
        memcpy(to, source, size)
    for k in range(size // VECTOR_BYTES):
        memcpy(&vector, <const char*>source + k * VECTOR_BYTES, VECTOR_BYTES)
        memcpy(<char*>to + k * VECTOR_BYTES, &vector, VECTOR_BYTES)


cdef inline float widen_half(uint16_t half) noexcept nogil:
    cdef uint16_t halves[HALF_LANES]
    cdef float floats[HALF_LANES]
    cdef int lane
    for lane in range(HALF_LANES):
        halves[lane] = half
    widen_half_lanes(halves, floats)
    return floats[0]
