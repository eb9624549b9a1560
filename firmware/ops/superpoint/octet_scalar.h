#pragma once

#include "common/head/sum.h"

typedef struct {
    float lanes[8];
} octet;

static inline octet octet_load(const float *source) {
    octet x;
    memcpy(&x, source, sizeof x);
    return x;
}

static inline octet octet_load_codes(const int8_t *source) {
    octet x;
    for (int i = 0; i < 8; i++)
        x.lanes[i] = source[i];
    return x;
}

static inline void octet_store(float *destination, octet x) {
    memcpy(destination, &x, sizeof x);
}

static inline octet octet_of(float x) {
    return (octet){{x, x, x, x, x, x, x, x}};
}

static inline octet octet_add(octet a, octet b) {
    for (int i = 0; i < 8; i++)
        a.lanes[i] += b.lanes[i];
    return a;
}

static inline octet octet_scale(octet a, float factor) {
    for (int i = 0; i < 8; i++)
        a.lanes[i] *= factor;
    return a;
}

static inline octet octet_square(octet a) {
    for (int i = 0; i < 8; i++)
        a.lanes[i] *= a.lanes[i];
    return a;
}

static inline octet octet_max(octet a, octet b) {
    for (int i = 0; i < 8; i++)
        a.lanes[i] = a.lanes[i] > b.lanes[i] ? a.lanes[i] : b.lanes[i];
    return a;
}

static inline float octet_greatest(octet x) {
    float greatest = x.lanes[0];
    for (int i = 1; i < 8; i++)
        greatest = greatest > x.lanes[i] ? greatest : x.lanes[i];
    return greatest;
}

static inline float octet_sum(octet x) {
    return join_lanes(x.lanes);
}

static inline octet octet_keep(octet x, uint8_t bits) {
    for (int i = 0; i < 8; i++)
        x.lanes[i] = bits >> i & 1 ? x.lanes[i] : 0;
    return x;
}

static inline uint8_t octet_above(octet a, octet b) {
    unsigned bits = 0;
    for (int i = 0; i < 8; i++)
        bits |= (unsigned)(a.lanes[i] > b.lanes[i]) << i;
    return (uint8_t)bits;
}

/* There is no libm. This finds 25 bits of the root, one at a time. A root is never halfway between
 * two floats, so the last of them decides the rounding. */
static inline float square_root(float x) {
    const uint32_t exponent = (float_bits(x) >> 23) + 127;
    uint32_t rest = ((float_bits(x) & 0x7FFFFF) | 0x800000) << (1 + exponent % 2), root = 0;
    for (uint32_t bit = 1 << 24; bit; bit >>= 1) {
        const uint32_t step = 2 * root + bit, fits = -(uint32_t)(step <= rest);
        rest = (rest - (step & fits)) * 2;
        root += bit & fits;
    }
    const uint32_t bits = ((exponent / 2 - 1) << 23) + (root + 1) / 2;
    memcpy(&x, &bits, sizeof x);
    return x;
}
