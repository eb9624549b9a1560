/* The loops that each tier supplies. No address depends on a value, so a host that rewrites the
 * input can change the output and nothing else. */
#pragma once

#include "common/tensor/tensor.h"
#include "common/tier.h"
#include "descriptor.h"
#include "sweep.h"

enum format { AS_INT8, AS_BFLOAT16, AS_PLANES, AS_FLOAT16, AS_FLOAT32, FORMATS };

enum {
    LEAST_RUN = 16,
    STAGING_OVERRUN = LEAST_RUN * sizeof(float), /* bytes past a block that kernels may touch */
};

struct coefficients {
    float factor;
    int32_t zero_point;
    enum rounding rounding;
};

/* Each grid's channels are adjacent, and there is at least one group of them. */
typedef void convert_fn(const struct grid *from, const struct grid *to, const struct extent *extent,
                        const struct coefficients *coefficients, const struct sweeps *sweeps);

/* Moves pixels of fewer than LEAST_RUN channels between dense rows and an MLA tile. */
typedef void narrow_fn(struct grid from, struct grid to, struct extent extent, uint8_t fill,
                       struct sweeps sweeps);

struct narrow_kernels {
    /* For int8, then bfloat16. They overrun the dense side, so that must be staging. */
    narrow_fn *pad[2], *unpad[2];
    /* For compact bfloat16, if a pixel fits in LEAST_RUN bytes and a row fills them. */
    narrow_fn *split, *join;
};

struct transform_kernels {
    convert_fn *convert[FORMATS][FORMATS]; /* [from][to] */
    const struct narrow_kernels *narrow;   /* NULL without vectors */
    uint32_t group;                        /* elements converted at once, at most LEAST_RUN */
};

typedef const struct transform_kernels *transform_kernels_fn(void);
EVFW_DECLARE_TIERS(transform_kernels_fn, transform_kernels);
