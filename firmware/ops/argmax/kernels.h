/* The loops that each tier supplies. No address depends on a value, and every index is a position
 * that was searched, so a host that rewrites the input can only change which one wins. */
#pragma once

#include "common/tensor/tensor.h"
#include "common/tier.h"

enum element { OF_UINT8, OF_INT8, OF_BFLOAT16, OF_PLANES, OF_FLOAT32, ELEMENTS };

enum { NO_KEY = INT32_MIN }; /* below every element's */

/* One stretch of the reduced axis, for a block of outputs. */
struct stretch {
    struct grid grid;
    struct extent outputs; /* 1 along the reduced axis */
    uint32_t first, count; /* positions on that axis */
    size_t step;           /* to the next position; for channels, to the next MLA_LANES of them */
    const uint8_t *end;    /* of the tensor: a vector may cover holes, but not pass this */
};

/* Updates each output's greatest key so far, and its index. Both are in row-major order. */
typedef void search_fn(const struct stretch *stretch, int32_t *keys, int32_t *indices);

struct argmax_kernels {
    search_fn *along;  /* reduces the channels */
    search_fn *across; /* reduces any other axis, with a channel in each lane */
};

typedef const struct argmax_kernels *argmax_kernels_fn(enum element element);
EVFW_DECLARE_TIERS(argmax_kernels_fn, argmax_kernels);
