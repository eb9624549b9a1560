/* The primitives that AVX2 and AVX-512 share. MM(name) is the intrinsic of this tier's width. */
#pragma once

#if defined(__AVX512F__)
#define MM(name) _mm512_##name
typedef __m512i mm_integers;
#else
#define MM(name) _mm256_##name
typedef __m256i mm_integers;
#endif

static inline f32v multiply_subtract_f32(f32v a, f32v b, f32v c) {
    return MM(fmsub_ps)(a, b, c);
}

static inline i32v round_to_i32(f32v vector) {
    return (i32v)MM(cvtps_epi32)(vector);
}

static inline f32v round_half_f32(f32v vector) {
    return MM(cvtph_ps)(MM(cvtps_ph)(vector, _MM_FROUND_TO_NEAREST_INT));
}

static inline f32v clamp_f32(f32v vector, float low, float high) {
    return MM(min_ps)(MM(max_ps)(vector, MM(set1_ps)(low)), MM(set1_ps)(high));
}

static inline mm_integers pack_i16(const i32v vectors[2]) {
    return MM(packs_epi32)((mm_integers)vectors[0], (mm_integers)vectors[1]);
}

/* Packing works within 128-bit lanes, and leaves four vectors interleaved. This puts them in order.
 */
static inline void store_packed(void *destination, mm_integers bytes);

static inline void store_i32_as_u8(void *destination, const i32v vectors[4]) {
    store_packed(destination, MM(packus_epi16)(pack_i16(vectors), pack_i16(vectors + 2)));
}

static inline void store_i32_as_i8(void *destination, const i32v vectors[4], int16_t term) {
    const mm_integers terms = MM(set1_epi16)(term);
    store_packed(destination, MM(packs_epi16)(MM(adds_epi16)(pack_i16(vectors), terms),
                                              MM(adds_epi16)(pack_i16(vectors + 2), terms)));
}

static inline f32v max_f32(f32v a, f32v b) {
    return MM(max_ps)(a, b);
}

static inline u32v min_u32(u32v a, u32v b) {
    return (u32v)MM(min_epu32)((mm_integers)a, (mm_integers)b);
}

static inline u32v max_u32(u32v a, u32v b) {
    return (u32v)MM(max_epu32)((mm_integers)a, (mm_integers)b);
}

static inline u16x16 load_u16x16(const uint8_t *source) {
    return _mm256_loadu_si256((const void *)source);
}

static inline void store_u16x16(uint8_t *destination, u16x16 halves) {
    _mm256_storeu_si256((void *)destination, halves);
}

static inline u8x16 shuffle_u8x16(u8x16 bytes, u8x16 indices) {
    return (u8x16)_mm_shuffle_epi8((__m128i)bytes, (__m128i)indices);
}

static inline u16x16 join_u16x16(u8x16 low, u8x16 high) {
    return _mm256_cvtepu8_epi16((__m128i)low) |
           _mm256_slli_epi16(_mm256_cvtepu8_epi16((__m128i)high), 8);
}

static inline void split_u16x16(u16x16 halves, u8x16 *low, u8x16 *high) {
    __m128i even_first = _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15);
    __m256i sorted = _mm256_shuffle_epi8(halves, _mm256_broadcastsi128_si256(even_first));
    __m128i first = _mm256_castsi256_si128(sorted), second = _mm256_extracti128_si256(sorted, 1);
    *low = (u8x16)_mm_unpacklo_epi64(first, second);
    *high = (u8x16)_mm_unpackhi_epi64(first, second);
}

static inline u16x16 min_u16x16(u16x16 a, u16x16 b) {
    return _mm256_min_epu16(a, b);
}

static inline uint16_t least_u16x16(u16x16 halves) {
    __m128i eight =
        _mm_min_epu16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
    return (uint16_t)_mm_cvtsi128_si32(_mm_minpos_epu16(eight));
}

static inline u16x16 high_bytes_u16x16(u8x16 bytes) {
    const __m256i spread =
        _mm256_setr_epi16(0x080, 0x180, 0x280, 0x380, 0x480, 0x580, 0x680, 0x780, 0x880, 0x980,
                          0xA80, 0xB80, 0xC80, 0xD80, 0xE80, 0xF80);
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)bytes), spread);
}

static inline u16x16 xor_u16x16(u16x16 a, u16x16 b) {
    return a ^ b;
}

static inline u16x16 add_u16x16(u16x16 halves, uint16_t term) {
    return _mm256_add_epi16(halves, _mm256_set1_epi16((short)term));
}
