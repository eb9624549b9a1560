#pragma once

#include "kernels.h"

enum { BLOCK_ELEMENTS = 8192 };

struct transform_job {
    struct tensor input, output;
    const struct transform_kernels *kernels;
    struct coefficients coefficients;
    uint8_t fill;
};

/* One worker's room for a block of each side. */
struct staging {
    uint8_t *input, *output;
};

/* Divides the tensors among the workers, and each share into blocks. */
void transform_walk(const struct evfw_port *port, const struct transform_job *job);

/* At most BLOCK_ELEMENTS, if either side must be staged. Their first channel is a multiple of 16
 * within its tile. */
struct block {
    struct patch from, to;
    struct extent extent;
};

/* Converts a block, and writes the padding that follows it. */
void transform_block(const struct transform_job *job, const struct block *block,
                     const struct sweeps *sweeps, struct staging staging);
