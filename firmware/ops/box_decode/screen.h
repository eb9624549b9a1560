/* Finds the cells that may hold a detection, by comparing a head's stored values with a bound. It
 * may mark too many, but never too few. */
#pragma once

#include <string.h>

#include "common/head/head.h"
#include "common/tier.h"

enum stored_as { AS_INT8, AS_BFLOAT16, AS_PLANES, AS_FLOAT32 };

struct screen {
    enum stored_as stored_as;
    int32_t below;      /* a value passes if its key exceeds this */
    const uint8_t *end; /* of the head: a vector may cover holes, but not pass this */
    struct grid grid;
    struct extent extent;
    uint8_t *marks; /* one for each pixel, set if any of its channels passes */
    size_t marks_per_row;
};

/* Orders the bits of floats as signed integers. A bfloat16's key is the upper half. */
static inline int32_t float_key(uint32_t bits) {
    return (int32_t)bits ^ ((int32_t)bits >> 31 & INT32_MAX);
}

static inline float float_of_key(int32_t key) {
    const int32_t bits = float_key((uint32_t)key);
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

typedef void screen_fn(const struct screen *screen);
EVFW_DECLARE_BASE_TIERS(screen_fn, screen_cells);
