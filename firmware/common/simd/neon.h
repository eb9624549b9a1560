#pragma once

#include <arm_neon.h>

/* Widens every `stride`th byte from `first` on. An index beyond the table gives zero. */
static inline i32v spread_bytes(uint8x16_t bytes, int first, int stride) {
    const i32v select = (i32v){0, 1, 2, 3} * stride + (first - 256);
    return (i32v)vqtbl1q_u8(bytes, (uint8x16_t)select);
}

static inline i32v load_u8(const uint8_t *source) {
    return spread_bytes(vld1q_u8(source), 0, 1);
}

static inline void load_pairs(const uint8_t *source, f32v *firsts, f32v *steps) {
    uint8x16_t pairs = vld1q_u8(source);
    i32v a = spread_bytes(pairs, 0, 2), b = spread_bytes(pairs, 1, 2);
    *firsts = to_f32(a);
    *steps = to_f32(b - a);
}

static inline f32v multiply_subtract(f32v a, f32v b, f32v c) {
    return vfmaq_f32(-c, a, b);
}

static inline i32v byte_of_lanes(i32v vector, int byte) {
    return spread_bytes((uint8x16_t)vector, byte, 4);
}

static inline i32v dot_bytes(i32v bytes, i32v small_weights) {
    uint8x16_t a = (uint8x16_t)bytes, b = (uint8x16_t)small_weights;
    uint16x8_t pairs = vpaddq_u16(vmull_u8(vget_low_u8(a), vget_low_u8(b)), vmull_high_u8(a, b));
    return (i32v)vpaddlq_u16(pairs);
}

static inline i32v round_to_i32(f32v vector) {
    return vcvtnq_s32_f32(vector);
}

/* Every AArch64 CPU converts to binary16, even one that cannot compute in it. */
static inline f32v round_halves(f32v vector) {
    return vcvt_f32_f16(vcvt_f16_f32(vector));
}

static inline f32v clamp_f32(f32v vector, float low, float high) {
    return vminq_f32(vmaxq_f32(vector, vdupq_n_f32(low)), vdupq_n_f32(high));
}

static inline void store_halves(void *destination, f32v vector) {
    vst1_u16(destination, (uint16x4_t)vcvt_f16_f32(vector));
}

static inline int16x8_t pack_i16(const i32v vectors[2]) {
    return vqmovn_high_s32(vqmovn_s32(vectors[0]), vectors[1]);
}

static inline int16x8_t upper_halves(const i32v vectors[2]) {
    return vuzp2q_s16((int16x8_t)vectors[0], (int16x8_t)vectors[1]);
}

static inline void store_saturated_u8(void *destination, const i32v vectors[4]) {
    vst1q_u8(destination, vqmovun_high_s16(vqmovun_s16(pack_i16(vectors)), pack_i16(vectors + 2)));
}

static inline void store_saturated_i8(void *destination, const i32v vectors[4]) {
    vst1q_s8(destination, vqmovn_high_s16(vqmovn_s16(pack_i16(vectors)), pack_i16(vectors + 2)));
}

static inline void store_whole_parts(void *destination, const i32v vectors[4]) {
    vst1q_u8(destination,
             vqmovun_high_s16(vqmovun_s16(upper_halves(vectors)), upper_halves(vectors + 2)));
}

static inline void store_upper_halves(void *destination, const i32v vectors[2]) {
    vst1q_s16(destination, upper_halves(vectors));
}
