/* A vector's lanes in binary64. They take two registers: the compiler would keep one vector of
 * twice the size in memory. */
#pragma once

#include "simd.h"

typedef double half_of_f64s __attribute__((vector_size(4 * LANES)));

struct f64_pair {
    half_of_f64s first, second;
};

#if defined(__AVX512F__)

static inline struct f64_pair widen_floats(f32v vector) {
    return (struct f64_pair){_mm512_cvtps_pd(_mm512_castps512_ps256(vector)),
                             _mm512_cvtps_pd(_mm512_extractf32x8_ps(vector, 1))};
}

static inline struct f64_pair widen_integers(i32v vector) {
    return (struct f64_pair){_mm512_cvtepi32_pd(_mm512_castsi512_si256((__m512i)vector)),
                             _mm512_cvtepi32_pd(_mm512_extracti32x8_epi32((__m512i)vector, 1))};
}

static inline i32v truncate_pair(struct f64_pair pair) {
    __m512i first = _mm512_castsi256_si512(_mm512_cvttpd_epi32(pair.first));
    return (i32v)_mm512_inserti32x8(first, _mm512_cvttpd_epi32(pair.second), 1);
}

#elif defined(EVFW_NEON)

static inline struct f64_pair widen_floats(f32v vector) {
    return (struct f64_pair){vcvt_f64_f32(vget_low_f32(vector)), vcvt_high_f64_f32(vector)};
}

static inline struct f64_pair widen_integers(i32v vector) {
    return (struct f64_pair){vcvtq_f64_s64(vmovl_s32(vget_low_s32(vector))),
                             vcvtq_f64_s64(vmovl_high_s32(vector))};
}

static inline i32v truncate_pair(struct f64_pair pair) {
    return vmovn_high_s64(vmovn_s64(vcvtq_s64_f64(pair.first)), vcvtq_s64_f64(pair.second));
}

#else

static inline struct f64_pair widen_floats(f32v vector) {
    return (struct f64_pair){_mm256_cvtps_pd(_mm256_castps256_ps128(vector)),
                             _mm256_cvtps_pd(_mm256_extractf128_ps(vector, 1))};
}

static inline struct f64_pair widen_integers(i32v vector) {
    return (struct f64_pair){_mm256_cvtepi32_pd(_mm256_castsi256_si128((__m256i)vector)),
                             _mm256_cvtepi32_pd(_mm256_extracti128_si256((__m256i)vector, 1))};
}

static inline i32v truncate_pair(struct f64_pair pair) {
    return (i32v)_mm256_set_m128i(_mm256_cvttpd_epi32(pair.second),
                                  _mm256_cvttpd_epi32(pair.first));
}

#endif
