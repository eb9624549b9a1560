#pragma once

#include <immintrin.h>

typedef __m256 octet;

static inline octet octet_load(const float *source) {
    return _mm256_loadu_ps(source);
}

static inline octet octet_load_codes(const int8_t *source) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)source)));
}

static inline void octet_store(float *destination, octet x) {
    _mm256_storeu_ps(destination, x);
}

static inline octet octet_of(float x) {
    return _mm256_set1_ps(x);
}

static inline octet octet_add(octet a, octet b) {
    return a + b;
}

static inline octet octet_scale(octet a, float factor) {
    return a * factor;
}

static inline octet octet_square(octet a) {
    return a * a;
}

static inline octet octet_max(octet a, octet b) {
    return _mm256_max_ps(a, b);
}

static inline float octet_greatest(octet x) {
    const __m128 four = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    const __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_max_ss(two, _mm_movehdup_ps(two))[0];
}

static inline float octet_sum(octet x) {
    const __m128 four = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    const __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

static inline octet octet_keep(octet x, uint8_t bits) {
    const __m256i lanes = _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128);
    return (octet)((__m256i)x & _mm256_cmpeq_epi32(_mm256_set1_epi32(bits) & lanes, lanes));
}

static inline uint8_t octet_above(octet a, octet b) {
    return (uint8_t)_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GT_OQ));
}

static inline float square_root(float x) {
    return _mm_sqrt_ss(_mm_set_ss(x))[0];
}
