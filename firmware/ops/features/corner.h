/* A corner in one word. Ascending words are in a grid's order: score descending, then y, then x. */
#pragma once

#include "descriptor.h"

typedef uint32_t corner;

enum { COORDINATE_BITS = 12, RANK_SHIFT = 2 * COORDINATE_BITS, BEST_SCORE = 255 };
_Static_assert(FEATURES_FAST_MAX_SIDE == 1 << COORDINATE_BITS, "every coordinate fits");

static inline corner corner_at(uint32_t x, uint32_t y, uint32_t score) {
    return (BEST_SCORE - score) << RANK_SHIFT | y << COORDINATE_BITS | x;
}

static inline uint32_t corner_x(corner point) {
    return point % (1u << COORDINATE_BITS);
}

static inline uint32_t corner_y(corner point) {
    return corner_x(point >> COORDINATE_BITS);
}

/* 0 for the best score. */
static inline uint32_t corner_rank(corner point) {
    return point >> RANK_SHIFT;
}

static inline uint32_t corner_score(corner point) {
    return BEST_SCORE - corner_rank(point);
}
