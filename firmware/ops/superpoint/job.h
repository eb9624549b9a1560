/* One execution of SuperPoint. Its arrays are in the workspace. */
#pragma once

#include "common/head/head.h"
#include "common/tier.h"
#include "descriptor.h"

enum { CELL = SUPERPOINT_CELL, CELL_PIXELS = CELL * CELL };

/* Some of a cell's pixels. Bit 8 * row + column stands for one, as that channel does. */
typedef uint64_t pixel_set;

struct pixel {
    uint16_t x, y;
};

struct superpoint_job {
    const struct superpoint_kernels *kernels;
    struct head logits, coarse;
    enum superpoint_profile profile;
    uint32_t rows, columns; /* of cells */
    uint32_t depth, capacity, nms_radius, border;
    float floor;        /* a candidate's score is above this */
    float hopeless_gap; /* so its logit, less the greatest of its cell, is above this */

    /* For each cell. */
    float (*scores)[CELL_PIXELS]; /* dirty, but for candidates */
    pixel_set *live;              /* candidates that nothing has suppressed */
    pixel_set *kept;              /* by the rounds of max-pooling so far */
    union {
        pixel_set *peaks; /* of this round */
        uint64_t *queue;  /* afterwards */
    };

    struct pixel *chosen; /* best first */
    uint32_t count;

    float *out_points, *out_scores;
    uint8_t *out_descriptors;
    enum tensor_type descriptor_type;
    uint32_t descriptor_bytes;
};

enum { SLOTS_PER_TASK = 32 };

struct superpoint_kernels {
    evfw_task *score_row;  /* of cells: fills `scores` and `live` */
    evfw_task *find_peaks; /* in a row of cells: live pixels with no better one in the radius */
    evfw_task *describe;   /* SLOTS_PER_TASK descriptors */
    /* The first of the best of `pixels`, which is not empty. */
    uint32_t (*best_pixel)(const float scores[CELL_PIXELS], pixel_set pixels);
};

EVFW_DECLARE_BASE_TIERS(const struct superpoint_kernels, superpoint_kernels);

/* In halves, because a 32-bit target would call its compiler's library. */
static inline uint32_t first_pixel(pixel_set pixels) {
    const uint32_t low = (uint32_t)pixels, high = (uint32_t)(pixels >> 32);
    return (low ? 0 : 32) + __builtin_ctz(low ? low : high);
}

/* Suppresses candidates, and fills `chosen`, `count` and as many points and scores. */
void superpoint_select(struct superpoint_job *job, const struct evfw_port *port);
