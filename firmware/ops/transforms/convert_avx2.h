/* Two steps of convert_vector.h, which are shorter on AVX2 if they end in 16-bit lanes. */
#pragma once

#include "common/simd/simd.h"
#include "transforms.h"

/* There is no lower clamp: a value too negative to convert becomes INT32_MIN, which saturates. */
static inline u8x16 quantize_to_nearest(const f32v x[PARTS], struct coefficients k) {
    i32v whole[PARTS];
    for (int i = 0; i < PARTS; i++) {
        const f32v y = x[i] * k.factor;
        whole[i] = round_to_i32(_mm256_min_ps(y, splat_f32(SATURATED))) & (y == y);
    }
    const __m256i codes =
        _mm256_adds_epi16(pack_i16(whole), _mm256_set1_epi16((int16_t)k.zero_point));
    const __m128i bytes =
        _mm_packs_epi16(_mm256_castsi256_si128(codes), _mm256_extracti128_si256(codes, 1));
    return (u8x16)_mm_shuffle_epi32(bytes, 0xD8);
}

/* Taking 1 from the dropped half of an even value leaves its top bit set only if that rounds up. */
static inline u16x16 round_numbers_to_bfloat16(const f32v x[PARTS]) {
    const __m256i low_first = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    const __m256i a = _mm256_shuffle_epi8((__m256i)x[0], low_first);
    const __m256i b = _mm256_shuffle_epi8((__m256i)x[1], low_first);
    const i16v kept = (i16v)_mm256_unpackhi_epi64(a, b);
    const __m256i dropped = _mm256_subs_epu16(_mm256_unpacklo_epi64(a, b), (__m256i)(~kept & 1));
    const __m256i rounds_up = _mm256_cmpgt_epi16(_mm256_setzero_si256(), dropped);
    return _mm256_permute4x64_epi64(_mm256_sub_epi16((__m256i)kept, rounds_up), 0xD8);
}
