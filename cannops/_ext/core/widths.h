/* The primitives with which a step of a conversion goes from one width to another. Each has a portable twin.
 * A step fills whole vectors of its narrowest type, and has at most 64 lanes. */
#ifndef CANNOPS_WIDTHS_H
#define CANNOPS_WIDTHS_H

#include "vectors.h"

/* AVX2 shuffles only within each half of a vector, and GCC puts the halves in order more often than it must. */
#if VECTOR_BYTES == 32
#define AVX2_ONLY
#define LOADED(address) _mm256_loadu_si256((const __m256i *)(address))
#endif

/* Puts two rows of 32 bytes side by side. A vector that was stored in halves would be slow to load. */
static inline void join_rows(void *to, const char *first, const char *second) {
#if defined(__AVX512BW__)
    __m512i lower = _mm512_castsi256_si512(_mm256_loadu_si256((const __m256i *)first));
    _mm512_storeu_si512(to, _mm512_inserti64x4(lower, _mm256_loadu_si256((const __m256i *)second), 1));
#else
    vuint8 vector;
    for (int at = 0; at < 64; at += VECTOR_BYTES) {
        memcpy(&vector, (at < 32 ? first : second) + at % 32, VECTOR_BYTES);
        memcpy((char *)to + at, &vector, VECTOR_BYTES);
    }
#endif
}

/* Undoes that, in pieces of the size in which the rows were stored. A load that spans two recent stores would stall. */
static inline void split_rows(const void *joined, char *first, char *second, int piece) {
#if defined(__AVX512BW__)
    if (piece == 64) {
        __m512i both = _mm512_loadu_si512(joined);
        _mm256_storeu_si256((__m256i *)first, _mm512_castsi512_si256(both));
        _mm256_storeu_si256((__m256i *)second, _mm512_extracti64x4_epi64(both, 1));
        return;
    }
#endif
#if defined(__AVX2__)
    if (piece == 32) { /* GCC's memcpy would halve these. */
        _mm256_storeu_si256((__m256i *)first, _mm256_loadu_si256((const __m256i *)joined));
        _mm256_storeu_si256((__m256i *)second, _mm256_loadu_si256((const __m256i *)joined + 1));
        return;
    }
#endif
    for (int at = 0; at < 32; at += piece) {
        memcpy(first + at, (const char *)joined + at, piece);
        memcpy(second + at, (const char *)joined + 32 + at, piece);
    }
}

static inline void widen_bfloats(const uint16_t *bfloats, int64_t count, float *floats) {
    int64_t i = 0;
#if defined(__AVX512BW__)
    const vuint32 places = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const __mmask32 upper_halves = 0xaaaaaaaa;
    for (; i < (count & -16); i += 16) {
        __m512i loaded = _mm512_castsi256_si512(_mm256_loadu_si256((const __m256i *)(bfloats + i)));
        _mm512_storeu_si512(floats + i, _mm512_maskz_permutexvar_epi16(upper_halves, (__m512i)(places << 16), loaded));
    }
#elif defined(AVX2_ONLY)
    const vuint32 bytes = {0x0100, 0x0302, 0x0504, 0x0706, 0x0908, 0x0b0a, 0x0d0c, 0x0f0e};
    const __m256i places = (__m256i)(bytes << 16 | 0xffff); /* The place 0xff gives a zero. */
    for (; i < (count & -8); i += 8) {
        __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(bfloats + i)));
        _mm256_storeu_ps(floats + i, (__m256)_mm256_shuffle_epi8(twice, places));
    }
#endif
    for (; i < count; i++) floats[i] = bits_float((uint32_t)bfloats[i] << 16);
}

