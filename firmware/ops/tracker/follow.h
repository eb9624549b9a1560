/* Follows one point down a pyramid. */
#pragma once

#include "pyramid.h"

enum { PADDED_ROWS = WINDOW_MAX_SIDE + 3, PADDED_PITCH = 64 };

struct point {
    float x, y;
};

struct search {
    const struct tracker_kernels *kernels;
    struct pyramid pyramid;
    int32_t window_half;
    uint32_t max_iterations;
};

struct search_scratch {
    struct window window;
    uint8_t padded[PADDED_ROWS][PADDED_PITCH]; /* a patch that crosses its image's edge */
};

/* Moves `point`, which may hold any bits, unless it is lost. */
bool follow_point(const struct search *search, size_t image, struct point *point,
                  struct search_scratch *scratch);
