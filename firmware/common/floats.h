/* Scalar arithmetic on floats that gives the same bytes on every tier, and needs no libm. */
#pragma once

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

_Static_assert(FLT_EVAL_METHOD == 0 || FLT_EVAL_METHOD == 16, "no float may have excess precision");

#define SIGN_BIT 0x80000000u
enum { INFINITY_BITS = 0x7F800000, NAN_KEY = INT32_MAX };

static inline uint32_t float_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline float float_of_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline bool is_finite(float x) {
    return (float_bits(x) & INT32_MAX) < INFINITY_BITS;
}

/* A key is a signed integer that sorts as a float does. There are three kinds, because operations
 * define different orders for zeros and NaNs. None has a branch on the sign, which would often be
 * mispredicted. */

/* For extents and scores. -0 is below +0, and a NaN lies beyond the infinity of its sign. It also
 * turns a key back into bits. A bfloat16's key is the upper half. */
static inline int32_t float_key(uint32_t bits) {
    return (int32_t)(bits ^ (0u - (bits >> 31)) >> 1);
}

/* For ValueHistogram, where -0 equals +0, so that both fall in one bin. */
static inline int32_t float_key_one_zero(uint32_t bits) {
    const uint32_t negative = -(bits >> 31);
    return (int32_t)(((bits & ~SIGN_BIT) ^ negative) - negative);
}

/* For Argmax, where -0 equals +0 and every NaN is the greatest. Calling float_key_one_zero here
 * makes GCC's code for Argmax longer. */
static inline int32_t float_key_nans_last(uint32_t bits) {
    int32_t magnitude = bits & INT32_MAX, negative = -(int32_t)(bits >> 31);
    return magnitude > INFINITY_BITS ? NAN_KEY : (magnitude ^ negative) - negative;
}

/* The nearest integer, ties to even, for |x| < 2^22. */
static inline int32_t round_even(float x) {
    return (int32_t)((x + 0x1.8p23f) - 0x1.8p23f);
}

/* The nearest bfloat16, ties to even. NaN is not handled. */
static inline uint16_t bfloat16_bits(float x) {
    const uint32_t bits = float_bits(x);
    return (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

/* A "half" is IEEE binary16. Ties go to even and subnormals are kept, but NaN is not handled. */
#define HALF_LEAST_NORMAL 0x1p-14f
#define HALF_OVERFLOW 65520.0f /* halfway from the greatest value to the next power of two */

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

/* Zero below -87, and infinite above 88. NaN stays NaN. It has no branch, so loops over it
 * vectorise. docs/reference/operations/heads.md defines it. */
static inline float exponential(float x) {
    const float shifted = x * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
    const float r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
    float sum = 1.0f / 720;
    sum = sum * r + 1.0f / 120;
    sum = sum * r + 1.0f / 24;
    sum = sum * r + 1.0f / 6;
    sum = sum * r + 0.5f;
    sum = sum * r + 1.0f;
    sum = sum * r + 1.0f;
    const float power = float_of_bits((float_bits(shifted) + 127) << 23);
    const float value = sum * power, bounded = x > 88.0f ? INFINITY : value;
    return x < -87.0f ? 0.0f : bounded;
}

static inline float sigmoid(float x) {
    return 1.0f / (1.0f + exponential(-x));
}

/* Term k of a sum goes to lane k % SUM_LANES, so that vectors and plain C round alike. */
enum { SUM_LANES = 8 };

static inline float join_lanes(const float s[SUM_LANES]) {
    return ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7]));
}
