#pragma once

static inline halves16 load_halves16(const uint8_t *source) {
    return _mm256_loadu_si256((const void *)source);
}

static inline void store_halves16(uint8_t *destination, halves16 halves) {
    _mm256_storeu_si256((void *)destination, halves);
}

static inline bytes16 shuffle_bytes16(bytes16 bytes, bytes16 indices) {
    return (bytes16)_mm_shuffle_epi8((__m128i)bytes, (__m128i)indices);
}

static inline halves16 join_planes(bytes16 low, bytes16 high) {
    return _mm256_cvtepu8_epi16((__m128i)low) |
           _mm256_slli_epi16(_mm256_cvtepu8_epi16((__m128i)high), 8);
}

static inline void split_planes(halves16 halves, bytes16 *low, bytes16 *high) {
    __m128i even_first = _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
    __m256i sorted = _mm256_shuffle_epi8(halves, _mm256_broadcastsi128_si256(even_first));
    __m128i first = _mm256_castsi256_si128(sorted), second = _mm256_extracti128_si256(sorted, 1);
    *low = (bytes16)_mm_unpacklo_epi64(first, second);
    *high = (bytes16)_mm_unpackhi_epi64(first, second);
}

#if defined(__AVX512F__)

static inline void widen_bfloat16(halves16 halves, f32v parts[PARTS]) {
    parts[0] = (f32v)_mm512_slli_epi32(_mm512_cvtepu16_epi32(halves), 16);
}

static inline void widen_float16(halves16 halves, f32v parts[PARTS]) {
    parts[0] = _mm512_cvtph_ps(halves);
}

static inline void widen_int8(const uint8_t *source, i32v parts[PARTS]) {
    parts[0] = (i32v)_mm512_cvtepi8_epi32((__m128i)load_bytes16(source));
}

static inline halves16 keep_upper_halves(const i32v parts[PARTS]) {
    return _mm512_cvtepi32_epi16((__m512i)(parts[0] >> 16));
}

static inline bytes16 saturate_to_int8(const i32v parts[PARTS]) {
    return (bytes16)_mm512_cvtsepi32_epi8((__m512i)parts[0]);
}

#else

static inline void widen_bfloat16(halves16 halves, f32v parts[PARTS]) {
    __m256i spread = _mm256_permute4x64_epi64(halves, 0xD8);
    parts[0] = (f32v)_mm256_unpacklo_epi16(_mm256_setzero_si256(), spread);
    parts[1] = (f32v)_mm256_unpackhi_epi16(_mm256_setzero_si256(), spread);
}

static inline void widen_float16(halves16 halves, f32v parts[PARTS]) {
    parts[0] = _mm256_cvtph_ps(_mm256_castsi256_si128(halves));
    parts[1] = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1));
}

static inline void widen_int8(const uint8_t *source, i32v parts[PARTS]) {
    parts[0] = (i32v)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)source));
    parts[1] = (i32v)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)(source + LANES)));
}

static inline halves16 keep_upper_halves(const i32v parts[PARTS]) {
    const i32v upper[2] = {parts[0] >> 16, parts[1] >> 16};
    return _mm256_permute4x64_epi64(pack_i16(upper), 0xD8);
}

static inline bytes16 saturate_to_int8(const i32v parts[PARTS]) {
    __m256i halves = pack_i16(parts);
    __m128i bytes =
        _mm_packs_epi16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
    return (bytes16)_mm_shuffle_epi32(bytes, 0xD8);
}

#endif
