/* The row kernels whose every step the contract rounds to binary16, on a CPU that computes in it.
 */
#include <arm_neon.h>

#include "rows.h"

static inline float16x8_t load_halves(const float *row, size_t index) {
    return (float16x8_t)vld1q_u16((const uint16_t *)row + index);
}

/* Not vfmaq_f16: the product is rounded too. */
static inline float16x8_t advance(float16x8_t start, float16x8_t step, float16x8_t fraction) {
    return vaddq_f16(start, vmulq_f16(step, fraction));
}

static void lerp_columns(const uint8_t *pairs, float *const fractions[2], float *out,
                         size_t count) {
    const float *narrowed = fractions[1];
#pragma GCC unroll 2
    for (size_t i = 0; i < count; i += 8) {
        uint16x8_t both = (uint16x8_t)vld1q_u8(pairs + 2 * i);
        float16x8_t left = vcvtq_f16_u16(both & 0xFF), right = vcvtq_f16_u16(both >> 8);
        float16x8_t value = advance(left, vsubq_f16(right, left), load_halves(narrowed, i));
        vst1q_u16((uint16_t *)out + i, (uint16x8_t)value);
    }
}

static inline float16x8_t lerp_at(const float *top, const float *bottom, float16x8_t fraction,
                                  size_t index) {
    float16x8_t upper = load_halves(top, index);
    return advance(upper, vsubq_f16(load_halves(bottom, index), upper), fraction);
}

static void lerp_rows(const float *top, const float *bottom, float fraction, bool are_steps_normal,
                      float *out, size_t count) {
    (void)are_steps_normal;
    const float16x8_t factor = vdupq_n_f16((float16_t)fraction);
    for (size_t i = 0; i < count; i += 8) {
        float16x8_t value = lerp_at(top, bottom, factor, i);
        vst1q_f32(out + i, vcvt_f32_f16(vget_low_f16(value)));
        vst1q_f32(out + i + 4, vcvt_high_f32_f16(value));
    }
}

static void lerp_rows_to_bytes(const float *top, const float *bottom, float fraction, bool rounds,
                               uint8_t *out, size_t count) {
    const float16x8_t factor = vdupq_n_f16((float16_t)fraction);
    for (size_t i = 0; i < count; i += 16) {
        uint16x8_t levels[2];
        for (size_t n = 0; n < 2; n++) {
            float16x8_t value = lerp_at(top, bottom, factor, i + 8 * n);
            levels[n] = rounds ? vcvtnq_u16_f16(value) : vcvtq_u16_f16(value);
        }
        vst1q_u8(out + i, vqmovn_high_u16(vqmovn_u16(levels[0]), levels[1]));
    }
}

/* Every sample is already a binary16 value, and the conversion saturates infinities. */
static void to_int8(const float *values, const struct affine *affine, void *out, size_t count) {
    const float16x8_t offset = vdupq_n_f16((float16_t)affine->offset);
    const float16x8_t multiplier = vdupq_n_f16((float16_t)affine->multiplier);
    const float16x8_t quantization = vdupq_n_f16((float16_t)affine->quantization_multiplier);
    const int16x8_t zero_point = vdupq_n_s16((int16_t)affine->zero_point);
    for (size_t i = 0; i < count; i += 16) {
        int16x8_t codes[2];
        for (size_t n = 0; n < 2; n++) {
            const float *at = values + i + 8 * n;
            float16x8_t x = vcvt_high_f16_f32(vcvt_f16_f32(vld1q_f32(at)), vld1q_f32(at + 4));
            x = vmulq_f16(vmulq_f16(vsubq_f16(x, offset), multiplier), quantization);
            codes[n] = vqaddq_s16(vcvtnq_s16_f16(x), zero_point);
        }
        vst1q_s8((int8_t *)out + i, vqmovn_high_s16(vqmovn_s16(codes[0]), codes[1]));
    }
}

void EVFW_TIERED(preproc_override_neonfp16)(struct row_kernels *kernels) {
    kernels->lerps_in_halves = true;
    kernels->lerp_columns = lerp_columns;
    kernels->lerp_rows = lerp_rows;
    kernels->lerp_rows_to_bytes = lerp_rows_to_bytes;
    kernels->convert[INT8] = to_int8;
}
