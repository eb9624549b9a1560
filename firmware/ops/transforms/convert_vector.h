/* The conversions of convert_scalar.h, sixteen elements at a time. */
#pragma once

#include "common/simd/simd.h"
#include "transforms.h"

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

SPECIALISED void convert_group(enum stored_as from, const uint8_t *source, size_t source_plane,
                               enum stored_as to, uint8_t *destination, size_t destination_plane,
                               struct coefficients k) {
    if (from == AS_INT8 && to == AS_INT8) {
        store_u8x16(destination, load_u8x16(source));
        return;
    }
    if (is_bfloat16(from) && is_bfloat16(to)) {
        store_group(to, destination, destination_plane, load_group(from, source, source_plane));
        return;
    }

    f32v x[PARTS];
    i32v whole[PARTS];
    if (from == AS_INT8) {
        widen_i8x16(source, whole);
        for (int i = 0; i < PARTS; i++)
            x[i] = (to_f32(whole[i]) - (float)k.zero_point) * k.factor;
    } else if (from == AS_FLOAT32) {
        for (int i = 0; i < PARTS; i++)
            x[i] = (f32v)load_i32(source + i * sizeof *x);
    } else if (from == AS_FLOAT16) {
        widen_f16x16(load_u16x16(source), x);
    } else {
        widen_bf16x16(load_group(from, source, source_plane), x);
    }

    if (to == AS_INT8) {
        for (int i = 0; i < PARTS; i++)
            whole[i] = quantize(x[i], k);
        store_u8x16(destination, narrow_i8x16(whole));
    } else if (to == AS_FLOAT32) {
        for (int i = 0; i < PARTS; i++)
            store_i32(destination + i * sizeof *x, (i32v)x[i]);
    } else {
        for (int i = 0; i < PARTS; i++)
            whole[i] = round_to_bfloat16(x[i], from != AS_INT8);
        store_group(to, destination, destination_plane, upper_halves_u16x16(whole));
    }
}
