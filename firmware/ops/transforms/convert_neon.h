/* Three steps of convert_vector.h, which NEON's widening and narrowing instructions shorten. */
#pragma once

#include "common/simd/simd.h"
#include "transforms.h"

/* For a zero point that is an int8. */
static inline void subtract_zero_point_neon(const uint8_t *source, int32_t zero_point,
                                            f32v x[PARTS]) {
    const int8x16_t codes = (int8x16_t)vld1q_u8(source), zero = vdupq_n_s8((int8_t)zero_point);
    const int16x8_t halves[2] = {vsubl_s8(vget_low_s8(codes), vget_low_s8(zero)),
                                 vsubl_high_s8(codes, zero)};
    for (int i = 0; i < 2; i++) {
        x[2 * i] = to_f32(vmovl_s16(vget_low_s16(halves[i])));
        x[2 * i + 1] = to_f32(vmovl_high_s16(halves[i]));
    }
}

/* Each step saturates, and the conversion turns NaN into 0, as the contract does. */
static inline u8x16 quantize_to_nearest(const f32v x[PARTS], struct coefficients k) {
    i32v whole[PARTS];
    for (int i = 0; i < PARTS; i++)
        whole[i] = round_to_i32(x[i] * k.factor);
    const int16x8_t zero = vdupq_n_s16((int16_t)k.zero_point);
    return (u8x16)vqmovn_high_s16(vqmovn_s16(vqaddq_s16(pack_i16(whole), zero)),
                                  vqaddq_s16(pack_i16(whole + 2), zero));
}

/* Narrowing rounds a tie up, so narrowing the negative rounds it down. Adding 1 to the bits first
 * carries the tie of an odd value over, which makes that ties to even. */
SPECIALISED u16x16 round_to_bfloat16_neon(const f32v x[PARTS], bool may_be_nan) {
    const uint32x4_t last_kept = vdupq_n_u32(1 << 16);
    u16x16 halves;
    for (int i = 0; i < 2; i++) {
        const uint32x4_t a = (uint32x4_t)x[2 * i], b = (uint32x4_t)x[2 * i + 1];
        halves.val[i] =
            -vrsubhn_high_u32(vrsubhn_u32(vtstq_u32(a, last_kept), a), vtstq_u32(b, last_kept), b);
        const i32v are_numbers[2] = {x[2 * i] == x[2 * i], x[2 * i + 1] == x[2 * i + 1]};
        if (may_be_nan)
            halves.val[i] = vbslq_u16((uint16x8_t)upper_halves(are_numbers), halves.val[i],
                                      vdupq_n_u16(BFLOAT16_NAN));
    }
    return halves;
}
