#pragma once

static inline halves16 load_halves16(const uint8_t *source) {
    return (halves16){{(uint16x8_t)vld1q_u8(source), (uint16x8_t)vld1q_u8(source + 16)}};
}

static inline void store_halves16(uint8_t *destination, halves16 halves) {
    vst1q_u8(destination, (uint8x16_t)halves.val[0]);
    vst1q_u8(destination + 16, (uint8x16_t)halves.val[1]);
}

static inline bytes16 shuffle_bytes16(bytes16 bytes, bytes16 indices) {
    return vqtbl1q_u8(bytes, indices);
}

static inline halves16 join_planes(bytes16 low, bytes16 high) {
    return (halves16){{(uint16x8_t)vzip1q_u8(low, high), (uint16x8_t)vzip2q_u8(low, high)}};
}

static inline void split_planes(halves16 halves, bytes16 *low, bytes16 *high) {
    *low = vuzp1q_u8((uint8x16_t)halves.val[0], (uint8x16_t)halves.val[1]);
    *high = vuzp2q_u8((uint8x16_t)halves.val[0], (uint8x16_t)halves.val[1]);
}

static inline void widen_bfloat16(halves16 halves, f32v parts[PARTS]) {
    for (int i = 0; i < 2; i++) {
        parts[2 * i] = (f32v)vshll_n_u16(vget_low_u16(halves.val[i]), 16);
        parts[2 * i + 1] = (f32v)vshll_high_n_u16(halves.val[i], 16);
    }
}

static inline void widen_float16(halves16 halves, f32v parts[PARTS]) {
    for (int i = 0; i < 2; i++) {
        parts[2 * i] = vcvt_f32_f16((float16x4_t)vget_low_u16(halves.val[i]));
        parts[2 * i + 1] = vcvt_high_f32_f16((float16x8_t)halves.val[i]);
    }
}

static inline void widen_int8(const uint8_t *source, i32v parts[PARTS]) {
    int8x16_t bytes = (int8x16_t)vld1q_u8(source);
    const int16x8_t halves[2] = {vmovl_s8(vget_low_s8(bytes)), vmovl_high_s8(bytes)};
    for (int i = 0; i < 2; i++) {
        parts[2 * i] = vmovl_s16(vget_low_s16(halves[i]));
        parts[2 * i + 1] = vmovl_high_s16(halves[i]);
    }
}

static inline halves16 keep_upper_halves(const i32v parts[PARTS]) {
    return (halves16){{(uint16x8_t)upper_halves(parts), (uint16x8_t)upper_halves(parts + 2)}};
}

static inline bytes16 saturate_to_int8(const i32v parts[PARTS]) {
    return (bytes16)vqmovn_high_s16(vqmovn_s16(pack_i16(parts)), pack_i16(parts + 2));
}
