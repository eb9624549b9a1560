/* The grey levels of adjacent pixels: as many as this tier's vectors hold, or one. */
#pragma once

#include <stdint.h>

#if defined(__AVX2__)
#include <immintrin.h>

typedef __m256i levels;
typedef uint32_t lane_set; /* one bit of every BITS_PER_LANE, from the lowest lane */
enum { LEVEL_LANES = 32, BITS_PER_LANE = 1 };

static inline levels same_level(uint8_t level) {
    return _mm256_set1_epi8((char)level);
}

static inline levels load_levels(const uint8_t *pixels) {
    return _mm256_loadu_si256((const __m256i *)pixels);
}

static inline void store_levels(uint8_t *to, levels a) {
    _mm256_storeu_si256((__m256i *)to, a);
}

static inline levels darker(levels a, levels b) {
    return _mm256_min_epu8(a, b);
}

static inline levels brighter(levels a, levels b) {
    return _mm256_max_epu8(a, b);
}

/* a - b, or 0 if that is negative. */
static inline levels excess(levels a, levels b) {
    return _mm256_subs_epu8(a, b);
}

static inline lane_set lanes_above(levels a, levels b) {
    return ~(lane_set)_mm256_movemask_epi8(_mm256_cmpeq_epi8(darker(a, b), a));
}

static inline uint32_t first_lane(lane_set lanes) {
    return (uint32_t)__builtin_ctz(lanes);
}

#elif defined(EVFW_NEON)
#include <arm_neon.h>

typedef uint8x16_t levels;
typedef uint64_t lane_set;
enum { LEVEL_LANES = 16, BITS_PER_LANE = 4 };

static inline levels same_level(uint8_t level) {
    return vdupq_n_u8(level);
}

static inline levels load_levels(const uint8_t *pixels) {
    return vld1q_u8(pixels);
}

static inline void store_levels(uint8_t *to, levels a) {
    vst1q_u8(to, a);
}

static inline levels darker(levels a, levels b) {
    return vminq_u8(a, b);
}

static inline levels brighter(levels a, levels b) {
    return vmaxq_u8(a, b);
}

static inline levels excess(levels a, levels b) {
    return vqsubq_u8(a, b);
}

static inline lane_set lanes_above(levels a, levels b) {
    const uint8x8_t nibbles = vshrn_n_u16(vreinterpretq_u16_u8(vcgtq_u8(a, b)), 4);
    return vget_lane_u64(vreinterpret_u64_u8(nibbles), 0) & 0x1111111111111111u;
}

static inline uint32_t first_lane(lane_set lanes) {
    return (uint32_t)__builtin_ctzll(lanes) / BITS_PER_LANE;
}

#else

typedef uint8_t levels;
typedef uint32_t lane_set;
enum { LEVEL_LANES = 1, BITS_PER_LANE = 1 };

static inline levels same_level(uint8_t level) {
    return level;
}

static inline levels load_levels(const uint8_t *pixels) {
    return *pixels;
}

static inline void store_levels(uint8_t *to, levels a) {
    *to = a;
}

static inline levels darker(levels a, levels b) {
    return a < b ? a : b;
}

static inline levels brighter(levels a, levels b) {
    return a > b ? a : b;
}

static inline levels excess(levels a, levels b) {
    return brighter(a, b) - b;
}

static inline lane_set lanes_above(levels a, levels b) {
    return a > b;
}

static inline uint32_t first_lane(lane_set lanes) {
    (void)lanes;
    return 0;
}

#endif
