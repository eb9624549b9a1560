/* The transforms' job, and the loops that each tier supplies. No address depends on a value, so a
 * host that rewrites the input can change the output and nothing else. */
#pragma once

#include "common/tensor/tensor.h"
#include "descriptor.h"

enum {
    CACHE_LINE = 64,
    LINE_ELEMENTS = CACHE_LINE, /* that fill at least a cache line */
    LEAST_RUN = 16,
    STAGING_OVERRUN = LEAST_RUN * sizeof(float), /* bytes past a block that kernels may touch */
};

/* The hardware's prefetchers lose their way each time the walk jumps to another row or tile. So as
 * a kernel moves an element, it asks for the memory that lies this many bytes further on. */
struct lookahead {
    uintptr_t input, output;
};

/* A block may repeat in the next tiles along the channels, this many bytes further on. Taking a row
 * of each in turn passes over the linear side once, where a tile at a time would come back to it.
 */
struct repeats {
    size_t count, input_step, output_step;
};

static const struct repeats ONCE = {1, 0, 0};

struct coefficients {
    float factor;
    int32_t zero_point;
    enum rounding rounding;
};

/* Each grid's channels are adjacent, and there is at least one group of them. */
typedef void convert_fn(const struct grid *from, const struct grid *to, const struct extent *extent,
                        const struct coefficients *coefficients, struct lookahead ahead,
                        const struct repeats *repeats);

/* Moves pixels of fewer than LEAST_RUN channels between dense rows and an MLA tile. */
typedef void narrow_fn(struct grid from, struct grid to, struct extent extent, uint8_t fill,
                       struct lookahead ahead);

struct narrow_kernels {
    /* For int8, then bfloat16. They overrun the dense side, so that must be staging. */
    narrow_fn *pad[2], *unpad[2];
    /* For compact bfloat16, if a pixel fits in LEAST_RUN bytes and a row fills them. */
    narrow_fn *split, *join;
};

struct transform_kernels {
    convert_fn *convert[STORED_FORMS][STORED_FORMS]; /* [from][to] */
    const struct narrow_kernels *narrow;             /* NULL without vectors */
    uint32_t group; /* elements converted at once, at most LEAST_RUN */
};

EVFW_ALL_TIERS(const struct transform_kernels, transform_kernels);

enum { BLOCK_ELEMENTS = 8192 };

struct transform_job {
    struct tensor input, output;
    const struct transform_kernels *kernels;
    struct coefficients coefficients;
    uint8_t fill;
    struct extent block; /* the largest */
    uint32_t most_repeats;
    struct tensor_split split;
};

/* One worker's room for a block of each side. */
struct staging {
    uint8_t *input, *output;
};

/* At most BLOCK_ELEMENTS, if either side must be staged. Their first channel is a multiple of 16
 * within its tile. */
struct block {
    struct patch from, to;
    struct extent extent;
    struct repeats repeats; /* more than once only in a copy with no staging and no padding */
};

/* Converts a block, and writes the padding that follows it. */
void transform_block(const struct transform_job *job, const struct block *block,
                     struct lookahead ahead, struct staging staging);
