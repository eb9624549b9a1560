/* The loops that each tier supplies. No address depends on a value, so a host that rewrites the
 * input can change the output and nothing else. */
#pragma once

#include "tensor/tensor.h"
#include "tier.h"
#include "transform/descriptor.h"

enum format { AS_INT8, AS_BFLOAT16, AS_PLANES, AS_FLOAT16, AS_FLOAT32, FORMATS };

enum {
    LEAST_RUN = 16,
    NARROW_OVERRUN = 32, /* bytes past a dense run that a narrow_fn may touch */
};

struct coefficients {
    float factor;
    int32_t zero_point;
    enum rounding rounding;
};

/* While a block is converted to or from staging, memory would be idle. So the conversion fetches
 * the next block's linear side, and sweeps the part of the tile that is moved next. */
struct prefetch {
    bool linear_output;
    uintptr_t linear_ahead;
    uintptr_t sweep, sweep_step; /* for each LEAST_RUN elements; 0 for no prefetching at all */
};

/* Each grid's channels are adjacent, and there are at least LEAST_RUN of them. */
typedef void convert_fn(const struct grid *from, const struct grid *to, const struct extent *extent,
                        const struct coefficients *coefficients, const struct prefetch *prefetch);

/* Moves pixels of fewer than LEAST_RUN channels between dense rows and an MLA tile. */
typedef void narrow_fn(struct grid from, struct grid to, struct extent extent, uint8_t fill);

struct narrow_kernels {           /* the arrays are for int8, then bfloat16 */
    narrow_fn *pad[2], *unpad[2]; /* these overrun the dense side */
    narrow_fn *split,
        *join; /* compact bfloat16: a pixel fits in LEAST_RUN bytes, and a row fills them */
};

struct transform_kernels {
    convert_fn *convert[FORMATS][FORMATS]; /* [from][to] */
    const struct narrow_kernels *narrow;   /* NULL without vectors */
};

typedef const struct transform_kernels *transform_kernels_fn(void);
EVFW_DECLARE_TIERS(transform_kernels_fn, transform_kernels);
