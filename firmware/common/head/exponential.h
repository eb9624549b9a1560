/* One exp for every instruction set, so that scores have the same bytes on all. It has no branch,
 * so loops over it vectorise. docs/reference/operations/heads.md defines it. */
#pragma once

#include "common/half.h"

/* Zero below -87, and infinite above 88. NaN stays NaN. */
static inline float exponential(float x) {
    const float shifted = x * 1.44269504f + 0x1.8p23f, n = shifted - 0x1.8p23f;
    const float r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
    float sum = 1.0f / 720;
    sum = sum * r + 1.0f / 120;
    sum = sum * r + 1.0f / 24;
    sum = sum * r + 1.0f / 6;
    sum = sum * r + 0.5f;
    sum = sum * r + 1.0f;
    sum = sum * r + 1.0f;
    const uint32_t bits = (float_bits(shifted) + 127) << 23;
    float power;
    memcpy(&power, &bits, sizeof power);
    const float value = sum * power, bounded = x > 88.0f ? INFINITY : value;
    return x < -87.0f ? 0.0f : bounded;
}

static inline float sigmoid(float x) {
    return 1.0f / (1.0f + exponential(-x));
}
