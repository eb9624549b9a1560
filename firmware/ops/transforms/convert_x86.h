/* Float32 to narrower types, a line at a time. Whole vectors are packed and stored, and one test
 * finds the rare values that need more care. Each function returns false if it has met one. */
#pragma once

#include "common/simd/simd.h"
#include "transforms.h"

enum { LINE_VECTORS = LINE_ELEMENTS / LANES };

/* GCC would load it again for each use, and so fewer cache misses would fit in the load queue. */
static inline f32v load_floats(const uint8_t *source, size_t vector) {
    f32v x = (f32v)load_i32(source + vector * sizeof x);
    __asm__("" : "+v"(x));
    return x;
}

/* NaN, and a value too large to convert, become INT32_MIN, which is packed as INT16_MIN. */
SPECIALISED bool quantize_line(const uint8_t *source, uint8_t *destination, struct coefficients k) {
    const mm_integers zero_point = MM(set1_epi16)((int16_t)k.zero_point);
    mm_integers least = {0};
    for (size_t i = 0; i < LINE_VECTORS; i += 4) {
        i32v whole[4];
        for (size_t j = 0; j < 4; j++)
            whole[j] = round_to_i32(load_floats(source, i + j) * k.factor);
        const mm_integers a = pack_i16(whole), b = pack_i16(whole + 2);
        least = i ? MM(min_epi16)(least, MM(min_epi16)(a, b)) : MM(min_epi16)(a, b);
        store_packed(destination + i * LANES,
                     MM(packs_epi16)(MM(adds_epi16)(a, zero_point), MM(adds_epi16)(b, zero_point)));
    }
    const mm_integers sizes = MM(abs_epi16)(least); /* only INT16_MIN keeps its sign */
#if defined(__AVX512F__)
    return !_mm512_movepi16_mask(sizes);
#else
    return !(_mm256_movemask_epi8(sizes) & 0xAAAAAAAA);
#endif
}

SPECIALISED bool round_line_to_bfloat16(const uint8_t *source, uint8_t *destination) {
    i32v nans = {0};
    for (size_t i = 0; i < LINE_VECTORS; i += 2) {
        const f32v x[2] = {load_floats(source, i), load_floats(source, i + 1)};
        nans |= either_nan_f32(x[0], x[1]);
#if defined(__AVX512F__) /* as in convert_avx2.h */
        const i16v kept = (i16v)upper_halves((i32v[]){(i32v)x[0], (i32v)x[1]});
        const i16v even = {0,  2,  4,  6,  8,  10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30,
                           32, 34, 36, 38, 40, 42, 44, 46, 48, 50, 52, 54, 56, 58, 60, 62};
        const __m512i dropped = _mm512_subs_epu16(
            _mm512_permutex2var_epi16((__m512i)x[0], (__m512i)even, (__m512i)x[1]),
            (__m512i)(~kept & 1));
        _mm512_storeu_si512(destination + i * 2 * LANES,
                            _mm512_add_epi16((__m512i)kept, _mm512_srli_epi16(dropped, 15)));
#else
        store_u16x16(destination + i * 2 * LANES, round_numbers_to_bfloat16(x));
#endif
    }
    return !any_i32(nans);
}
