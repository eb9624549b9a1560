/* The primitives of simd.h in plain C, where a vector has one lane. */
#pragma once

static inline f32v max_f32(f32v a, f32v b) {
    return a > b ? a : b;
}

static inline float greatest_f32(f32v vector) {
    return vector;
}

static inline u8v load_u8(const uint8_t *source) {
    return *source;
}

static inline u8v min_u8(u8v a, u8v b) {
    return a < b ? a : b;
}

static inline u8v max_u8(u8v a, u8v b) {
    return a > b ? a : b;
}

static inline u8v subtract_saturating_u8(u8v a, u8v b) {
    return max_u8(a, b) - b;
}

static inline lane_set above_u8(u8v a, u8v b) {
    return a > b;
}

static inline uint32_t first_lane(lane_set lanes) {
    (void)lanes;
    return 0;
}

static inline float sum_f32x8(f32x8 x) {
    return join_lanes(x.parts);
}

static inline f32x8 keep_f32x8(f32x8 x, uint8_t bits) {
    for (int i = 0; i < 8; i++)
        x.parts[i] = bits >> i & 1 ? x.parts[i] : 0;
    return x;
}

static inline uint8_t above_f32x8(f32x8 a, f32x8 b) {
    unsigned bits = 0;
    for (int i = 0; i < 8; i++)
        bits |= (unsigned)(a.parts[i] > b.parts[i]) << i;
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
    return float_of_bits(((exponent / 2 - 1) << 23) + (root + 1) / 2);
}
