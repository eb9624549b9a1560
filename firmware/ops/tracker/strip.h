/* A strip is as many adjacent 16-bit columns as a vector holds. */
#pragma once

#include <string.h>

#include "kernels.h"

#if defined(EVFW_NEON)
#include <arm_neon.h>
enum { STRIP_COLUMNS = 8 };
typedef int16x8_t strip;
typedef int32x4_t strip_sums;
#else
#include <immintrin.h>
enum { STRIP_COLUMNS = 16 };
typedef __m256i strip;
typedef __m256i strip_sums;
#endif

static inline strip strip_load(const int16_t *source) {
    strip columns;
    memcpy(&columns, source, sizeof columns);
    return columns;
}

static inline void strip_store(void *destination, strip columns) {
    memcpy(destination, &columns, sizeof columns);
}

/* Reads pixels 0..2*STRIP_COLUMNS+2. */
static inline strip strip_binomial(const uint8_t *pixels);
/* Reads pixels 0..STRIP_COLUMNS. Only `strip_blend_down` knows the result's form. */
static inline strip strip_blend_across(const uint8_t *pixels, int32_t right);
static inline strip strip_blend_down(strip upper, strip lower, int32_t down);
static inline strip strip_gradient(strip before, strip after);
/* A lane gains two products, each below 2^24, so it can take 64 rows. */
static inline strip_sums strip_add_products(strip_sums sums, strip a, strip b);
static inline int64_t strip_total(strip_sums sums);

#if defined(EVFW_NEON)

static inline strip strip_binomial(const uint8_t *pixels) {
    const uint8x8x2_t left = vld2_u8(pixels), middle = vld2_u8(pixels + 2);
    const uint16x8_t outer = vaddl_u8(left.val[0], vld2_u8(pixels + 3).val[1]);
    const uint16x8_t inner = vaddl_u8(left.val[1], middle.val[1]);
    return vreinterpretq_s16_u16(
        vmlaq_n_u16(vmlal_u8(outer, middle.val[0], vdup_n_u8(6)), inner, 4));
}

static inline strip strip_blend_across(const uint8_t *pixels, int32_t right) {
    const uint16x8_t left = vmull_u8(vld1_u8(pixels), vdup_n_u8(SUBPIXELS - right));
    return vreinterpretq_s16_u16(vmlal_u8(left, vld1_u8(pixels + 1), vdup_n_u8(right)));
}

static inline strip strip_blend_down(strip upper, strip lower, int32_t down) {
    return vaddq_s16(upper, vqrdmulhq_n_s16(vsubq_s16(lower, upper), down << (15 - SUBPIXEL_BITS)));
}

static inline strip strip_gradient(strip before, strip after) {
    return vrshrq_n_s16(vqsubq_s16(after, before), GRADIENT_SHIFT);
}

static inline strip_sums strip_add_products(strip_sums sums, strip a, strip b) {
    return vmlal_high_s16(vmlal_s16(sums, vget_low_s16(a), vget_low_s16(b)), a, b);
}

static inline int64_t strip_total(strip_sums sums) {
    return vaddlvq_s32(sums);
}

#else

static inline __m256i weigh_pairs(__m256i pairs, int first, int second) {
    return _mm256_maddubs_epi16(pairs, _mm256_set1_epi16((int16_t)(second * 256 + (first & 255))));
}

static inline strip strip_binomial(const uint8_t *pixels) {
    const __m256i left = weigh_pairs(_mm256_loadu_si256((const void *)pixels), 1, 4);
    const __m256i middle = weigh_pairs(_mm256_loadu_si256((const void *)(pixels + 2)), 6, 4);
    const __m256i last = _mm256_srli_epi16(_mm256_loadu_si256((const void *)(pixels + 3)), 8);
    return _mm256_add_epi16(_mm256_add_epi16(left, middle), last);
}

/* Negated, because a signed byte can hold a weight of -128 but not of 128. */
static inline strip strip_blend_across(const uint8_t *pixels, int32_t right) {
    const __m256i halves = _mm256_setr_m128i(_mm_loadu_si128((const void *)pixels),
                                             _mm_loadu_si128((const void *)(pixels + 1)));
    const __m256i neighbours =
        _mm256_setr_epi8(0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7, 8, /* from pixel 1: */
                         7, 8, 8, 9, 9, 10, 10, 11, 11, 12, 12, 13, 13, 14, 14, 15);
    return weigh_pairs(_mm256_shuffle_epi8(halves, neighbours), right - SUBPIXELS, -right);
}

static inline strip strip_blend_down(strip upper, strip lower, int32_t down) {
    const __m256i weight = _mm256_set1_epi16((int16_t)(down << (15 - SUBPIXEL_BITS)));
    return _mm256_sub_epi16(_mm256_mulhrs_epi16(_mm256_sub_epi16(upper, lower), weight), upper);
}

static inline strip strip_gradient(strip before, strip after) {
    return _mm256_mulhrs_epi16(_mm256_sub_epi16(after, before),
                               _mm256_set1_epi16(1 << (15 - GRADIENT_SHIFT)));
}

static inline strip_sums strip_add_products(strip_sums sums, strip a, strip b) {
    return _mm256_add_epi32(sums, _mm256_madd_epi16(a, b));
}

static inline int64_t strip_total(strip_sums sums) {
    const __m256i four = _mm256_add_epi64(_mm256_cvtepi32_epi64(_mm256_castsi256_si128(sums)),
                                          _mm256_cvtepi32_epi64(_mm256_extracti128_si256(sums, 1)));
    const __m128i two =
        _mm_add_epi64(_mm256_castsi256_si128(four), _mm256_extracti128_si256(four, 1));
    return _mm_cvtsi128_si64(two) + _mm_extract_epi64(two, 1);
}

#endif
