/* The primitives of simd.h for AVX2. */
#pragma once

#include "x86.h"

static inline i32v load_u8_as_i32(const uint8_t *source) {
    return (i32v)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)source));
}

static inline void load_u8_pairs_as_f32(const uint8_t *source, f32v *firsts, f32v *steps) {
    const __m256i even = _mm256_setr_epi32(-256, -254, -252, -250, -248, -246, -244, -242);
    __m256i pairs = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)source));
    i32v a = (i32v)_mm256_shuffle_epi8(pairs, even);
    i32v b = (i32v)_mm256_shuffle_epi8(pairs, _mm256_add_epi32(even, _mm256_set1_epi32(1)));
    *firsts = to_f32(a);
    *steps = to_f32(b - a);
}

static inline i32v pick_byte_i32(i32v vector, int byte) {
    __m256i first = _mm256_setr_epi32(0, 4, 8, 12, 0, 4, 8, 12);
    __m256i select = _mm256_add_epi32(first, _mm256_set1_epi32(byte - 256));
    return (i32v)_mm256_shuffle_epi8((__m256i)vector, select);
}

static inline void store_f32_as_f16(void *destination, f32v vector) {
    _mm_storeu_si128(destination, _mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT));
}

static inline void store_packed(void *destination, __m256i bytes) {
    __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256(destination, _mm256_permutevar8x32_epi32(bytes, order));
}

static inline void store_upper_halves_as_u8(void *destination, const i32v vectors[4]) {
    const i32v whole[4] = {vectors[0] >> 16, vectors[1] >> 16, vectors[2] >> 16, vectors[3] >> 16};
    store_i32_as_u8(destination, whole);
}

static inline void store_upper_halves_i32(void *destination, const i32v vectors[2]) {
    store_u16x16(destination, upper_halves_u16x16(vectors));
}

static inline float greatest_f32(f32v vector) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(vector), _mm256_extractf128_ps(vector, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_max_ps(two, _mm_movehdup_ps(two)));
}

static inline uint32_t least_u32(u32v vector) {
    __m128i four = _mm_min_epu32(_mm256_castsi256_si128((__m256i)vector),
                                 _mm256_extracti128_si256((__m256i)vector, 1));
    __m128i two = _mm_min_epu32(four, _mm_unpackhi_epi64(four, four));
    return (uint32_t)_mm_cvtsi128_si32(_mm_min_epu32(two, _mm_srli_epi64(two, 32)));
}

static inline bool any_i32(i32v mask) {
    return _mm256_movemask_ps((__m256)mask);
}

static inline i32v either_nan_f32(f32v a, f32v b) {
    return (i32v)_mm256_cmp_ps(a, b, _CMP_UNORD_Q);
}

static inline struct f64_pair widen_f32(f32v vector) {
    return (struct f64_pair){_mm256_cvtps_pd(_mm256_castps256_ps128(vector)),
                             _mm256_cvtps_pd(_mm256_extractf128_ps(vector, 1))};
}

static inline struct f64_pair widen_i32(i32v vector) {
    return (struct f64_pair){_mm256_cvtepi32_pd(_mm256_castsi256_si128((__m256i)vector)),
                             _mm256_cvtepi32_pd(_mm256_extracti128_si256((__m256i)vector, 1))};
}

static inline i32v truncate_f64(struct f64_pair pair) {
    return (i32v)_mm256_set_m128i(_mm256_cvttpd_epi32(pair.second),
                                  _mm256_cvttpd_epi32(pair.first));
}

static inline void widen_bf16x16(u16x16 halves, f32v parts[PARTS]) {
    __m256i spread = _mm256_permute4x64_epi64(halves, 0xD8);
    parts[0] = (f32v)_mm256_unpacklo_epi16(_mm256_setzero_si256(), spread);
    parts[1] = (f32v)_mm256_unpackhi_epi16(_mm256_setzero_si256(), spread);
}

static inline void widen_f16x16(u16x16 halves, f32v parts[PARTS]) {
    parts[0] = _mm256_cvtph_ps(_mm256_castsi256_si128(halves));
    parts[1] = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1));
}

static inline void widen_i8x16(const uint8_t *source, i32v parts[PARTS]) {
    parts[0] = (i32v)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)source));
    parts[1] = (i32v)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)(source + LANES)));
}

