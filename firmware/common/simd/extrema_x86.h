#pragma once

#if defined(__AVX512F__)

static inline f32v max_f32(f32v a, f32v b) {
    return _mm512_max_ps(a, b);
}

static inline u32v min_u32(u32v a, u32v b) {
    return (u32v)_mm512_min_epu32((__m512i)a, (__m512i)b);
}

static inline u32v max_u32(u32v a, u32v b) {
    return (u32v)_mm512_max_epu32((__m512i)a, (__m512i)b);
}

static inline float greatest_f32(f32v vector) {
    return _mm512_reduce_max_ps(vector);
}

static inline uint32_t least_u32(u32v vector) {
    return _mm512_reduce_min_epu32((__m512i)vector);
}

static inline bool any_lane(i32v mask) {
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask);
}

static inline i32v either_is_nan(f32v a, f32v b) {
    return (i32v)_mm512_movm_epi32(_mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q));
}

#else

static inline f32v max_f32(f32v a, f32v b) {
    return _mm256_max_ps(a, b);
}

static inline u32v min_u32(u32v a, u32v b) {
    return (u32v)_mm256_min_epu32((__m256i)a, (__m256i)b);
}

static inline u32v max_u32(u32v a, u32v b) {
    return (u32v)_mm256_max_epu32((__m256i)a, (__m256i)b);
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

static inline bool any_lane(i32v mask) {
    return _mm256_movemask_ps((__m256)mask);
}

static inline i32v either_is_nan(f32v a, f32v b) {
    return (i32v)_mm256_cmp_ps(a, b, _CMP_UNORD_Q);
}

#endif

static inline halves16 min_halves(halves16 a, halves16 b) {
    return _mm256_min_epu16(a, b);
}

static inline uint16_t least_half(halves16 halves) {
    __m128i eight =
        _mm_min_epu16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
    return (uint16_t)_mm_cvtsi128_si32(_mm_minpos_epu16(eight));
}

static inline halves16 to_high_bytes(bytes16 bytes) {
    const __m256i spread =
        _mm256_setr_epi16(0x080, 0x180, 0x280, 0x380, 0x480, 0x580, 0x680, 0x780, 0x880, 0x980,
                          0xA80, 0xB80, 0xC80, 0xD80, 0xE80, 0xF80);
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)bytes), spread);
}

static inline halves16 xor_halves(halves16 a, halves16 b) {
    return a ^ b;
}

static inline halves16 add_to_halves(halves16 halves, uint16_t term) {
    return _mm256_add_epi16(halves, _mm256_set1_epi16((short)term));
}
