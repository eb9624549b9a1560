/* Reads a network's output as floats, whatever its dtype and layout. */
#pragma once

#include "common/tensor/tensor.h"
#include "descriptor.h"

/* Its channels are adjacent: every patch has a channel_step of one element, or of one byte. */
struct head {
    struct tensor tensor;
    float scale, zero_point;
};

/* Validates `desc`. The caller binds `head->tensor`, and sets its memory. */
evfw_refusal head_open(struct head *head, const struct evfw_head_tensor *desc);

static inline void head_patch(const struct head *head, uint32_t y, uint32_t x, uint32_t channel,
                              struct patch *patch) {
    const uint32_t at[TENSOR_AXES] = {[AXIS_H] = y, [AXIS_W] = x, [AXIS_C] = channel};
    tensor_patch(&head->tensor, at, patch);
}

static inline float head_dequantize(const struct head *head, int8_t code) {
    return (code - head->zero_point) * head->scale;
}

/* `count` channels of one cell, from `first`. */
void head_read(const struct head *head, uint32_t y, uint32_t x, uint32_t first, uint32_t count,
               float *restrict values);

/* One channel of `count` cells in a row, from column `first`. */
void head_read_across(const struct head *head, uint32_t y, uint32_t first, uint32_t channel,
                      uint32_t count, float *restrict values);