/* Cuts words into their lower and upper halves, in an order that `store_in_order` undoes. */
static inline void split_words(const uint32_t *words, int count, uint16_t *lower, uint16_t *upper) {
#if defined(__AVX512BW__)
    typedef uint16_t vuint16 __attribute__((vector_size(VECTOR_BYTES)));
    const vuint16 even = {0,  2,  4,  6,  8,  10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30,
                          32, 34, 36, 38, 40, 42, 44, 46, 48, 50, 52, 54, 56, 58, 60, 62};
    for (int i = 0; i < count; i += 32) {
        __m512i first = _mm512_loadu_si512(words + i), second = _mm512_loadu_si512(words + i + 16);
        _mm512_storeu_si512(lower + i, _mm512_permutex2var_epi16(first, (__m512i)even, second));
        _mm512_storeu_si512(upper + i, _mm512_permutex2var_epi16(first, (__m512i)(even + 1), second));
    }
#elif defined(AVX2_ONLY)
    const int64_t even = 0x0d0c090805040100, odd = 0x0f0e0b0a07060302; /* These are the places of the halves' bytes. */
    __m256i places = _mm256_setr_epi64x(even, odd, even, odd);
    for (int i = 0; i < count; i += 16) {
        __m256i first = _mm256_shuffle_epi8(LOADED(words + i), places);
        __m256i second = _mm256_shuffle_epi8(LOADED(words + i + 8), places);
        _mm256_storeu_si256((__m256i *)(lower + i), _mm256_unpacklo_epi64(first, second));
        _mm256_storeu_si256((__m256i *)(upper + i), _mm256_unpackhi_epi64(first, second));
    }
#elif defined(X86)
#define PACKED(a, b) _mm_packs_epi32(_mm_srai_epi32(a, 16), _mm_srai_epi32(b, 16))
    for (int i = 0; i < count; i += 8) {
        __m128i first = _mm_loadu_si128((const __m128i *)(words + i));
        __m128i second = _mm_loadu_si128((const __m128i *)(words + i + 4));
        _mm_storeu_si128((__m128i *)(lower + i), PACKED(_mm_slli_epi32(first, 16), _mm_slli_epi32(second, 16)));
        _mm_storeu_si128((__m128i *)(upper + i), PACKED(first, second));
    }
#else
    for (int i = 0; i < count; i++) lower[i] = (uint16_t)words[i], upper[i] = (uint16_t)(words[i] >> 16);
#endif
}
static inline void store_in_order(const uint16_t *halves, int count, uint16_t *to) {
#if defined(AVX2_ONLY)
    for (int i = 0; i < count; i += 16)
        _mm256_storeu_si256((__m256i *)(to + i), _mm256_permute4x64_epi64(LOADED(halves + i), 0xd8));
#else
    for (int i = 0; i < count; i++) to[i] = halves[i];
#endif
}

/* Cuts a step's words to their lowest one or two bytes. */
static inline void narrow_words(const uint32_t *words, int count, int item, void *to) {
    uint16_t lower[64], upper[64];
    if (item == 2) {
        split_words(words, count, lower, upper);
        store_in_order(lower, count, to);
        return;
    }
#if defined(AVX2_ONLY)
#define LOWEST(k) (LOADED(words + i + 8 * k) & _mm256_set1_epi32(0xff))
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    for (int i = 0; i < count; i += 32) {
        __m256i first = _mm256_packus_epi32(LOWEST(0), LOWEST(1)), second = _mm256_packus_epi32(LOWEST(2), LOWEST(3));
        __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(first, second), order);
        _mm256_storeu_si256((__m256i *)((uint8_t *)to + i), bytes);
    }
#else
    for (int i = 0; i < count; i++) ((uint8_t *)to)[i] = (uint8_t)words[i];
#endif
}

/* Makes a 64-bit integer of each lane of the two vectors. */
static inline void pair_words(vuint32 lower, vuint32 upper, void *to) {
    const int lower_place = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;
    uint32_t lowers[VECTOR_BYTES / 4], uppers[VECTOR_BYTES / 4], *words = to;
    memcpy(lowers, &lower, VECTOR_BYTES), memcpy(uppers, &upper, VECTOR_BYTES);
    for (int i = 0; i < VECTOR_BYTES / 4; i++) {
        words[2 * i + lower_place] = lowers[i];
        words[2 * i + !lower_place] = uppers[i];
    }
}

/* Mends what `floats_to_integers` or `truncated_to_integers` made of a: NaN gives 0, and the rest is clamped. */
static inline vuint32 saturated_integers(vuint32 integers, vfloat a) {
#if defined(__aarch64__)
    return integers;
#elif defined(__AVX512BW__)
    __m512i numbers = _mm512_maskz_mov_epi32(_mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), (__m512i)integers);
    __mmask16 is_beyond = _mm512_cmp_ps_mask(a, _mm512_set1_ps(0x1p31f), _CMP_GE_OQ);
    return (vuint32)_mm512_mask_mov_epi32(numbers, is_beyond, _mm512_set1_epi32(INT32_MAX));
#else
    return (integers ^ floats_reach(a, 0x1p31f)) & (vuint32)(a == a);
#endif
}

/* Rounds HALF_LANES floats to float16 in the direction of the sign of `towards`, and by truncation if that is 0.
 * Unless CANNOPS_DIRECTS_HALVES, the floats must have been rounded so already. */
#if defined(__F16C__) && HALF_LANES == VECTOR_BYTES / 4
#define CANNOPS_DIRECTS_HALVES 1
static inline void direct_half_lanes(const float *floats, uint16_t *halves, int towards) {
#define DIRECTED(mode) X86(cvtps_ph)(X86(loadu_ps)(floats), _MM_FROUND_TO_##mode)
    __auto_type rounded = towards < 0 ? DIRECTED(NEG_INF) : towards > 0 ? DIRECTED(POS_INF) : DIRECTED(ZERO);
    memcpy(halves, &rounded, sizeof(rounded));
}
#else
#define CANNOPS_DIRECTS_HALVES 0
#define direct_half_lanes(floats, halves, towards) narrow_half_lanes(floats, halves)
#endif

#endif
