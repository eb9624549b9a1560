/* Reads a head's values as floats. It is inline, so that it has its caller's instruction set. */
#pragma once

#include "common/simd/simd.h"
#include "head.h"

/* `step` is in bytes. 0 stands for adjacent elements, whose loops then vectorise. */
SPECIALISED void read_run(const struct head *head, const uint8_t *restrict bytes, size_t plane,
                          size_t step, size_t count, float *restrict values) {
    size_t i = 0;
    if (head->tensor.type == TENSOR_FLOAT32 && !step) {
#if defined(EVFW_HAS_VECTORS)
        for (; i + 8 <= count; i += 8) /* a call to memcpy costs more than a cell */
            store_f32x8(values + i, load_f32x8((const float *)bytes + i));
#endif
        memcpy(values + i, bytes + i * sizeof *values, (count - i) * sizeof *values);
    } else if (head->tensor.type == TENSOR_FLOAT32) {
        for (; i < count; i++)
            memcpy(values + i, bytes + i * step, sizeof *values);
    } else if (head->tensor.type == TENSOR_INT8) {
#if defined(EVFW_HAS_VECTORS)
        const float zero_point = head->zero_point, scale = head->scale;
        const size_t whole = step ? 0 : count / 8 * 8;
#pragma GCC unroll 2
        for (; i < whole; i += 8) {
            const f32x8 codes = load_i8_as_f32x8((const int8_t *)bytes + i);
            store_f32x8(values + i, scale_f32x8(add_f32x8(codes, splat_f32x8(-zero_point)), scale));
        }
#else
#pragma GCC unroll 1 /* GCC would unroll a block's loop instead of vectorising it */
#endif
        for (; i < count; i++)
            values[i] = head_dequantize(head, (int8_t)bytes[i * (step ? step : 1)]);
    } else if (plane) {
#if defined(EVFW_HAS_VECTORS)
        for (; i < (step ? 0 : count / GROUP * GROUP); i += GROUP) {
            f32v parts[PARTS];
            widen_bf16x16(join_u16x16(load_u8x16(bytes + i), load_u8x16(bytes + plane + i)), parts);
            for (size_t n = 0; n < PARTS; n++)
                store_f32(values + i + n * LANES, parts[n]);
        }
#endif
#pragma GCC unroll 1
        for (; i < count; i++)
            values[i] =
                float_of_bits(stored_float_bits(AS_PLANES, bytes + i * (step ? step : 1), plane));
    } else {
        for (; i < count; i++)
            values[i] =
                float_of_bits(stored_float_bits(AS_BFLOAT16, bytes + i * (step ? step : 2), 0));
    }
}

/* The bytes between the channel blocks of an MlaCBlocked tile, for a patch in row `y`. */
static inline size_t block_step_of(const struct head *head, uint32_t y, const struct patch *patch) {
    return (y % head->tensor.tile[AXIS_H - AXIS_D] + patch->left.rows) * patch->grid.row_step;
}
