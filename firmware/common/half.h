/* IEEE binary16 in portable C: ties to even, subnormals kept. NaN is not handled. */
#pragma once

#include <float.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

_Static_assert(FLT_EVAL_METHOD == 0 || FLT_EVAL_METHOD == 16, "no float may have excess precision");

#define HALF_LEAST_NORMAL 0x1p-14f
#define HALF_OVERFLOW 65520.0f /* halfway from the greatest value to the next power of two */

static inline uint32_t float_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

/* Veltkamp's split keeps eleven bits. That is binary16 rounding if |x| < HALF_OVERFLOW, and x is
 * either normal or a multiple of 2^-24, as any sum of binary16 values is. */
static inline float split_half(float x) {
    float scaled = x * 8193.0f;
    return scaled - (scaled - x);
}

/* The nearest binary16 value, for any x. */
static inline float round_half(float x) {
    float magnitude = fabsf(x);
    float subnormal = (magnitude + 0.5f) - 0.5f; /* floats near 0.5 are 2^-24 apart */
    float rounded = magnitude < HALF_LEAST_NORMAL ? subnormal : split_half(magnitude);
    return copysignf(magnitude < HALF_OVERFLOW ? rounded : INFINITY, x);
}

static inline uint16_t half_bits(float x) {
    float magnitude = fabsf(round_half(x));
    uint32_t bits = (float_bits(magnitude) >> 13) - ((127 - 15) << 10);
    if (magnitude < HALF_LEAST_NORMAL)
        bits = float_bits(magnitude + 0.5f) - float_bits(0.5f);
    if (magnitude >= HALF_OVERFLOW)
        bits = 0x7C00;
    return (uint16_t)(bits | (float_bits(x) >> 16 & 0x8000));
}

/* The nearest integer, ties to even, for |x| < 2^22. */
static inline int32_t round_even(float x) {
    return (int32_t)((x + 0x1.8p23f) - 0x1.8p23f);
}