static inline u16x16 upper_halves_u16x16(const i32v parts[PARTS]) {
    const i32v upper[2] = {parts[0] >> 16, parts[1] >> 16};
    return _mm256_permute4x64_epi64(pack_i16(upper), 0xD8);
}

static inline u8x16 narrow_i8x16(const i32v parts[PARTS]) {
    __m256i halves = pack_i16(parts);
    __m128i bytes =
        _mm_packs_epi16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
    return (u8x16)_mm_shuffle_epi32(bytes, 0xD8);
}

static inline u8v load_u8(const uint8_t *source) {
    return (u8v)_mm256_loadu_si256((const void *)source);
}

static inline u8v min_u8(u8v a, u8v b) {
    return (u8v)_mm256_min_epu8((__m256i)a, (__m256i)b);
}

static inline u8v max_u8(u8v a, u8v b) {
    return (u8v)_mm256_max_epu8((__m256i)a, (__m256i)b);
}

static inline u8v subtract_saturating_u8(u8v a, u8v b) {
    return (u8v)_mm256_subs_epu8((__m256i)a, (__m256i)b);
}

static inline lane_set lanes_of_i8(i8v mask) {
    return (lane_set)_mm256_movemask_epi8((__m256i)mask);
}

static inline lane_set above_u8(u8v a, u8v b) {
    return ~lanes_of_i8((i8v)_mm256_cmpeq_epi8((__m256i)min_u8(a, b), (__m256i)a));
}

static inline uint32_t first_lane(lane_set lanes) {
    return (uint32_t)__builtin_ctz(lanes);
}

static inline f32x8 load_i8_as_f32x8(const int8_t *source) {
    return (f32x8){{to_f32((i32v)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)source)))}};
}

static inline float sum_f32x8(f32x8 x) {
    const __m128 four = _mm256_castps256_ps128(x.parts[0]) + _mm256_extractf128_ps(x.parts[0], 1);
    const __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

static inline f32x8 keep_f32x8(f32x8 x, uint8_t bits) {
    const i32v lanes = {1, 2, 4, 8, 16, 32, 64, 128};
    return (f32x8){{(f32v)((i32v)x.parts[0] & ((bits & lanes) == lanes))}};
}

static inline uint8_t above_f32x8(f32x8 a, f32x8 b) {
    return (uint8_t)_mm256_movemask_ps(_mm256_cmp_ps(a.parts[0], b.parts[0], _CMP_GT_OQ));
}

static inline float square_root(float x) {
    return _mm_sqrt_ss(_mm_set_ss(x))[0];
}

static inline i16v load_u8_as_i16(const uint8_t *source) {
    return (i16v)_mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)source));
}

static inline i16v load_u8_twice_as_i16(const uint8_t *source) {
    u32v samples = (u32v)load_u8_as_i32(source);
    return (i16v)(samples | samples << 16);
}

static inline __m256i pick_bytes(__m256i bytes, __m128i indices) {
    return _mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(indices));
}

/* Each half of a vector has eight pixels, which become a head of 16 bytes and a tail of 8. */
static inline void store_three_i16_as_u8(uint8_t *destination, i16v r, i16v g, i16v b) {
    __m256i rg = _mm256_packus_epi16((__m256i)r, (__m256i)g);
    __m256i bb = _mm256_packus_epi16((__m256i)b, (__m256i)b);
    __m256i heads =
        pick_bytes(rg, _mm_setr_epi8(0, 8, -1, 1, 9, -1, 2, 10, -1, 3, 11, -1, 4, 12, -1, 5)) |
        pick_bytes(bb, _mm_setr_epi8(-1, -1, 0, -1, -1, 1, -1, -1, 2, -1, -1, 3, -1, -1, 4, -1));
    __m256i tails =
        pick_bytes(rg, _mm_setr_epi8(13, -1, 6, 14, -1, 7, 15, -1, 0, 0, 0, 0, 0, 0, 0, 0)) |
        pick_bytes(bb, _mm_setr_epi8(-1, 5, -1, -1, 6, -1, -1, 7, 0, 0, 0, 0, 0, 0, 0, 0));
    _mm_storeu_si128((void *)destination, _mm256_castsi256_si128(heads));
    _mm_storeu_si64(destination + 16, _mm256_castsi256_si128(tails));
    _mm_storeu_si128((void *)(destination + 24), _mm256_extracti128_si256(heads, 1));
    _mm_storeu_si64(destination + 40, _mm256_extracti128_si256(tails, 1));
}

