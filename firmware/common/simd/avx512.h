#pragma once

#include <immintrin.h>

static inline i32v load_u8(const uint8_t *source) {
    return (i32v)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)source));
}

#if defined(__AVX512VBMI__)
/* A byte under the exponent of 2^23 is that float plus the byte, with no conversion. */
static inline void load_pairs(const uint8_t *source, f32v *firsts, f32v *steps) {
    const __m512i even =
        _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    const __m512i base = (__m512i)_mm512_set1_ps(0x1p23f), one = _mm512_set1_epi32(1);
    const __mmask64 low_bytes = 0x1111111111111111;
    __m512i pairs = _mm512_castsi256_si512(_mm256_loadu_si256((const void *)source));
    f32v a = (f32v)_mm512_mask_permutexvar_epi8(base, low_bytes, even, pairs);
    f32v b =
        (f32v)_mm512_mask_permutexvar_epi8(base, low_bytes, _mm512_add_epi32(even, one), pairs);
    *firsts = a - 0x1p23f;
    *steps = b - a;
}
#else
static inline void load_pairs(const uint8_t *source, f32v *firsts, f32v *steps) {
    i32v pairs = (i32v)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)source));
    *firsts = to_f32(pairs & 0xFF);
    *steps = to_f32(pairs >> 8) - *firsts;
}
#endif

static inline f32v multiply_subtract(f32v a, f32v b, f32v c) {
    return _mm512_fmsub_ps(a, b, c);
}

static inline i32v byte_of_lanes(i32v vector, int byte) {
    __m512i select =
        _mm512_add_epi32(_mm512_set4_epi32(12, 8, 4, 0), _mm512_set1_epi32(byte - 256));
    return (i32v)_mm512_shuffle_epi8((__m512i)vector, select);
}

static inline i32v dot_bytes(i32v bytes, i32v small_weights) {
    __m512i pairs = _mm512_maddubs_epi16((__m512i)bytes, (__m512i)small_weights);
    return (i32v)_mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
}

static inline i32v round_to_i32(f32v vector) {
    return (i32v)_mm512_cvtps_epi32(vector);
}

static inline f32v round_halves(f32v vector) {
    return _mm512_cvtph_ps(_mm512_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT));
}

static inline f32v clamp_f32(f32v vector, float low, float high) {
    return _mm512_min_ps(_mm512_max_ps(vector, _mm512_set1_ps(low)), _mm512_set1_ps(high));
}

static inline void store_halves(void *destination, f32v vector) {
    _mm256_storeu_si256(destination, _mm512_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT));
}

/* Packing works within 128-bit lanes, and leaves the four vectors interleaved. */
static inline void store_packed(void *destination, __m512i bytes) {
    __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    _mm512_storeu_si512(destination, _mm512_permutexvar_epi32(order, bytes));
}

static inline __m512i pack_i16(const i32v vectors[2]) {
    return _mm512_packs_epi32((__m512i)vectors[0], (__m512i)vectors[1]);
}

static inline void store_saturated_u8(void *destination, const i32v vectors[4]) {
    store_packed(destination, _mm512_packus_epi16(pack_i16(vectors), pack_i16(vectors + 2)));
}

static inline void store_saturated_i8(void *destination, const i32v vectors[4]) {
    store_packed(destination, _mm512_packs_epi16(pack_i16(vectors), pack_i16(vectors + 2)));
}

static inline __m512i upper_halves(const i32v vectors[2]) {
    static const _Alignas(64)
        uint16_t odd[32] = {1,  3,  5,  7,  9,  11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31,
                            33, 35, 37, 39, 41, 43, 45, 47, 49, 51, 53, 55, 57, 59, 61, 63};
    return _mm512_permutex2var_epi16((__m512i)vectors[0], _mm512_load_si512(odd),
                                     (__m512i)vectors[1]);
}

static inline void store_upper_halves(void *destination, const i32v vectors[2]) {
    _mm512_storeu_si512(destination, upper_halves(vectors));
}

static inline void store_whole_parts(void *destination, const i32v vectors[4]) {
    __m512i bytes = _mm512_packus_epi16(upper_halves(vectors), upper_halves(vectors + 2));
    __m512i order = _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7);
    _mm512_storeu_si512(destination, _mm512_permutexvar_epi64(order, bytes));
}
