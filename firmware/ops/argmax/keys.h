/* Argmax's order, as that of integers: all NaNs are equal and greatest, and -0 equals +0. */
#pragma once

#include <string.h>

#include "kernels.h"

enum { NAN_KEY = INT32_MAX, INFINITY_BITS = 0x7F800000 };

struct winner {
    int32_t key;
    uint32_t position;
};

SPECIALISED size_t adjacent_step(enum element element) {
    return element == OF_FLOAT32 ? 4 : element == OF_BFLOAT16 ? 2 : 1;
}

SPECIALISED uint8_t sign_flip(enum element element) {
    return element == OF_INT8 ? 0x80 : 0;
}

static inline int32_t float_key(uint32_t bits) {
    int32_t magnitude = bits & INT32_MAX, negative = -(int32_t)(bits >> 31);
    return magnitude > INFINITY_BITS ? NAN_KEY : (magnitude ^ negative) - negative;
}

SPECIALISED int32_t key_at(enum element element, const uint8_t *source, size_t plane) {
    uint16_t half;
    uint32_t bits;
    switch (element) {
    case OF_BFLOAT16:
        memcpy(&half, source, sizeof half);
        return float_key((uint32_t)half << 16);
    case OF_PLANES:
        return float_key((uint32_t)source[plane] << 24 | (uint32_t)source[0] << 16);
    case OF_FLOAT32:
        memcpy(&bits, source, sizeof bits);
        return float_key(bits);
    default:
        return *source ^ sign_flip(element);
    }
}

/* One pixel's channels, one at a time. */
SPECIALISED struct winner search_elements(enum element element, const uint8_t *source,
                                          const struct stretch *stretch) {
    struct winner best = {NO_KEY, 0};
    for (uint32_t start = 0; start < stretch->count && best.key != NAN_KEY; start += MLA_LANES) {
        const uint8_t *group = source + start / MLA_LANES * stretch->step;
        const size_t lanes = evfw_min(stretch->count - start, MLA_LANES);
        for (uint32_t lane = 0; lane < lanes; lane++) {
            int32_t key =
                key_at(element, group + lane * stretch->grid.channel_step, stretch->grid.plane);
            if (key > best.key)
                best = (struct winner){key, start + lane};
        }
    }
    return best;
}
