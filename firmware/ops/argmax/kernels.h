/* The loops that each tier supplies. No address depends on a value, and every index is a position
 * that was searched, so a host that rewrites the input can only change which one wins. */
#pragma once

#include "common/tensor/tensor.h"

enum { NO_KEY = INT32_MIN }; /* below every element's */

/* One segment of the reduced axis, for a block of outputs. */
struct segment {
    struct grid grid;
    struct extent outputs; /* 1 along the reduced axis */
    uint32_t first, count; /* positions on that axis */
    size_t step;           /* to the next position; for channels, to the next MLA_LANES of them */
    const uint8_t *end;    /* of the tensor: a vector may cover holes, but not pass this */
};

/* Updates each output's greatest key so far, and its index. Both are in row-major order. */
typedef void search_fn(const struct segment *segment, int32_t *keys, int32_t *indices);

struct argmax_kernels {
    struct {
        search_fn *along;  /* reduces the channels */
        search_fn *across; /* reduces any other axis, with a channel in each lane */
    } searches[STORED_FORMS];
};

EVFW_ALL_TIERS(const struct argmax_kernels, argmax_kernels);
