#pragma once

#include <arm_neon.h>

typedef struct {
    float32x4_t low, high;
} octet;

static const uint32x4_t LOW_LANES = {1, 2, 4, 8}, HIGH_LANES = {16, 32, 64, 128};

static inline octet octet_load(const float *source) {
    return (octet){vld1q_f32(source), vld1q_f32(source + 4)};
}

static inline octet octet_load_codes(const int8_t *source) {
    const int16x8_t codes = vmovl_s8(vld1_s8(source));
    return (octet){vcvtq_f32_s32(vmovl_s16(vget_low_s16(codes))),
                   vcvtq_f32_s32(vmovl_high_s16(codes))};
}

static inline void octet_store(float *destination, octet x) {
    vst1q_f32(destination, x.low);
    vst1q_f32(destination + 4, x.high);
}

static inline octet octet_of(float x) {
    return (octet){vdupq_n_f32(x), vdupq_n_f32(x)};
}

static inline octet octet_add(octet a, octet b) {
    return (octet){a.low + b.low, a.high + b.high};
}

static inline octet octet_scale(octet a, float factor) {
    return (octet){a.low * factor, a.high * factor};
}

static inline octet octet_square(octet a) {
    return (octet){a.low * a.low, a.high * a.high};
}

static inline octet octet_max(octet a, octet b) {
    return (octet){vmaxq_f32(a.low, b.low), vmaxq_f32(a.high, b.high)};
}

static inline float octet_greatest(octet x) {
    return vmaxvq_f32(vmaxq_f32(x.low, x.high));
}

static inline float octet_sum(octet x) {
    const float32x4_t four = x.low + x.high;
    return vpadds_f32(vget_low_f32(four) + vget_high_f32(four));
}

static inline octet octet_keep(octet x, uint8_t bits) {
    const uint32x4_t all = vdupq_n_u32(bits);
    return (octet){(float32x4_t)((uint32x4_t)x.low & vtstq_u32(all, LOW_LANES)),
                   (float32x4_t)((uint32x4_t)x.high & vtstq_u32(all, HIGH_LANES))};
}

static inline uint8_t octet_above(octet a, octet b) {
    return (uint8_t)vaddvq_u32((vcgtq_f32(a.low, b.low) & LOW_LANES) |
                               (vcgtq_f32(a.high, b.high) & HIGH_LANES));
}

static inline float square_root(float x) {
    return vget_lane_f32(vsqrt_f32(vdup_n_f32(x)), 0);
}
