/* One execution of SuperPoint. Its arrays are in the workspace. */
#pragma once

#include "common/head/head.h"
#include "descriptor.h"

enum { CELL = SUPERPOINT_CELL, CELL_PIXELS = CELL * CELL };

/* Some of a cell's pixels. Bit 8 * row + column stands for one, as that channel does. */
typedef uint64_t pixel_set;

struct pixel {
    uint16_t x, y;
};

struct superpoint_job {
    enum evfw_isa isa;
    struct head logits, coarse;
    enum superpoint_profile profile;
    uint32_t rows, columns; /* of cells */
    uint32_t depth, capacity, nms_radius, border;
    float floor;     /* a candidate's score is above this */
    float least_gap; /* so its logit, less the greatest of its cell, is above this */

    /* For each cell. */
    float (*scores)[CELL_PIXELS]; /* only a candidate's is valid */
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

/* Fills `scores` and `live` for a row of cells. */
EVFW_BASE_TIERS(evfw_task, superpoint_score_row);
/* Fills `peaks` for a row of cells: the live pixels with no better one within the radius. */
EVFW_BASE_TIERS(evfw_task, superpoint_find_peaks);
/* Writes SLOTS_PER_TASK descriptors. */
EVFW_BASE_TIERS(evfw_task, superpoint_describe);
/* The first of the best of `pixels`, which is not empty. */
typedef uint32_t best_pixel_fn(const float scores[CELL_PIXELS], pixel_set pixels);
EVFW_BASE_TIERS(best_pixel_fn, superpoint_best_pixel);

/* In halves, because a 32-bit target would call its compiler's library. */
static inline uint32_t first_pixel(pixel_set pixels) {
    const uint32_t low = (uint32_t)pixels, high = (uint32_t)(pixels >> 32);
    return (low ? 0 : 32) + __builtin_ctz(low ? low : high);
}

/* Suppresses candidates, and fills `chosen`, `count` and as many points and scores. */
void superpoint_select(struct superpoint_job *job, const struct evfw_port *port);
