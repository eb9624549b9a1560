/* The conversions of convert_scalar.h, sixteen elements at a time. */
#pragma once

#include "common/simd/simd.h"
#include "transforms.h"
#if defined(EVFW_NEON)
#include "convert_neon.h"
#elif !defined(__AVX512F__)
#include "convert_avx2.h"
#endif
#if defined(__AVX2__)
#include "convert_x86.h"
#endif

/* Leaves the result in the upper halves. */
SPECIALISED i32v round_to_bfloat16(f32v x, bool may_be_nan) {
    u32v bits = (u32v)x;
    i32v rounded = (i32v)(bits + 0x7FFF + (bits >> 16 & 1));
    i32v is_nan = x != x;
    return may_be_nan ? (rounded & ~is_nan) | (is_nan & BFLOAT16_NAN << 16) : rounded;
}

/* A comparison gives -1 where it holds. */
SPECIALISED i32v quantize(f32v x, struct coefficients k) {
    f32v y = x * k.factor;
    y = clamp_f32((f32v)((i32v)y & (y == y)), -SATURATED, SATURATED);
    i32v q = k.rounding == ROUND_NEAREST_EVEN ? round_to_i32(y) : truncate_to_i32(y);
    if (k.rounding == ROUND_TOWARD_POSITIVE)
        q -= to_f32(q) < y;
    if (k.rounding == ROUND_TOWARD_NEGATIVE)
        q += to_f32(q) > y;
    return q + k.zero_point;
}

SPECIALISED void subtract_zero_point(const uint8_t *source, int32_t zero_point, bool is_usual,
                                     f32v x[PARTS]) {
#if defined(EVFW_NEON)
    if (is_usual) {
        subtract_zero_point_neon(source, zero_point, x);
        return;
    }
#endif
    (void)is_usual;
    i32v whole[PARTS];
    widen_i8x16(source, whole);
    for (int i = 0; i < PARTS; i++)
        x[i] = to_f32(whole[i]) - (float)zero_point;
}

SPECIALISED u8x16 quantize_group(const f32v x[PARTS], struct coefficients k) {
#if !defined(__AVX512F__)
    if (k.rounding == ROUND_NEAREST_EVEN)
        return quantize_to_nearest(x, k);
#endif
    i32v whole[PARTS];
    for (int i = 0; i < PARTS; i++)
        whole[i] = quantize(x[i], k);
    return narrow_i8x16(whole);
}

SPECIALISED u16x16 round_group(const f32v x[PARTS], bool may_be_nan) {
#if defined(EVFW_NEON)
    return round_to_bfloat16_neon(x, may_be_nan);
#else
#if !defined(__AVX512F__) /* one test costs less than replacing the NaNs in two vectors */
    if (!may_be_nan || __builtin_expect(!any_i32(either_nan_f32(x[0], x[1])), 1))
        return round_numbers_to_bfloat16(x);
#endif
    i32v rounded[PARTS];
    for (int i = 0; i < PARTS; i++)
        rounded[i] = round_to_bfloat16(x[i], may_be_nan);
    return upper_halves_u16x16(rounded);
#endif
}

SPECIALISED u16x16 load_group(enum stored_as format, const uint8_t *source, size_t plane) {
    return format == AS_PLANES ? join_u16x16(load_u8x16(source), load_u8x16(source + plane))
                               : load_u16x16(source);
}

SPECIALISED void store_group(enum stored_as format, uint8_t *destination, size_t plane,
                             u16x16 halves) {
    if (format == AS_PLANES) {
        u8x16 low, high;
        split_u16x16(halves, &low, &high);
        store_u8x16(destination, low);
        store_u8x16(destination + plane, high);
    } else {
        store_u16x16(destination, halves);
    }
}

static inline void store_floats(uint8_t *destination, const f32v x[PARTS]) {
#if defined(EVFW_NEON)
    vst1q_f32_x4((float *)destination, (float32x4x4_t){{x[0], x[1], x[2], x[3]}});
#else
    for (int i = 0; i < PARTS; i++)
        store_i32(destination + i * sizeof *x, (i32v)x[i]);
#endif
}

SPECIALISED void convert_group(enum stored_as from, const uint8_t *source, size_t source_plane,
                               enum stored_as to, uint8_t *destination, size_t destination_plane,
                               struct coefficients k, bool is_usual) {
    if (from == AS_INT8 && to == AS_INT8) {
        store_u8x16(destination, load_u8x16(source));
        return;
    }
    if (is_bfloat16(from) && is_bfloat16(to)) {
        store_group(to, destination, destination_plane, load_group(from, source, source_plane));
        return;
    }

    f32v x[PARTS];
    if (from == AS_INT8) {
        subtract_zero_point(source, k.zero_point, is_usual, x);
        for (int i = 0; i < PARTS; i++)
            x[i] *= k.factor;
    } else if (from == AS_FLOAT32) {
        for (int i = 0; i < PARTS; i++)
            x[i] = (f32v)load_i32(source + i * sizeof *x);
    } else if (from == AS_FLOAT16) {
        widen_f16x16(load_u16x16(source), x);
    } else {
        widen_bf16x16(load_group(from, source, source_plane), x);
    }

    if (to == AS_INT8) {
        store_u8x16(destination, quantize_group(x, k));
    } else if (to == AS_FLOAT32) {
        store_floats(destination, x);
    } else {
        store_group(to, destination, destination_plane, round_group(x, from != AS_INT8));
    }
}
