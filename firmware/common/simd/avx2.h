#pragma once

#include <immintrin.h>

static inline i32v load_u8(const uint8_t *source) {
    return (i32v)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)source));
}

static inline void load_pairs(const uint8_t *source, f32v *firsts, f32v *steps) {
    const __m256i even = _mm256_setr_epi32(-256, -254, -252, -250, -248, -246, -244, -242);
    __m256i pairs = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)source));
    i32v a = (i32v)_mm256_shuffle_epi8(pairs, even);
    i32v b = (i32v)_mm256_shuffle_epi8(pairs, _mm256_add_epi32(even, _mm256_set1_epi32(1)));
    *firsts = to_f32(a);
    *steps = to_f32(b - a);
}

static inline f32v multiply_subtract(f32v a, f32v b, f32v c) {
    return _mm256_fmsub_ps(a, b, c);
}

static inline i32v byte_of_lanes(i32v vector, int byte) {
    __m256i first = _mm256_setr_epi32(0, 4, 8, 12, 0, 4, 8, 12);
    __m256i select = _mm256_add_epi32(first, _mm256_set1_epi32(byte - 256));
    return (i32v)_mm256_shuffle_epi8((__m256i)vector, select);
}

static inline i32v dot_bytes(i32v bytes, i32v small_weights) {
    __m256i pairs = _mm256_maddubs_epi16((__m256i)bytes, (__m256i)small_weights);
    return (i32v)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}

static inline i32v round_to_i32(f32v vector) {
    return (i32v)_mm256_cvtps_epi32(vector);
}

static inline f32v round_halves(f32v vector) {
    return _mm256_cvtph_ps(_mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT));
}

static inline f32v clamp_f32(f32v vector, float low, float high) {
    return _mm256_min_ps(_mm256_max_ps(vector, _mm256_set1_ps(low)), _mm256_set1_ps(high));
}

static inline void store_halves(void *destination, f32v vector) {
    _mm_storeu_si128(destination, _mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT));
}

/* Packing works within 128-bit lanes, and leaves the four vectors interleaved. */
static inline void store_packed(void *destination, __m256i bytes) {
    __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256(destination, _mm256_permutevar8x32_epi32(bytes, order));
}

static inline __m256i pack_i16(const i32v vectors[2]) {
    return _mm256_packs_epi32((__m256i)vectors[0], (__m256i)vectors[1]);
}

static inline void store_saturated_u8(void *destination, const i32v vectors[4]) {
    store_packed(destination, _mm256_packus_epi16(pack_i16(vectors), pack_i16(vectors + 2)));
}

static inline void store_saturated_i8(void *destination, const i32v vectors[4]) {
    store_packed(destination, _mm256_packs_epi16(pack_i16(vectors), pack_i16(vectors + 2)));
}

static inline void store_whole_parts(void *destination, const i32v vectors[4]) {
    const i32v whole[4] = {vectors[0] >> 16, vectors[1] >> 16, vectors[2] >> 16, vectors[3] >> 16};
    store_saturated_u8(destination, whole);
}

static inline void store_upper_halves(void *destination, const i32v vectors[2]) {
    const i32v upper[2] = {vectors[0] >> 16, vectors[1] >> 16};
    _mm256_storeu_si256(destination, _mm256_permute4x64_epi64(pack_i16(upper), 0xD8));
}
