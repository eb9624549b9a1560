/* The loads and stores of row_vector.h, for NEON. */
#pragma once

#include <arm_neon.h>

static inline i16v load_luma(const uint8_t *source) {
    return (i16v)vmovl_u8(vld1_u8(source));
}

static inline i16v load_chroma(const uint8_t *source) {
    uint32_t four;
    memcpy(&four, source, sizeof four);
    uint8x8_t samples = vreinterpret_u8_u32(vdup_n_u32(four));
    return (i16v)vmovl_u8(vzip1_u8(samples, samples));
}

static inline void store_rgb(uint8_t *destination, i16v r, i16v g, i16v b) {
    uint8x8x3_t channels = {
        {vqmovun_s16((int16x8_t)r), vqmovun_s16((int16x8_t)g), vqmovun_s16((int16x8_t)b)}};
    vst3_u8(destination, channels);
}

static inline i32v load_u16(const uint16_t *source) {
    return (i32v)vmovl_u16(vld1_u16(source));
}

static inline void store_u16(uint16_t *destination, i32v vector) {
    vst1_u16(destination, vmovn_u32((uint32x4_t)vector));
}

/* The NaN that Arm makes is SIMOR_NAN already. */
static inline void store_points(float *destination, f32v x, f32v y, f32v z) {
    float32x4x3_t coordinates = {{(float32x4_t)x, (float32x4_t)y, (float32x4_t)z}};
    vst3q_f32(destination, coordinates);
}
