/* Everything about a crop's columns that is the same on every row. */
#pragma once

#include "axis.h"
#include "common/arena.h"
#include "job.h"

struct crop_columns {
    size_t count;
    size_t tap_count;  /* Taps are stored sample by sample, and each sample has as many. */
    uint16_t *sources; /* each tap's frame column */
    uint16_t *outside; /* the taps that read padding instead */
    size_t outside_count;
    float *weights[4]; /* LERP: see lerp_columns. CUBIC: each tap's weight. BOX: how many taps. */
    /* LERP: where one of a column's samples is below a quarter, each other one is the same, or
     * differs by at least this. */
    float least_gap;
};

void columns_plan(struct crop_columns *columns, const struct axis *axis, enum method method,
                  struct arena *arena);

/* For a tier that lerps_in_halves(). */
static inline void columns_narrow_fractions(const struct crop_columns *columns) {
    const float *times_8192 = columns->weights[0];
    uint16_t *halves = (uint16_t *)columns->weights[1];
    for (size_t i = 0, count = columns->count; i < count; i++) {
        uint16_t bits = half_bits(times_8192[i] / 8192);
        memcpy(halves + i, &bits, sizeof bits);
    }
}

/* An array for a row kernel. */
static inline void *take_row(struct arena *arena, size_t count, size_t element_bytes) {
    return arena_take(arena, (count + ROW_SLACK) * element_bytes);
}

/* Plans the shuffles that pick a crop's taps out of one plane's rows. No window passes the end of
 * the row, unless the whole row is shorter than one. */
struct gather_program gather_plan(const struct crop_columns *columns,
                                  const struct source_plane *plane,
                                  const struct row_kernels *kernels, struct arena *arena);
