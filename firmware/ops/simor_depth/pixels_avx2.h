/* The loads and stores of row_vector.h, for AVX2. */
#pragma once

#include <immintrin.h>

static inline i16v load_luma(const uint8_t *source) {
    return (i16v)_mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)source));
}

static inline i16v load_chroma(const uint8_t *source) {
    u32v samples = (u32v)load_u8(source);
    return (i16v)(samples | samples << 16);
}

static inline __m256i pick_bytes(__m256i bytes, __m128i indices) {
    return _mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(indices));
}

/* Each half of a vector has eight pixels, which become a head of 16 bytes and a tail of 8. */
static inline void store_rgb(uint8_t *destination, i16v r, i16v g, i16v b) {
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

static inline i32v load_u16(const uint16_t *source) {
    return (i32v)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)source));
}

static inline void store_u16(uint16_t *destination, i32v vector) {
    __m128i high = _mm256_extracti128_si256((__m256i)vector, 1);
    _mm_storeu_si128((void *)destination,
                     _mm_packus_epi32(_mm256_castsi256_si128((__m256i)vector), high));
}

/* A NaN that x86 has made differs from SIMOR_NAN only in its sign. */
static inline f32v with_positive_nans(f32v vector) {
    return (f32v)((u32v)vector & ~((u32v)(vector != vector) << 31));
}

/* Lanes 0, 3 and 6 of `a`, 1, 4 and 7 of `b`, and 2 and 5 of `c`. */
static inline f32v in_turn(f32v a, f32v b, f32v c) {
    return _mm256_blend_ps(_mm256_blend_ps(a, b, 0x92), c, 0x24);
}

/* Each coordinate first moves to the lane that it has in whichever store takes it. */
static inline void store_points(float *destination, f32v x, f32v y, f32v z) {
    x = _mm256_permutevar8x32_ps(with_positive_nans(x), _mm256_setr_epi32(0, 3, 6, 1, 4, 7, 2, 5));
    y = _mm256_permutevar8x32_ps(with_positive_nans(y), _mm256_setr_epi32(5, 0, 3, 6, 1, 4, 7, 2));
    z = _mm256_permutevar8x32_ps(z, _mm256_setr_epi32(2, 5, 0, 3, 6, 1, 4, 7));
    store_f32(destination, in_turn(x, y, z));
    store_f32(destination + LANES, in_turn(z, x, y));
    store_f32(destination + 2 * LANES, in_turn(y, z, x));
}