static inline i32v load_u16_as_i32(const uint16_t *source) {
    return (i32v)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)source));
}

static inline void store_i32_as_u16(uint16_t *destination, i32v vector) {
    __m128i high = _mm256_extracti128_si256((__m256i)vector, 1);
    _mm_storeu_si128((void *)destination,
                     _mm_packus_epi32(_mm256_castsi256_si128((__m256i)vector), high));
}

/* The NaN that x86 makes differs from Arm's only in its sign. */
static inline f32v positive_nans_f32(f32v vector) {
    return (f32v)((u32v)vector & ~((u32v)(vector != vector) << 31));
}

/* Lanes 0, 3 and 6 of `a`, 1, 4 and 7 of `b`, and 2 and 5 of `c`. */
static inline f32v in_turn(f32v a, f32v b, f32v c) {
    return _mm256_blend_ps(_mm256_blend_ps(a, b, 0x92), c, 0x24);
}

/* Each coordinate first moves to the lane that it has in whichever store takes it. */
static inline void store_three_f32(float *destination, f32v x, f32v y, f32v z) {
    x = _mm256_permutevar8x32_ps(x, _mm256_setr_epi32(0, 3, 6, 1, 4, 7, 2, 5));
    y = _mm256_permutevar8x32_ps(y, _mm256_setr_epi32(5, 0, 3, 6, 1, 4, 7, 2));
    z = _mm256_permutevar8x32_ps(z, _mm256_setr_epi32(2, 5, 0, 3, 6, 1, 4, 7));
    store_f32(destination, in_turn(x, y, z));
    store_f32(destination + LANES, in_turn(z, x, y));
    store_f32(destination + 2 * LANES, in_turn(y, z, x));
}

#define shift_rounding_i16(vector, bits) multiply_q15_i16(vector, 1 << (15 - (bits)))

static inline i16v multiply_q15_i16(i16v vector, int16_t factor) {
    return (i16v)_mm256_mulhrs_epi16((__m256i)vector, _mm256_set1_epi16(factor));
}

static inline i32v add_products_i16(i32v sums, i16v a, i16v b) {
    return (i32v)((u32v)sums + (u32v)_mm256_madd_epi16((__m256i)a, (__m256i)b));
}

static inline int64_t sum_i32(i32v vector) {
    const __m256i four = _mm256_cvtepi32_epi64(_mm256_castsi256_si128((__m256i)vector)) +
                         _mm256_cvtepi32_epi64(_mm256_extracti128_si256((__m256i)vector, 1));
    const __m128i two = _mm256_castsi256_si128(four) + _mm256_extracti128_si256(four, 1);
    return two[0] + two[1];
}

static inline i16v weigh_byte_pairs(u8v pairs, int first, int second) {
    const __m256i weights = _mm256_set1_epi16((int16_t)(second * 256 + (first & 255)));
    return (i16v)_mm256_maddubs_epi16((__m256i)pairs, weights);
}

static inline i16v load_binomials_i16(const uint8_t *source) {
    return weigh_byte_pairs(load_u8(source), 1, 2) + (i16v)((u16v)load_u8(source + 1) >> 8);
}

enum { BLEND_SIGN = -1 }; /* a signed byte can hold a weight of -128, but not of 128 */

static inline i16v load_blends_i16(const uint8_t *source, int32_t weight) {
    const __m256i halves = _mm256_setr_m128i(_mm_loadu_si128((const void *)source),
                                             _mm_loadu_si128((const void *)(source + 1)));
    const __m256i neighbours =
        _mm256_setr_epi8(0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7, 8, /* from byte 1: */
                         7, 8, 8, 9, 9, 10, 10, 11, 11, 12, 12, 13, 13, 14, 14, 15);
    return weigh_byte_pairs((u8v)_mm256_shuffle_epi8(halves, neighbours), weight - 128, -weight);
}
