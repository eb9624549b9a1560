/* The conversions in plain C, one element at a time. */
#pragma once

#include "common/floats.h"
#include "transforms.h"

enum { GROUP = 1 };

static inline float widen_float16(uint16_t half) {
    uint32_t magnitude = half & 0x7FFF;
    float x = float_of_bits((magnitude << 13) + ((127 - 15) << 23));
    if (magnitude < 0x0400)
        x = (float)magnitude * 0x1p-24f;
    if (magnitude >= 0x7C00)
        x = float_of_bits(magnitude << 13 | 0x7F800000);
    return float_of_bits(float_bits(x) | (uint32_t)(half & 0x8000) << 16);
}

static inline uint16_t round_to_bfloat16(float x) {
    return x == x ? bfloat16_bits(x) : BFLOAT16_NAN;
}

static inline uint8_t quantize(float x, struct coefficients k) {
    float y = x * k.factor;
    y = y != y ? 0 : y < -SATURATED ? -SATURATED : y > SATURATED ? SATURATED : y;
    int32_t q = k.rounding == ROUND_NEAREST_EVEN ? round_even(y) : (int32_t)y;
    q += (k.rounding == ROUND_TOWARD_POSITIVE && (float)q < y) -
         (k.rounding == ROUND_TOWARD_NEGATIVE && (float)q > y) + k.zero_point;
    return (uint8_t)(q < INT8_MIN ? INT8_MIN : q > INT8_MAX ? INT8_MAX : q);
}

SPECIALISED uint16_t load_half(enum stored_as format, const uint8_t *source, size_t plane) {
    return (uint16_t)(source[0] | source[format == AS_PLANES ? plane : 1] << 8);
}

SPECIALISED void store_half(enum stored_as format, uint8_t *destination, size_t plane,
                            uint16_t half) {
    destination[0] = (uint8_t)half;
    destination[format == AS_PLANES ? plane : 1] = (uint8_t)(half >> 8);
}

SPECIALISED void convert_group(enum stored_as from, const uint8_t *source, size_t source_plane,
                               enum stored_as to, uint8_t *destination, size_t destination_plane,
                               struct coefficients k, bool is_usual) {
    (void)is_usual;
    if (from == AS_INT8 && to == AS_INT8) {
        *destination = *source;
        return;
    }
    if (is_bfloat16(from) && is_bfloat16(to)) {
        store_half(to, destination, destination_plane, load_half(from, source, source_plane));
        return;
    }

    float x;
    if (from == AS_INT8)
        x = ((float)(int8_t)*source - (float)k.zero_point) * k.factor;
    else if (from == AS_FLOAT32)
        memcpy(&x, source, sizeof x);
    else if (from == AS_FLOAT16)
        x = widen_float16(load_half(from, source, 0));
    else
        x = float_of_bits((uint32_t)load_half(from, source, source_plane) << 16);

    if (to == AS_INT8)
        *destination = quantize(x, k);
    else if (to == AS_FLOAT32)
        memcpy(destination, &x, sizeof x);
    else
        store_half(to, destination, destination_plane, round_to_bfloat16(x));
}
