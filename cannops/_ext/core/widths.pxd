# Declarations for widths.h.

from libc.stdint cimport int64_t, uint16_t, uint32_t

from cannops._ext.core.vectors cimport vfloat, vuint32

cdef extern from "widths.h" nogil:
    const bint CANNOPS_DIRECTS_HALVES

    void join_rows(void* to, const char* first, const char* second)
    void split_rows(const void* joined, char* first, char* second, int piece)
    void widen_bfloats(const uint16_t* bfloats, int64_t count, float* floats)
    void split_words(const uint32_t* words, int count, uint16_t* lower, uint16_t* upper)
    void store_in_order(const uint16_t* halves, int count, uint16_t* to)
    void narrow_words(const uint32_t* words, int count, int item, void* to)
    void pair_words(vuint32 lower, vuint32 upper, void* to)
    vuint32 saturated_integers(vuint32 integers, vfloat a)
    void direct_half_lanes(const float* floats, uint16_t* halves, int towards)
