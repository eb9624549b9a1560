/* Loops over a few floats, written so that they vectorise and round alike on every tier. */
#pragma once

#include "job.h"

static inline bool all_finite(const float *values, size_t count) {
    int32_t others = 0;
    for (size_t i = 0; i < count; i++)
        others |= !is_finite(values[i]);
    return !others;
}

/* Quantization can carry a probability a little past either end. */
#define LEAST_PROBABLE (-0.05f)
#define MOST_PROBABLE 1.05f

static inline bool is_probability(float x) {
    return (x >= LEAST_PROBABLE) & (x <= MOST_PROBABLE);
}

/* The first of the finite values that are furthest from 0, or 0. */
static inline float furthest(const float *values, size_t count) {
    float found = 0;
    for (size_t i = 0; i < count; i++)
        if (is_finite(values[i]) && fabsf(values[i]) > fabsf(found))
            found = values[i];
    return found;
}

/* NaN if any is. The zeros are equal, and give +0. */
static inline float greatest(const float *values, size_t count) {
    int32_t key = INT32_MIN;
    for (size_t i = 0; i < count; i++) {
        const int32_t bits = (int32_t)float_bits(values[i]), magnitude = bits & INT32_MAX;
        const int32_t is_number = (magnitude - 1 - INFINITY_BITS) >> 31;
        const int32_t own = magnitude ^ (bits >> 31 & is_number); /* float_key, with NaN on top */
        key = own > key ? own : key;
    }
    return float_of_key(key) + 0.0f;
}

static inline uint32_t first_equal(const float *values, uint32_t count, float value) {
    uint32_t first = count - 1;
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t own = i | -(uint32_t)(values[i] != value);
        first = own < first ? own : first;
    }
    return first;
}

/* For a mask's factors and NMS's corners. No product or sum of what is left is subnormal, which
 * some CPUs take a hundred times longer over. */
static inline void flush_tiny(float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        values[i] = fabsf(values[i]) < 0x1p-40f ? 0.0f : values[i];
}
