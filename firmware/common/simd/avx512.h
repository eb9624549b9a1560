/* The primitives of simd.h for AVX-512. */
#pragma once

#include "x86.h"

static inline i32v load_u8_as_i32(const uint8_t *source) {
    return (i32v)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)source));
}

#if defined(__AVX512VBMI__)
/* A byte under the exponent of 2^23 is that float plus the byte, with no conversion. */
static inline void load_u8_pairs_as_f32(const uint8_t *source, f32v *firsts, f32v *steps) {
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
static inline void load_u8_pairs_as_f32(const uint8_t *source, f32v *firsts, f32v *steps) {
    i32v pairs = (i32v)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)source));
    *firsts = to_f32(pairs & 0xFF);
    *steps = to_f32(pairs >> 8) - *firsts;
}
#endif

static inline i32v pick_byte_i32(i32v vector, int byte) {
    __m512i select =
        _mm512_add_epi32(_mm512_set4_epi32(12, 8, 4, 0), _mm512_set1_epi32(byte - 256));
    return (i32v)_mm512_shuffle_epi8((__m512i)vector, select);
}

static inline void store_f32_as_f16(void *destination, f32v vector) {
    _mm256_storeu_si256(destination, _mm512_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT));
}

static inline void store_packed(void *destination, __m512i bytes) {
    __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    _mm512_storeu_si512(destination, _mm512_permutexvar_epi32(order, bytes));
}

static inline __m512i upper_halves(const i32v vectors[2]) {
    static const _Alignas(64)
        uint16_t odd[32] = {1,  3,  5,  7,  9,  11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31,
                            33, 35, 37, 39, 41, 43, 45, 47, 49, 51, 53, 55, 57, 59, 61, 63};
    return _mm512_permutex2var_epi16((__m512i)vectors[0], _mm512_load_si512(odd),
                                     (__m512i)vectors[1]);
}

static inline void store_upper_halves_i32(void *destination, const i32v vectors[2]) {
    _mm512_storeu_si512(destination, upper_halves(vectors));
}

static inline void store_upper_halves_as_u8(void *destination, const i32v vectors[4]) {
    __m512i bytes = _mm512_packus_epi16(upper_halves(vectors), upper_halves(vectors + 2));
    __m512i order = _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7);
    _mm512_storeu_si512(destination, _mm512_permutexvar_epi64(order, bytes));
}

static inline float greatest_f32(f32v vector) {
    return _mm512_reduce_max_ps(vector);
}

static inline uint32_t least_u32(u32v vector) {
    return _mm512_reduce_min_epu32((__m512i)vector);
}

static inline bool any_i32(i32v mask) {
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask);
}

static inline i32v either_nan_f32(f32v a, f32v b) {
    return (i32v)_mm512_movm_epi32(_mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q));
}

static inline struct f64_pair widen_f32(f32v vector) {
    return (struct f64_pair){_mm512_cvtps_pd(_mm512_castps512_ps256(vector)),
                             _mm512_cvtps_pd(_mm512_extractf32x8_ps(vector, 1))};
}

static inline struct f64_pair widen_i32(i32v vector) {
    return (struct f64_pair){_mm512_cvtepi32_pd(_mm512_castsi512_si256((__m512i)vector)),
                             _mm512_cvtepi32_pd(_mm512_extracti32x8_epi32((__m512i)vector, 1))};
}

static inline i32v truncate_f64(struct f64_pair pair) {
    __m512i first = _mm512_castsi256_si512(_mm512_cvttpd_epi32(pair.first));
    return (i32v)_mm512_inserti32x8(first, _mm512_cvttpd_epi32(pair.second), 1);
}

static inline void widen_bf16x16(u16x16 halves, f32v parts[PARTS]) {
    parts[0] = (f32v)_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16);
}

static inline void widen_f16x16(u16x16 halves, f32v parts[PARTS]) {
    parts[0] = _mm512_cvtph_ps(halves);
}

static inline void widen_i8x16(const uint8_t *source, i32v parts[PARTS]) {
    parts[0] = (i32v)_mm512_cvtepi8_epi32((__m128i)load_u8x16(source));
}

static inline u16x16 upper_halves_u16x16(const i32v parts[PARTS]) {
    return _mm512_cvtepi32_epi16((__m512i)(parts[0] >> 16));
}

static inline u8x16 narrow_i8x16(const i32v parts[PARTS]) {
    return (u8x16)_mm512_cvtsepi32_epi8((__m512i)parts[0]);
}
